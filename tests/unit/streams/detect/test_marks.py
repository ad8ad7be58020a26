import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.detect.marks import marked_span
from doubtline.streams.detect.text.claims import read_statements
from doubtline.streams.ports.verifier import Mark

ANSWER = "It opens daily. The **spa** has a _rooftop_ bar [2] for all of its guests."
CLAIM = read_statements(ANSWER)[1]


def marked(hypothesis, *pieces):
    marks = [Mark(0, 3, 0.1), *(Mark(at := hypothesis.index(each), at + len(each), 0.9) for each in pieces)]
    return ANSWER[slice(*marked_span(CLAIM, hypothesis, marks))]


def test_marks_land_on_whole_words_past_markup_and_a_heading():
    assert marked(f"Facilities: {CLAIM.text}", "top", " ba") == "rooftop_ bar"


def test_marks_on_nearly_all_or_on_none_of_a_claim_give_all_of_it():
    assert marked(CLAIM.text, " spa", " guests") == CLAIM.quote
    assert marked_span(CLAIM, CLAIM.text, []) == (CLAIM.start, CLAIM.end)


def test_a_sure_mark_stands_alone_and_an_unsure_one_takes_its_neighbours():
    def span(highest, beside):
        bar, rooftop = CLAIM.text.index("bar"), CLAIM.text.index("rooftop")
        marks = [Mark(0, 3, 0.01), Mark(rooftop, rooftop + 7, beside), Mark(bar, bar + 3, highest)]
        return ANSWER[slice(*marked_span(CLAIM, CLAIM.text, marks))]

    assert (span(0.98, 0.6), span(0.6, 0.2)) == ("bar", "rooftop_ bar")
    assert span(0.995, 0.93) == "rooftop_ bar"


@pytest.mark.parametrize(
    ("answer", "token", "expected"),
    [
        ("The annual fee for members is $1,250 at present.", "25", "$1,250"),
        ("$0.84", "84", "$0.84"),
        ("यह संग्रहालय सोमवार को बंद रहता है।", "मव", "सोमवार"),
        ("ร้านนี้เปิดทุกวันจันทร์", "ป", "ปิ"),
    ],
)
def test_a_mark_never_cuts_a_value_or_parts_a_letter_from_its_signs(answer, token, expected):
    [claim] = read_statements(answer)
    marks = [Mark(at := answer.index(token), at + len(token), 0.9)]
    assert answer[slice(*marked_span(claim, answer, marks))] == expected


@given(st.text(min_size=1, max_size=60), st.lists(st.floats(0, 1), max_size=60))
def test_a_marked_span_is_inside_its_claim(hypothesis, probabilities):
    marks = [Mark(place, place + 1, each) for place, each in enumerate(probabilities[: len(hypothesis)])]
    start, end = marked_span(CLAIM, hypothesis, marks)
    assert CLAIM.start <= start < end <= CLAIM.end
