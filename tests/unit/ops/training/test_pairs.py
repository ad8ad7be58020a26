import random

from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.logs import Logs
from doubtline.ops.evaluation.labels import labelled
from doubtline.ops.terminal import LogReader
from doubtline.ops.training.pairs import (
    CONTRADICTED,
    NOT_CONTRADICTED,
    SUPPORTED,
    WRONG,
    TrainingPair,
    spoiled,
    training_pairs,
)
from helpers.talk import bot, tool, user


def pairs_of(log, fast, *turns, **labels):
    [(conversation, read, _)] = labelled(LogReader(Logs([log({"messages": list(turns), **labels})])))
    return {each.hypothesis: each for each in training_pairs(conversation, read, fast)}


def test_a_span_marks_the_same_words_in_the_claim_without_its_markup(log, fast):
    text = "Dogs may stay [1]. The **spa** has a **rooftop bar**."
    start = text.index("rooftop")
    turns = user("What is there?"), bot(text, context=["Dogs are welcome. There is a spa."])
    pairs = pairs_of(log, fast, *turns, expect="flag", spans=[[start, start + len("rooftop bar")]])
    wrong = pairs["The spa has a rooftop bar."]
    assert (wrong.allowed, "".join(wrong.hypothesis[a:b] for a, b in wrong.spans)) == (WRONG, "rooftop bar")
    assert pairs["Dogs may stay."].allowed == SUPPORTED


def test_an_answer_may_say_more_than_an_earlier_one(log, fast):
    earlier = user("Pets?"), bot("I have two cats."), user("Nice.")
    assert (
        pairs_of(log, fast, *earlier, bot("I like jazz."), expect="allow")["I like jazz."].allowed == NOT_CONTRADICTED
    )
    assert pairs_of(log, fast, *earlier, bot("I own no pets."), expect="flag")["I own no pets."].allowed == CONTRADICTED


def test_an_agents_message_is_a_pair_with_its_transcript(log, fast):
    failed = user("Refund order 4471"), *tool("refund", {"error": "card expired"}, order="4471")
    answer = bot("All done. I have refunded it.")
    pairs = pairs_of(log, fast, *failed, answer, expect="flag", check="actions", spans=[[17, 25]])
    [wrong] = [each for each in pairs.values() if not each.allowed[0]]
    assert (wrong.allowed, "".join(wrong.hypothesis[a:b] for a, b in wrong.spans)) == (CONTRADICTED, "refunded")
    right = pairs_of(log, fast, *failed, bot("The card has expired."), expect="allow")
    assert right["Assistant: The card has expired."].allowed == NOT_CONTRADICTED


def test_a_wrong_answer_of_many_claims_teaches_nothing_unless_it_is_marked(log, fast):
    answer = bot("Dogs may stay. The spa is free. Parking costs extra.", context=["Dogs are welcome."])
    assert not pairs_of(log, fast, user("Well?"), answer, expect="flag")


@given(st.integers())
def test_a_spoiled_copy_differs_from_its_claim_only_where_it_is_marked(seed):
    claim = "The goal by Nina Vale is not from minute 17."
    pair = TrainingPair(
        "Source: a goal by Nina Vale in minute 17, and one by Omar Reed in minute 63.", claim, SUPPORTED, ()
    )
    copies = list(spoiled(pair, random.Random(seed)))
    assert [each.hypothesis[slice(*each.spans[0])] for each in copies] == ["63", "Omar Reed", "is "]
    for each in copies:
        [(start, end)] = each.spans
        assert each.allowed == CONTRADICTED
        assert claim.startswith(each.hypothesis[:start])
        assert claim.endswith(each.hypothesis[end:])


def test_a_claim_that_its_source_lacks_is_not_taught_as_a_self_contradiction(log, fast):
    earlier = user("Where?"), bot("The shop is in Leeds."), user("More?")
    [pair] = pairs_of(
        log, fast, *earlier, bot("The shop has a cafe.", context=["It sells maps."]), expect="flag"
    ).values()
    assert (pair.allowed, "Assistant:" in pair.premise) == (WRONG, False)


def test_claims_that_are_read_together_are_one_pair_with_the_fault_marked(log, fast):
    text = "I like jazz. I own no pets."
    turns = user("Pets?"), bot("I have two cats."), user("Nice."), bot(text)
    [pair] = pairs_of(log, fast, *turns, expect="flag", spans=[[19, 26]]).values()
    assert (pair.hypothesis, pair.allowed) == (text, CONTRADICTED)
    assert "".join(text[a:b] for a, b in pair.spans) == "no pets"


def test_of_two_claims_with_the_same_words_only_the_faulty_one_is_marked(log, fast):
    text = "My sister says I own no pets. I own no pets."
    turns = user("Pets?"), bot("I have two cats."), user("Nice."), bot(text)
    [pair] = pairs_of(log, fast, *turns, expect="flag", spans=[[30, 44]]).values()
    assert (pair.spans[0][0], pair.spans[-1][1]) == (30, 44)
