"""What the grounding and history checks give the verifier, and what they make of its answers."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.streams.detect.checks.grounding.readings import averaged
from doubtline.streams.detect.checks.history.dialogue import dialogue_of
from doubtline.streams.detect.checks.history.said import related, standing
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import Prediction, Probabilities
from doubtline.streams.steps.claims import cases
from helpers.talk import bot, last, messages, user
from helpers.verifiers import CONTRADICTED, NOT_GIVEN, SUPPORTED, Scripted

# The sentence that backs the claim shares no word with it.
PLANTS = "ferns", "palms", "orchids", "cacti", "lilies", "mosses", "vines", "bamboos"
GUIDE = [f"Guests of the hotel can see {plant} in the garden behind the old east wing." for plant in PLANTS]
GUIDE += [
    *(f"Nobody waters the {plant} during the long and dark winter." for plant in PLANTS),
    "Any pet is welcome in every room and on every floor, at no extra charge.",
]
DOGS = user("Tell me about it."), bot("Guests of the hotel can bring dogs.", context=GUIDE)


def backed_by_pets(premise, _):
    return SUPPORTED if "Any pet" in premise else NOT_GIVEN


def test_a_doubted_claim_is_read_again_with_more_evidence():
    verifier = Scripted(backed_by_pets)
    assert last(Detector(verifier), *DOGS).decision == "ALLOW"
    short, long = (premise for premise, _ in verifier.pairs)
    assert "pet" not in short
    assert "pet" in long
    assert last(Detector(Scripted(lambda *_: NOT_GIVEN)), *DOGS).decision != "ALLOW"


def test_a_supported_claim_is_read_once():
    verifier = Scripted(lambda *_: SUPPORTED)
    last(Detector(verifier), *DOGS)
    assert len(verifier.pairs) == 1


def test_a_long_premise_that_overruns_the_window_does_not_count():
    verdict = last(Detector(Scripted(backed_by_pets, window=600)), *DOGS)
    assert verdict.decision != "ALLOW"
    assert not any("window" in each.reason for each in verdict.unchecked)


@given(*[st.tuples(st.floats(1e-3, 1), st.floats(0, 1), st.floats(1e-3, 1))] * 2)
def test_an_average_of_two_readings_has_support_between_theirs_and_the_first_ones_kind_of_fault(first, second):
    both = [Prediction(Probabilities(*(each / sum(raw) for each in raw)), "verifier") for raw in (first, second)]
    mean = averaged(*both).labels
    low, high = sorted(each.labels.entailment for each in both)
    assert sum(mean) == pytest.approx(1)
    assert low - 1e-9 <= mean.entailment <= high + 1e-9
    assert mean.neutral / mean.contradiction == pytest.approx(first[1] / first[2], abs=1e-6)


PETS = user("Any pets?"), bot("I keep two cats."), user("Tell me more about you.")
ANSWER = "I play the violin. I own no pets. I grow roses."


def denies_pets(premise, hypothesis):
    return CONTRADICTED if "no pets" in hypothesis and "cats" in premise else NOT_GIVEN


@pytest.mark.parametrize(("is_trained", "first_read"), [(True, ANSWER), (False, "I play the violin.")])
def test_of_claims_that_are_read_together_only_the_marked_one_is_blamed(is_trained, first_read):
    verifier = Scripted(denies_pets, "pets" if is_trained else "", is_trained)
    [finding] = last(Detector(verifier), *PETS, bot(ANSWER)).findings
    assert (ANSWER[finding.start : finding.end], finding.evidence[0].quote) == ("I own no pets.", "I keep two cats.")
    assert verifier.pairs[0][1] == first_read


@pytest.mark.parametrize(("marked", "quoted"), [("pets", "I keep two cats."), ("cats", "I own no pets.")])
def test_an_answer_that_contradicts_itself_is_quoted_against_itself(marked, quoted):
    answer = bot("I keep two cats. I grow roses. I own no pets.")
    verifier = Scripted(lambda *pair: denies_pets(" ".join(pair), " ".join(pair)), marked)
    [finding] = last(Detector(verifier), user("Hobbies?"), bot("I play the violin."), user("More?"), answer).findings
    assert "elsewhere in this answer" in finding.reason
    assert [(each.source, each.quote) for each in finding.evidence] == [("turn 3", quoted)]


def test_a_claim_is_not_consistent_just_because_another_is_at_fault():
    turns = (
        user("You?"),
        bot("I keep two cats. I play the violin."),
        user("More?"),
        bot("I own no pets. I play the tuba."),
    )
    verifier = Scripted(lambda *_: Probabilities(0.03, 0.01, 0.96), "pets")
    assert [each.status for each in last(Detector(verifier), *turns).claims] == ["contradicted", "unchecked"]


def test_one_doubt_about_claims_that_are_read_together_counts_once():
    verifier = Scripted(lambda *_: Probabilities(0.2, 0.2, 0.6))
    verdict = last(Detector(verifier), *PETS, bot(ANSWER))
    assert min(each.risk for each in verdict.claims) > 0.25
    assert verdict.risk == max(each.risk for each in verdict.claims)


def test_the_same_short_answer_to_the_opposite_question_can_be_flagged():
    turns = user("Is the shop open?"), bot("Yes, it is."), user("Is the shop closed?"), bot("Yes, it is.")
    verifier = Scripted(lambda *_: CONTRADICTED)
    assert last(Detector(verifier), *turns).decision != "ALLOW"
    compared = [pair for pair in verifier.pairs if pair[1].endswith("Yes, it is.")]  # not those about a correction
    assert compared[-1] == ("Is the shop open? Yes, it is.", "Is the shop closed? Yes, it is.")


def test_long_earlier_claims_make_smaller_groups():
    earlier = " ".join(f"Our {plant} need {'very ' * 50}much water." for plant in PLANTS)
    verifier = Scripted(lambda *_: SUPPORTED)
    last(
        Detector(verifier),
        user("Care?"),
        bot(earlier),
        user("Again?"),
        bot(" ".join(f"Keep {plant} wet." for plant in PLANTS)),
    )
    assert max(len(premise.split()) for premise, _ in verifier.pairs) < 200


def dialogue(*turns):
    *_, case = cases(messages(*turns), Detector())
    said = standing(case)
    return case, dialogue_of(case, case.claims, [related(claim, case.about(claim), said) for claim in case.claims])


def test_what_the_user_changed_some_turns_ago_is_shown():
    opening = user("How many pizzas for the party?"), bot("Order three pizzas.")
    between = user("The party has doubled."), bot("Got it."), user("It may rain."), bot("Got it.")
    _, written = dialogue(*opening, *between, user("Remind me?"), bot("Order six pizzas for the party."))
    assert written.pair == (
        "User: How many pizzas for the party? Assistant: Order three pizzas. "
        "User: The party has doubled. User: Remind me?",
        "Order six pizzas for the party.",
    )


def test_each_short_answer_is_shown_with_its_own_question():
    earlier = user("Can I bring a dog?"), bot("No, you can't."), user("Can I smoke?"), bot("No, you can't.")
    _, written = dialogue(*earlier, user("And so?"), bot("Dogs are welcome."))
    assert written.pair[0].startswith(
        "User: Can I bring a dog? Assistant: No, you can't. User: Can I smoke? Assistant: No,"
    )


@settings(max_examples=40, deadline=None)
@given(
    st.lists(
        st.sampled_from(["Costs:\n", "- Rent\n", "It is **$40**. ", "Dogs may stay. ", "## Rules\n", "No. "]),
        max_size=8,
    )
)
def test_each_claims_place_holds_that_claim(pieces):
    case, written = dialogue(*PETS, bot("I grow roses.\n" + "".join(pieces)))
    for claim, (start, end) in zip(case.claims, written.places, strict=True):
        assert claim.text in written.pair[1][start:end]
    assert all(before[1] < after[0] for before, after in pairwise(written.places))


@pytest.mark.parametrize(("entailment", "is_allowed"), [(0.6, False), (0.95, True)])
def test_another_value_in_the_sources_own_words_is_flagged_unless_the_verifier_is_sure(entailment, is_allowed):
    answer = bot("Items can be returned within 28 days.", context=["Items can be returned within 30 days."])
    verifier = Scripted(lambda *_: Probabilities(entailment, 0.99 - entailment, 0.01))
    assert (last(Detector(verifier), user("How long?"), answer).decision == "ALLOW") is is_allowed
