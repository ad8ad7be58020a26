import json

import pytest

from helpers.talk import bot, last, user

WEEK = dict.fromkeys(["Monday", "Tuesday", "Wednesday", "Thursday"], "09:00-17:00") | {"Friday": "09:00-20:00"}
LIBRARY = {
    "name": "Alder Library",
    "hours": WEEK | {"Saturday": "10:00-14:00"},
    "facilities": {"StudyRooms": True, "Printing": False, "BikeRacks": None, "pets_allowed": False},
    "parking": {"street": False, "garage": True},
    "about": "Alder Library hosts a street art festival each spring.",
}


def checked(detector, answer, *context):
    return last(detector, user("Tell me about the library."), bot(answer, context=[*context] or [json.dumps(LIBRARY)]))


@pytest.mark.parametrize(
    ("answer", "reason", "quote"),
    [
        ("It is open from 9 am to 5 pm on weekdays.", "For Friday, the answer says “5 pm”", "09:00-20:00"),
        ("It is open Monday to Saturday from 9 am.", "For Saturday, the answer says “9 am”", "10:00-14:00"),
        ("It is closed on Wednesdays.", "open on Wednesday", "Wednesday"),
        ("It has study rooms and printing.", "The record says the opposite", "Printing"),
        ("It has no study rooms, and does not offer printing.", "The record says the opposite", "StudyRooms"),
        ("Pets are welcome.", "The record says the opposite", "pets_allowed"),
    ],
)
def test_a_wrong_day_or_field_is_quoted(either, answer, reason, quote):
    [finding] = [each for each in checked(either, answer).findings if reason in each.reason]
    assert quote in finding.evidence[0].quote


@pytest.mark.parametrize(
    "answer",
    [
        "It is open 9 am to 5 pm Monday through Thursday, until 8 pm on Fridays, and closed on Sundays.",
        "It is open six days a week, from Monday to Saturday.",
        "While it does not offer printing, it does have study rooms.",
        "The library hosts a street art festival each spring.",
    ],
)
def test_right_days_and_fields_pass(either, answer):
    assert checked(either, answer).decision == "ALLOW"


def test_a_null_field_backs_neither_yes_nor_no(either):
    assert "ALLOW" not in {checked(either, f"It has {no}bike racks.").decision for no in ("", "no ")}


def test_hours_in_prose_count_unless_two_places_have_them(fast):
    shop, cafe = "The shop is open Mon-Fri 09:00-17:00 and Sat 10:00-14:00.", "The cafe is open Mon-Sat 09:00-17:00."
    answer = "It is open Monday to Saturday from 9 am to 5 pm."
    assert "For Saturday" in checked(fast, answer, shop).findings[0].reason
    assert checked(fast, answer, shop, cafe).decision == "ALLOW"


SPECIFICATIONS = [
    {"name": "Camera", "value": "5 MP, with autofocus"},
    {"name": "Bluetooth", "value": "Low energy, with A2DP"},
    {"name": "Model", "value": "Slate T7, in grey"},
]


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [("The camera has 5MP.", True), ("The camera has 7MP.", False), ("The Slate T7 has Bluetooth.", True)],
)
def test_free_text_in_records_backs_its_values_however_they_are_spaced(fast, answer, is_right):
    verdict = checked(fast, answer, json.dumps(SPECIFICATIONS))
    assert (verdict.claims[0].status == "supported", verdict.decision == "ALLOW") == (is_right, is_right)
