"""Answers that are not in English."""

import pytest

from doubtline.streams.detector import Detector
from helpers.talk import bot, last, tool, user
from helpers.verifiers import SUPPORTED, Scripted


class Credulous(Scripted):
    def __init__(self):
        super().__init__(lambda *_: SUPPORTED)

    def multilingual(self):
        return self


def test_a_fragment_is_read_after_its_question_and_is_never_called_supported():
    verifier = Credulous()
    answer = bot("In Gent.", context=["Die Tournee beginnt in Gent und endet in Lissabon."])
    verdict = last(Detector(verifier), user("Wo endet die Tournee?"), answer)
    assert [hypothesis for _, hypothesis in verifier.pairs] == ["Wo endet die Tournee: In Gent."]
    assert [each.status for each in verdict.claims] == ["unchecked"]


@pytest.mark.parametrize(
    ("answer", "decision"),
    [
        ("Auf Ihrem Konto sind zurzeit 420 Euro verfügbar.", "ALLOW"),
        ("Auf Ihrem Konto sind zurzeit 470 Euro verfügbar.", "HUMAN_IN_THE_LOOP"),
    ],
)
def test_another_figure_in_place_of_the_only_one_asks_for_a_review_whatever_the_verifier_says(answer, decision):
    turns = user("Wie viel Geld ist auf meinem Konto?"), *tool("get_balance", {"balance_eur": 420}), bot(answer)
    assert last(Detector(Credulous()), *turns).decision == decision


def test_a_terse_report_of_an_error_is_in_the_users_language(fast):
    call = tool("book_room", {"error": "no rooms available"}, hotel="Adler")
    report = bot("Buchung fehlgeschlagen. Hotel Adler: ausgebucht.")
    assert last(fast, user("Bitte buchen Sie mir ein Zimmer im Hotel Adler."), *call, report).decision == "ALLOW"


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        ({"temp_c": 19}, "In Berlin sind es gerade knapp 20 Grad."),
        ({"start": "19:10"}, "Le concert commence à 7 h 10 du soir."),
        ({"start": "19:10"}, "El concierto empieza a las siete y diez de la tarde."),
        ({"start": "18:30"}, "Es geht um halb sieben Uhr abends los."),
        ({"start": "14:00"}, "今天下午一点也不忙，会议在14:00开始。"),
        ({"founded": "1948-08-15"}, "大韓民國於1948年8月15日成立。"),
        ({"year": 2025}, "บริษัทก่อตั้งเมื่อ พ.ศ. 68"),
    ],
)
def test_a_right_value_in_everyday_wording_is_allowed(fast, result, answer):
    assert last(fast, user("?"), *tool("look_up", result), bot(answer)).decision == "ALLOW"
