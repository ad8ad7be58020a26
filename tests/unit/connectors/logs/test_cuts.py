"""Text that a logger cut short."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.logged import (
    ANSWER,
    CALL,
    CHAT,
    PARTS,
    QUESTION,
    SAMPLES,
    answers,
    completion,
    faults,
    lines,
    pair,
    read,
    span,
)
from helpers.talk import bot, user

# As LiteLLM 1.115 writes it.
LITELLM = (
    "... (litellm_truncated skipped 5120 chars. Truncation is a DB storage safeguard. "
    "To increase the truncation limit, set `MAX_STRING_LENGTH_PROMPT_IN_DB` in your env.) ..."
)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (f"Basic is $9 and Pro is $2{LITELLM}99 for Teams.", "Basic is $9 and Pro is\n…\nfor Teams."),
        ("Pro is $2... (litellm_truncated 300 chars)", "Pro is\n…"),
        ("Pro is $2...truncated by litellm, this logger does not support large content", "Pro is\n…"),
        ("Pro is $2...[TRUNCATED]", "Pro is\n…"),
        ("<truncated due to size exceeding limit>", "…"),
        ("__REDACTED__", "…"),
    ],
)
def test_the_message_that_was_cut_is_incomplete_and_keeps_no_half_word(tmp_path, text, kept):
    rows = pair(*CHAT[:2], CHAT[2] | {"content": text}, CHAT[3]), {"answer": ANSWER, "context": [text]}
    table, traced = read(tmp_path, lines(*rows))
    assert [each.incomplete for each in traced.messages] == [False, False, True, False]
    assert (traced.messages[2].content, table.messages[0].context[0].text) == (kept, kept)
    assert table.messages[0].incomplete


@pytest.mark.parametrize("text", ["The log was truncated.", "Use [truncated] as a mark.", "It ends...", '{"a": "b'])
def test_text_about_cuts_and_a_models_own_unfinished_json_are_whole(tmp_path, text):
    [answer] = answers(read(tmp_path, lines(span({"prompt": text, "completion": text}))))
    assert (answer.content, answer.incomplete) == (text, False)


def test_a_models_own_note_takes_no_sentence_out_of_the_check(tmp_path):
    text = "The totals are $90, $20... (list truncated)"
    [answer] = answers(read(tmp_path, lines(pair(user(QUESTION), bot(text)))))
    assert (answer.content, answer.incomplete) == (text, False)


def test_an_answer_that_was_cut_keeps_its_whole_sentences(tmp_path):
    text = f"It ships today. The total is $3{LITELLM} cost $99. Ask us again."
    call = CALL | {"function": {"name": "note", "arguments": f'{{"text": "a{LITELLM}'}}
    [answer] = answers(read(tmp_path, lines(pair(user(QUESTION), bot(text, tool_calls=[call])))))
    assert (answer.content, answer.incomplete) == ("It ships today.\n…\nAsk us again.", True)
    assert answer.tool_calls[0].arguments == "{}"


def test_an_answer_of_which_nothing_is_left_gets_no_verdict(tmp_path):
    cut = str(completion(bot(ANSWER)))[:90] + "...truncated by litellm, this logger does not support large content"
    rows = span({"completion": "<truncated due to size exceeding limit>"}), SAMPLES["litellm"][0] | {"response": cut}
    [fault] = faults(records := read(tmp_path, lines(*rows)))
    assert (len(records), "cut the response short" in fault) == (1, True)


ASKED = json.dumps([*PARTS[:3], PARTS[0]])


@given(st.integers(len('[{"r'), len(ASKED) - 1))
def test_a_prompt_in_json_that_stops_anywhere_keeps_its_messages_and_is_incomplete(tmp_path_factory, length):
    row = span({"input.messages": ASKED[:length], "output.messages": PARTS[3:]})
    [conversation] = read(tmp_path_factory.getbasetemp(), lines(row))
    assert any(each.incomplete for each in conversation.messages)
    assert not any('"role"' in each.content for each in conversation.messages)
    assert conversation.messages[-1].content == ANSWER


def test_a_response_in_json_that_stops_early(tmp_path):
    said = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": f"It ships today. {ANSWER}"}]}])
    [answer] = answers(read(tmp_path, lines(span({"output.messages": said[:-7]}))))
    assert (answer.content, answer.incomplete) == ("It ships today.\n…", True)


def test_a_response_whose_earlier_one_is_not_in_the_log(tmp_path):
    later, first = SAMPLES["openai responses"]
    assert [each.incomplete for each in answers(read(tmp_path, lines(later)))] == [True]
    assert [each.incomplete for each in answers(read(tmp_path, lines(later, first)))] == [False, False]


def test_an_sdks_limits_on_attributes(tmp_path):
    passage = "The fee is $29. " * 9
    whole = {"input.value": json.dumps({"messages": [user(passage)]}), "llm.input_messages.0.message.content": passage}
    attributes = {key: value[:109] for key, value in whole.items()} | {"llm.output_messages.0.message.content": ANSWER}
    [conversation] = read(tmp_path, lines({"traceId": "t", "span_kind": "LLM", "attributes": attributes}))
    assert (conversation.messages[0].incomplete, conversation.messages[0].content[-8:]) == (True, "fee is\n…")
    [answer] = answers(read(tmp_path, lines(span({"completion": ANSWER}, droppedAttributesCount=3))))
    assert answer.incomplete
