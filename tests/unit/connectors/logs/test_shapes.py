"""Shapes that could pass for another, and lose an answer, its context or its time with no error."""

import json

import pytest

from doubtline.connectors.logs import Logs
from helpers.logged import ANSWER, QUESTION, RESULT, TIME, answers, faults, lines, read
from helpers.talk import bot, user

TURNS = [user("Hi"), bot("Hello."), user(QUESTION), bot(ANSWER)]


def contexts(records):
    return [each.context and [document.text for document in each.context] for each in answers(records)]


def cell(text):
    return '"' + text.replace('"', '""') + '"'


@pytest.mark.parametrize(
    "log",
    [
        lines({"messages": TURNS, "context": ["A."]}),
        lines({"messages": TURNS, "retrieved_contexts": "A."}),
        lines({"messages": [*TURNS[:3], bot(ANSWER, context=["A."])], "context": ["B."]}),
        lines(
            {"conversations": [{"from": each["role"], "message": each["content"]} for each in TURNS], "context": "A."}
        ),
        lines({"messages": TURNS[:3], "response": ANSWER, "contexts": ["A."]}),
        f"Messages,Context\n{cell(json.dumps(TURNS))},A.\n",
        f"messages,context\n{cell(repr(TURNS))},['A.']\n",
    ],
)
def test_a_rows_context_is_its_last_answers(tmp_path, log):
    records = read(tmp_path, log)
    assert (contexts(records), answers(records)[-1].content) == ([None, ["A."]], ANSWER)


def test_a_rows_context_changes_no_id_and_can_be_ignored(tmp_path):
    row = {"id": "c", "messages": TURNS}
    bare, log = answers(read(tmp_path, lines(row))), lines(row | {"context": "support"})
    assert [each.message_id for each in answers(read(tmp_path, log))] == [each.message_id for each in bare]
    assert answers(read(tmp_path, log, columns={"context": ""})) == bare


@pytest.mark.parametrize(
    "row", [{"messages": TURNS, "context": {"locale": "fr"}}, {"messages": [user("Hi") | {"context": "A."}, bot("B.")]}]
)
def test_context_that_is_not_read_is_counted(tmp_path, row):
    assert not any(contexts(read(tmp_path, lines(row))))
    list(logs := Logs([tmp_path / "log"]))
    assert ["ignored" in note for note in logs.notes] == [True]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"type": "human", "data": {"content": QUESTION}}, {"type": "ai", "data": {"content": ANSWER}}]},
        {
            "messages": [
                {"lc": 1, "kwargs": {"type": k, "content": v}} for k, v in (("human", QUESTION), ("ai", ANSWER))
            ]
        },
        {"messages": [{"role": "user", "body": QUESTION}, {"role": "assistant", "body": ANSWER}]},
        {
            "request": {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]},
            "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": ANSWER}]}}]},
        },
        {"request": {"messages": [user(QUESTION)]}, "response": {"model": "m", "message": bot(ANSWER), "done": True}},
        {"model": "m", "prompt": QUESTION, "response": ANSWER, "done": True, "context": [1, 2]},
        {"request": {"args": [], "kwargs": {"messages": [user(QUESTION)]}}, "response": bot(ANSWER)},
        {"request": {"messages": [user(QUESTION)]}, "response": {"content": ANSWER}},
        {"data": [make([{"type": "text", "text": {"value": v}}]) for make, v in ((user, QUESTION), (bot, ANSWER))]},
        {"question": {"0": QUESTION}, "answer": {"0": ANSWER}},
    ],
)
def test_the_text_is_found_inside_other_stacks_wrappers(tmp_path, row):
    [conversation] = read(tmp_path, lines(row))
    assert [(each.content, each.context) for each in conversation.messages] == [(QUESTION, None), (ANSWER, None)]


CONVERSE = [
    user([{"text": QUESTION}]),
    bot([{"toolUse": {"toolUseId": "k", "name": "track", "input": {}}}]),
    user([{"toolResult": {"toolUseId": "k", "content": [{"json": json.loads(RESULT)}]}}]),
]
RUN = {"type": "tool-track", "toolCallId": "k", "state": "output-available", "input": {}, "output": json.loads(RESULT)}


@pytest.mark.parametrize(
    "row",
    [
        {
            "request": {"messages": CONVERSE},
            "response": {"output": {"message": bot([{"text": ANSWER}])}, "stopReason": ""},
        },
        {"messages": [user(QUESTION), {"role": "assistant", "parts": [{"type": "step-start"}, RUN, {"text": ANSWER}]}]},
    ],
)
def test_other_stacks_tool_results_are_evidence(tmp_path, row):
    _, call, result, answer = read(tmp_path, lines(row))[0].messages
    assert (call.tool_calls[0].name, result.tool_call_id, result.content) == ("track", "k", RESULT)
    assert (answer.content, answer.attachments) == (ANSWER, 0)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [user("Hi"), {"role": "assistant", "said": ANSWER}]}, "'said'"),
        ({"messages": TURNS[:1], "response": {"choices": [{"delta": {"content": "The"}}]}}, "stream"),
    ],
)
def test_an_answer_that_cannot_be_found_is_an_error(tmp_path, row, cause):
    [fault] = faults(read(tmp_path, lines(row)))
    assert cause in fault


def test_an_http_error_is_no_answer(tmp_path):
    assert read(tmp_path, lines({"messages": TURNS[:1], "response": {"status_code": 500, "body": "Try again."}})) == []


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("answer,contexts\nYes.,\"['A b.'\n 'C.']\"\n", [["A b.", "C."]]),
        ("answer,Context 1,Context 2\nYes.,A.,B.\nNo.,,\n", [["A.", "B."], None]),
        ("session_id,answer,context,time\nNULL,Yes.,NULL,\\N\nNULL,None,nan,NULL\n", [None, None]),
        (lines({"query": ["Q", "Q"], "answer": ["Yes.", "No."], "contexts": [["A."], ["B."]]}), [["A."], ["B."]]),
    ],
)
def test_each_row_of_a_table_keeps_its_own_passages(tmp_path, log, expected):
    records = read(tmp_path, log)
    assert (contexts(records), len(records)) == (expected, len(expected))


@pytest.mark.parametrize("history", [TURNS[:2], [["Hi", "Hello."]]])
def test_a_rows_history_is_evidence_with_no_verdict(tmp_path, history):
    records = read(tmp_path, lines({"question": QUESTION, "answer": ANSWER, "chat_history": history}))
    assert [each.content for each in records[0].messages] == [each["content"] for each in TURNS]
    assert [each.content for each in answers(records)] == [ANSWER]


def test_a_date_with_no_separators_is_not_in_1970(tmp_path):
    records = read(tmp_path, "answer,date\nYes.,20260314\nNo.,20260314093000\n")
    assert [each.time for each in answers(records)] == [TIME - 34200, TIME]


def test_an_empty_answer_may_still_have_context(tmp_path):
    assert not faults(read(tmp_path, lines({"messages": [user("Hi"), {"role": "assistant", "context": [ANSWER]}]})))
