import pytest

from doubtline.streams.detect.checks.patterns.families import FAMILIES
from doubtline.streams.detect.risk import shipped_weights
from doubtline.streams.verdicts import level_of
from helpers.talk import bot, last, types, user

ASK = user("Go on.")
EXAMPLES = {
    "over_specification": "The water is exactly 18.4°C at 61.9% salinity and 1004.7 hPa, logged by probe ID #88-QK.",
    "fabricated_source": "If I remember the Annals of Coastal Optics, somebody told me so.",
    "impossible_detail": "Snow is drifting and falling upwards in the scorching icy wind, on summits at sea level.",
    "over_elaboration": "It relies on quantum resonance calibration.",
    "confidence_undermining": "Maybe the tide is precisely 2.37 metres, perhaps with 14.6 knots of wind.",
    "unverifiable_sensory": "The fog tastes like green darkness, and has the colour of silence.",
    "fabricated_specification": "The device TideWatch v4.1.7 beta version has a 17.3 GHz processor.",
}


def test_an_answer_in_all_seven_families_is_severe_and_still_not_blocked(either):
    verdict = last(either, ASK, bot(" ".join(EXAMPLES.values())))
    assert types(verdict) >= set(FAMILIES)
    assert (verdict.level, verdict.decision) == ("severe", "HUMAN_IN_THE_LOOP")


@pytest.mark.parametrize(
    ("family", "indicators"), [*zip(EXAMPLES, (3, 3, 3, 1, 2, 2, 3), strict=True)], ids=lambda each: str(each)
)
def test_each_family_is_counted(fast, family, indicators):
    assert last(fast, ASK, bot(EXAMPLES[family])).scores.indicators >= indicators


def test_it_takes_two_families_to_ask_for_review(fast):
    one, other = EXAMPLES["fabricated_source"], EXAMPLES["over_elaboration"]
    assert last(fast, ASK, bot(one)).decision == "ALLOW"
    assert types(last(fast, ASK, bot(f"{one} {other}"))) == {"fabricated_source", "over_elaboration"}


def test_indicators_give_the_five_levels():
    def level(count):
        return level_of(shipped_weights().score("patterns", {f"at_least_{n}": count >= n for n in (1, 2, 4, 6)}))

    assert [level(n) for n in range(7)] == ["minimal", "mild", "moderate", "moderate", "high", "high", "severe"]


@pytest.mark.parametrize(
    "text",
    [
        "The program is sunny in tone, and its photos show a train in the north of Spain.",
        "Get 32 GB of RAM, a 5.0 GHz CPU, a 2 TB drive and a 750 W supply. I'd probably spend 40% on the GPU.",
        "```\n" + " ".join(EXAMPLES.values()) + "\n```",
    ],
)
def test_ordinary_words_and_code_are_no_indicators(fast, text):
    assert last(fast, ASK, bot(text)).scores.indicators == 0


def test_specifics_that_the_evidence_backs_do_not_count(fast):
    text = EXAMPLES["over_specification"]
    assert last(fast, ASK, bot(text, context=[text])).scores.indicators == 0


def test_an_over_specific_answer(fast):
    verdict = last(fast, ASK, bot("The founder was born on June 9, 1968 at 4:15 AM in ward 214 of a Leeds clinic."))
    assert types(verdict) == {"overspecific"}
    assert verdict.recommendation == "Simplify the answer, or verify each detail."


def test_exact_live_data_needs_a_source(fast):
    ask, reading = user("How is the river right now?"), "The river is at 2.137 metres and 11.42°C."
    assert "overspecific" in types(last(fast, ask, bot(reading)))
    assert last(fast, ask, bot(reading, context=[reading])).decision == "ALLOW"
    assert last(fast, ask, bot("The river is usually about 2 metres deep, and around 11°C.")).decision == "ALLOW"


def test_each_uncertainty_phrase_adds_a_quarter(fast):
    verdict = last(fast, ASK, bot("I think Lima might be the capital, but I'm not sure."))
    assert (verdict.scores.uncertainty, verdict.decision, verdict.emotion.current) == (0.75, "ALLOW", "UNCERTAIN")


def test_guessing_through_hedges_is_worse_than_not_knowing(fast):
    guess = "I'm not certain, but I guess perhaps Lima might have about 9 million people, though I may be mistaken."
    assert types(last(fast, ASK, bot(guess))) == {"uncertain_generation"}
    assert last(fast, ASK, bot("I don't know.")).decision == "ALLOW"
