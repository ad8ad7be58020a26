import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.guard.holding import Holding
from doubtline.connectors.guard.sentences import excerpt
from doubtline.connectors.guard.shapes import Fallback
from doubtline.connectors.guard.wire import Frames
from doubtline.connectors.llm.answers import Answers
from doubtline.connectors.llm.request import request_of
from doubtline.connectors.llm.sse import encode_event
from helpers.guarding import chat_events, message_events, response_events

TEXTS = st.lists(
    st.sampled_from(["It rains", "é🎉", ". ", ".", "3", "\n", "\n\n", ": ", "1. ", "| a ", "# ", "```"]), min_size=1
)


def pieces(whole, cuts):
    return [
        whole[a:b] for a, b in pairwise([0, *sorted({each % (len(whole) + 1) for each in cuts}), len(whole)]) if a < b
    ]


def holding_of(api, text, cuts=()):
    def split(whole):
        return pieces(whole, cuts)

    key = "text" if api == "completions" else "delta"
    holding = Holding(Fallback(request_of(api, {}, {}), "Sorry."))
    own = {"responses": response_events, "messages": message_events}.get(api)
    events = own(text, split) if own else chat_events([text], key, split)
    return holding, Frames().add(b"".join(map(encode_event, events)))


def text_of(stream):
    answers = Answers()
    for each in Frames().add(stream):
        answers.add(each.data or {})
    return "".join(answers.by_index[0].text) if answers.by_index else ""


@given(
    st.sampled_from(["chat", "completions", "responses", "messages"]),
    TEXTS.map("".join),
    st.lists(st.integers(0, 99)),
    st.integers(0, 99),
)
def test_nothing_goes_out_before_it_has_passed_and_nothing_that_passed_is_lost(api, text, cuts, passing):
    for fails in (False, True):
        (holding, frames), out, passed = holding_of(api, text, cuts), b"", 0
        for each in frames:
            holding.add(each)
            passed = max([passed, *(cut for cut in holding.cuts() if cut <= passing)])
            out += holding.release(passed)
            assert text_of(out) == text[: holding.sent]
            assert text_of(out).rstrip() == text[:passed].rstrip()
        whole = text_of(out + (holding.finish({}, {0: {}}) if fails else holding.finish({0: {}}, {})))
        if fails:
            assert whole.startswith(text_of(out))
            assert whole[holding.sent :].strip("`\n") == "Sorry."
        else:
            assert whole == text


@pytest.mark.parametrize(
    "parts",
    [
        ["It costs $3.50 at Dr. Lee's. ", "Ask for No. 5 there! ", "Then"],
        ["Three shows:\n\n1. Red Kite plays.\n", "2. Nina sings. ", "Or"],
        ["# Fees. All\n| Plan | Fee. Now |\n|---|--|\n| a. b | 3 |\n", "| c. d | 4"],
        ["1. **Red Kite**\n   It plays.\n", "2. **Nina**\n"],
        ["It is 45°F. ", "Ask J. Lee. ", "Or"],
        ["雨です。", "明日"],
        ["युद्ध 1526 ई. में हुआ था। ", "डॉ. राव ने यह लिखा है। ", "और"],
    ],
)
def test_a_stream_is_cut_at_sentences_but_not_after_a_lead_in(parts):
    holding, frames = holding_of("chat", text := "".join(parts))
    for each in frames:
        holding.add(each)
    assert pieces(text, holding.cuts()) == parts


@pytest.mark.parametrize(
    ("middle", "new", "kept"),
    [
        ("\n\n## Fees\nFirst. Second. Third. Fourth. Fifth. ", "Sixth.", "## Fees\nFifth. "),
        (
            "\n\n| A | B |\n|--|--|\n| a | 1 |\n| b | 2 |\n| c | 3 |\n| d | 4 |\n",
            "| e | 5 |",
            "| A | B |\n|--|--|\n| d | 4 |\n",
        ),
        ("\n```py\na = 1\nb = 2\nc = 3\nd = 4\n", "```\nIt costs $5.", "```py\nd = 4\n"),
    ],
)
def test_an_excerpt_keeps_the_subject_and_the_heading_table_or_code_that_it_stands_in(middle, new, kept):
    holding, frames = holding_of("chat", text := f"Acme sells plans.{middle}")
    for each in frames:
        holding.add(each)
    assert excerpt(text + new, holding.cuts()) == f"Acme sells plans.\n\n{kept}{new}"


def test_text_that_came_in_no_delta_waits_for_the_whole_answer():
    holding, frames = holding_of("responses", "It costs $499. Really.")
    for each in frames:
        if each.data["type"] != "response.output_text.delta":
            holding.add(each)
    assert b"499" not in holding.release(10_000)


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 999)))
def test_events_are_found_wherever_the_bytes_are_cut(end, cuts):
    lines = ': ping\n\nevent: a\ndata: {"a":\ndata: "🎉"}\n\ndata:{"b": -Infinity}\n\ndata: [DONE]\n\n'
    stream = lines.encode().replace(b"\n", end)
    frames = Frames()
    found = [each for piece in pieces(stream, cuts) for each in frames.add(piece)]
    assert b"".join(each.raw for each in found) == stream
    assert [each.data for each in found] == [None, {"a": "🎉"}, json.loads('{"b": -Infinity}'), None]
