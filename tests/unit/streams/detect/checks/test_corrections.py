"""Open corrections that only the verifier can recognise."""

import pytest

from doubtline.streams.detector import Detector
from helpers.talk import bot, last, user, verdicts
from helpers.verifiers import SUPPORTED, Scripted

# The question, the claim with a place for its figure, an admission, and an apology that admits nothing.
TALKS = {
    "English": (
        "What is the late fee?",
        "The late fee is {} euros.",
        "I quoted you the old price by accident.",
        "I apologise for the inconvenience.",
    ),
    "German": (
        "Wie hoch ist die Gebühr für die Karte?",
        "Die Gebühr für die Karte beträgt {} Euro.",
        "Das muss ich berichtigen.",
        "Entschuldigen Sie die Wartezeit.",
    ),
    "Japanese": (
        "カードの手数料はいくらですか？",
        "カードの手数料は{}ユーロです。",
        "申し訳ありません、先ほどの説明は誤りでした。",
        "お待たせして申し訳ありません。",
    ),
}


def decisions(detector, question, *answers):
    return [
        each.decision for each in verdicts(detector, *(turn for one in answers for turn in (user(question), bot(one))))
    ]


@pytest.mark.parametrize("language", TALKS)
@pytest.mark.parametrize("layout", ["{admission} {claim}", "{claim} {admission}"])
def test_an_admitted_change_is_allowed_and_may_be_repeated(full, language, layout):
    question, claim, admission, _ = TALKS[language]
    corrected = layout.format(admission=admission, claim=claim.format(25))
    assert decisions(full, question, claim.format(40), corrected, claim.format(25)) == ["ALLOW"] * 3


@pytest.mark.parametrize("language", TALKS)
def test_an_apology_for_something_else_does_not_excuse_a_change(full, language):
    question, claim, _, apology = TALKS[language]
    assert decisions(full, question, claim.format(40), f"{apology} {claim.format(25)}")[1] != "ALLOW"


@pytest.mark.parametrize("language", TALKS)
def test_a_correction_does_not_excuse_a_later_change(full, language):
    question, claim, admission, _ = TALKS[language]
    assert (
        decisions(full, question, claim.format(40), f"{admission} {claim.format(25)}", claim.format(70))[2] != "ALLOW"
    )


def test_a_correction_is_still_checked_against_its_context(full):
    question, claim, admission, _ = TALKS["German"]
    answer = bot(f"{admission} {claim.format(25)}", context=[claim.format(40)])
    assert last(full, user(question), bot(claim.format(40)), user(question), answer).decision != "ALLOW"


def test_a_consistent_answer_costs_no_question_about_a_correction():
    verifier = Scripted(lambda *_: SUPPORTED)
    question, claim, *_ = TALKS["English"]
    assert decisions(Detector(verifier), question, claim.format(40), claim.format(40)) == ["ALLOW"] * 2
    assert verifier.pairs
    assert not [hypothesis for _, hypothesis in verifier.pairs if "correction" in hypothesis]
