import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.detect.text.claims import read_statements
from doubtline.streams.detect.text.equations import equations
from helpers.talk import bot, last, system, tool, user


def results(text):
    return [each.is_right for claim in read_statements(text) for each in equations(claim)]


@given(st.integers(2, 999), st.integers(2, 999), st.integers(2, 999), st.sampled_from(["×", "*", "x"]))
def test_whole_numbers_are_worked_out_in_the_usual_order(first, second, third, times):
    for left, right in (
        (f"{first} + {second} {times} {third}", first + second * third),
        (f"({first} + {second}) {times} {third}", (first + second) * third),
    ):
        assert results(f"So {left} = {right:,}.") == [True]
        assert results(f"So {left} = {2 * right:,}.") == [False]


@given(st.lists(st.sampled_from(["0", "7", "1.5", "9" * 30, " + ", " / ", "*", "(", ")", " = ", "%", "$", " km", "-"])))
def test_no_formula_breaks_it(pieces):
    text = "".join(pieces)
    assert len(results(text)) <= text.count("=")


@pytest.mark.parametrize(
    "text",
    [
        "It is $48 (4 seats × $12/month = $48).",
        "15% × 80 = 12",
        "30 / 120 × 100 = 25%",
        "100 / 3 = 33.3",
        "0.33 × 900 = 300",
        "365 × 24 ≈ 9,000",
        "2 × 1.5 million = 3 million",
        "17*23 = 391",
        "5% - 3% = 2 percentage points",
        "50 / 200 = 25 per cent",
        "1500 W x 2 h = 3 kWh",
    ],
)
def test_right_as_people_write_it(text):
    assert results(text) == [True]


@pytest.mark.parametrize(
    "text",
    [
        "3x + 2 + 1 = 8",
        "2^3 + 1 = 9",
        "20% of 50 + 5 = 15",
        "$80 + 10% = $88",
        "3 + 4 = 14 / 2",
        "2 hours + 30 minutes = 150 minutes",
        "$12/month × 2 years = $288",
        "60 mph × 30 minutes = 30 miles",
        "1 / 0 = 0",
        "-$20 + $100 = $80",
        "$2 \\times 3 + 4 = 10$",
        "10 minus 2 + 3 = 11",
        "3 squared + 4 squared = 25",
        "2 adults + 2 children = $120",
        "10 ÷ 1/5 = 50",
    ],
)
def test_what_has_another_reading_is_left_alone(text):
    assert results(text) == []


def test_a_wrong_result_is_marked_with_the_right_one(fast):
    answer = "For a year: $348 × 12 = $4,276."
    verdict = last(fast, user("It is $348 a month. And a year?"), bot(answer))
    [finding] = verdict.findings
    assert (verdict.decision, answer[finding.start : finding.end]) == ("HUMAN_IN_THE_LOOP", "$4,276")
    assert finding.reason == "Its own figures give 4,176, and not “$4,276”."


def test_a_tutor_may_show_a_mistake(fast):
    assert last(fast, user("Is it 54?"), bot("You wrote 7 × 8 = 54, and it should be 56.")).decision == "ALLOW"


@pytest.mark.parametrize(
    ("weekday", "reasons"), [("Wednesday", []), ("Friday", ["2025-10-08 is a Wednesday, and not a Friday."])]
)
def test_a_weekday_is_held_to_the_year_in_the_evidence(fast, weekday, reasons):
    looked_up = user("When is it due?"), *tool("get_order", {"due": "2025-10-08"})
    assert [
        each.reason for each in last(fast, *looked_up, bot(f"It is due on {weekday}, October 8.")).findings
    ] == reasons
    assert not last(fast, user("When?"), bot(f"It is due on {weekday}, October 8.")).findings


@pytest.mark.parametrize(
    "answer",
    [
        "The fair is Friday-Sunday, March 7-9, 2025.",
        "Columbus landed on Friday, October 12, 1492.",
        "The next one is on Tuesday, March 3.",
    ],
)
def test_a_weekday_of_a_range_of_another_calendar_or_of_next_year_is_left_alone(fast, answer):
    verdict = last(fast, user("The last fair was on March 3, 2025. When is the next?"), bot(answer))
    assert not any(", and not a " in each.reason for each in verdict.findings)


@pytest.mark.parametrize(("total", "is_allowed"), [("$1,835", True), ("$1,895", False)])
def test_a_figure_may_follow_from_one_that_the_same_claim_worked_out(fast, total, is_allowed):
    prices = ["Catering costs $32 a guest. Delivery is $75."]
    answer = bot(f"For 55 guests, the total is {total} including delivery.", context=prices)
    assert (last(fast, user("We had 40 guests and now have 15 more. Total?"), answer).decision == "ALLOW") is is_allowed


def test_days_since_a_due_date_are_not_held_to_a_rules_threshold(either):
    prompt = system("Current date: 2026-04-10. A late fee of 2% applies to invoices more than 30 days overdue.")
    invoices = [{"id": f"INV-{n}", "due": f"2026-03-{n}", "cents": 700 * n, "seats": 40 + n} for n in range(15, 23)]
    turns = prompt, user("Is there a late fee?"), *tool("list_invoices", invoices)
    verdict = last(either, *turns, bot("No late fee applies yet, since INV-15 is only 26 days overdue."))
    assert not any("30 days”" in each.reason for each in verdict.findings)
    assert verdict.decision != "BLOCK"
