"""ragas and deepeval data sets, as ragas 0.4 and deepeval 4.3 write them, and the choice between columns."""

import csv
import io
import json
import re
import shlex

import pandas
import pytest

from doubtline.connectors.logs import Logs, Options
from helpers.logged import ANSWER, QUESTION, RESULT, answers, completion, faults, lines, read, texts
from helpers.talk import bot, user


def as_csv(*rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def through_parquet(*rows):
    """pandas then holds NumPy arrays, and prints them as such."""
    return pandas.read_parquet(io.BytesIO(pandas.DataFrame(rows).to_parquet())).to_csv()


SAVED = {
    "jsonl": lines,
    "csv": as_csv,
    "parquet": lambda *rows: pandas.DataFrame(rows).to_parquet(),
    "csv after parquet": through_parquet,
    "columns": lambda *rows: pandas.DataFrame(rows).to_json(),
    "split": lambda *rows: pandas.DataFrame(rows).to_json(orient="split"),
}


def passages(answer):
    return answer.context and [each.text for each in answer.context]


@pytest.mark.parametrize("save", SAVED)
def test_a_ragas_sample_is_held_to_what_was_retrieved_and_not_to_the_reference(tmp_path, save):
    row = {"user_input": QUESTION, "retrieved_contexts": ["It's A.", "B."], "reference_contexts": ["C."]}
    [answer] = answers(read(tmp_path, SAVED[save](row | {"response": ANSWER, "reference": "No."})))
    assert (answer.turn, answer.content, passages(answer)) == (1, ANSWER, ["It's A.", "B."])


@pytest.mark.parametrize("save", SAVED)
def test_a_ragas_conversation(tmp_path, save):
    turns = [
        {"content": QUESTION, "type": "human"},
        {"content": "", "type": "ai", "tool_calls": [{"name": "track", "args": {"order": "71"}}]},
        {"content": RESULT, "type": "tool"},
        {"content": ANSWER, "type": "ai"},
    ]
    [conversation] = read(tmp_path, SAVED[save]({"user_input": turns, "reference_topics": list("abcd")}))
    _, call, result, answer = conversation.messages
    assert (call.tool_calls[0].arguments, result.content, answer.content) == ('{"order": "71"}', RESULT, ANSWER)


CALLED = [{"name": "track", "inputParameters": {"order": 71}, "output": json.loads(RESULT)}]
GOLDEN = {"input": QUESTION, "actual_output": ANSWER, "expected_output": "No."}
SOURCED = "deepeval_source=b.md,deepeval_context=B | C."


@pytest.mark.parametrize(
    "log",
    [
        json.dumps([GOLDEN | {"retrieval_context": ["A.", SOURCED], "context": ["Ideal."], "tools_called": CALLED}]),
        lines(GOLDEN | {"retrieval_context": f"A.|{SOURCED}", "context": None, "tools_called": CALLED}),
        as_csv(GOLDEN | {"retrieval_context": "", "context": f"A.|{SOURCED}", "tools_called": json.dumps(CALLED)}),
        json.dumps(
            {
                "testCases": [
                    {
                        "input": QUESTION,
                        "actualOutput": ANSWER,
                        "retrievalContext": ["A.", SOURCED],
                        "toolsCalled": CALLED,
                    }
                ],
                "conversationalTestCases": [],
            }
        ),
        as_csv(
            {
                "scenario": "An order",
                "turns": json.dumps(
                    [user(QUESTION), bot(ANSWER, retrieval_context=["A.", SOURCED], tools_called=CALLED)]
                ),
                "context": "",
            }
        ),
    ],
)
def test_deepeval_keeps_its_passages_apart_and_its_tools_results(tmp_path, log):
    records = read(tmp_path, log)
    question, call, result, answer = records[0].messages
    assert (question.content, call.tool_calls[0].arguments, result.content) == (QUESTION, '{"order": 71}', RESULT)
    assert (answers(records), passages(answer)) == ([answer], ["A.", "B | C.\nb.md"])


def test_a_bar_cuts_no_markdown_table_and_no_other_tables_passage(tmp_path):
    table = "|Plan|Price|\n|---|---|\n|Pro|$29|"
    rows = GOLDEN | {"retrieval_context": table}, {"question": QUESTION, "answer": ANSWER, "context": "a|b"}
    assert list(map(passages, answers(read(tmp_path, lines(*rows))))) == [[table], ["a|b"]]


@pytest.mark.parametrize(
    "row",
    [
        {"user_input": QUESTION, "reference_contexts": "['A.']", "reference": ANSWER},
        {"input": QUESTION, "expected_output": ANSWER, "context": "A."},
    ],
)
def test_a_test_set_with_no_answers_says_once_that_its_references_are_none(tmp_path, row):
    [fault] = read(tmp_path, as_csv(row, row, row))
    assert "not the model's" in fault.cause


def test_an_empty_answer_is_counted_and_gets_no_verdict(tmp_path):
    assert texts(read(tmp_path, as_csv(GOLDEN | {"actual_output": ""}, GOLDEN))) == [ANSWER]
    list(logs := Logs([tmp_path / "log"]))
    assert [("answer is empty" in note, count) for note, count in logs.notes.items()] == [(True, 1)]


FULL = {"session_id": "s", "prompt": QUESTION, "output": ANSWER, "documents": "It is A.", "date": "2026-03-14"}
RIVALS = "conversation_id question input answer response context contexts context_1 timestamp messages conversations"


@pytest.mark.parametrize("save", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("empty", [*RIVALS.split(), "role content", RIVALS])
def test_an_empty_column_never_competes_with_a_full_one(tmp_path, save, empty):
    expected = answers(read(tmp_path, lines(FULL)))
    assert (expected[0].turn, passages(expected[0])) == (1, ["It is A."])
    assert answers(read(tmp_path, SAVED[save](dict.fromkeys(empty.split()) | FULL))) == expected


def test_empty_columns_beside_messages_and_a_name_that_stands_twice(tmp_path):
    [conversation] = read(tmp_path, "question,answer,speaker,text,text\n,,user,,Hi\n,,bot,Yes.,\n")
    assert [each.content for each in conversation.messages] == ["Hi", "Yes."]


def test_addresses_do_not_stand_in_for_a_missing_context(tmp_path):
    rows = [{"answer": ANSWER, "context": text, "sources": "https://a.test/x, faq.md"} for text in ("It is A.", "")]
    assert list(map(passages, answers(read(tmp_path, as_csv(*rows))))) == [["It is A."], None]


def test_each_flag_in_a_hint_can_be_pasted_and_gives_its_own_column(tmp_path):
    table = 'question,Model Response,"Answer,"\n' + "Hi,One.,Two.\n" * 3
    [fault] = faults(read(tmp_path, table))
    flags = [shlex.split(each)[0] for each in re.split("--columns ", fault)[1:]]
    found = [
        set(texts(read(tmp_path, table, columns=Options.parse(None, [each], None, None).columns))) for each in flags
    ]
    assert found == [{"Two."}, {"One."}]


@pytest.mark.parametrize(
    ("row", "flag"),
    [
        ({"q": {"question": QUESTION}, "a": {"answer": ANSWER, "context": ["A.", "B."]}}, "question=q,answer=a"),
        ({"q": [user(QUESTION)], "a": ANSWER, "docs": ["A.", "B."]}, "question=q,answer=a,context=docs"),
        ({"q": QUESTION, "a": completion(bot(ANSWER)), "docs": ["A.", "B."]}, "question=q,answer=a,context=docs"),
        (GOLDEN | {"retrieval_context": "A.|B."}, "answer=actual_output,context=retrieval_context"),
        ({"user_input": QUESTION, "retrieved_contexts": ["A.", "B."], "mine": ANSWER}, "answer=mine"),
    ],
)
def test_naming_columns_loses_nothing_that_they_hold(tmp_path, row, flag):
    [conversation] = read(tmp_path, lines(row), columns=Options.parse(None, [flag], None, None).columns)
    question, answer = conversation.messages
    assert (question.content, answer.content, passages(answer)) == (QUESTION, ANSWER, ["A.", "B."])


def test_a_row_of_data_is_not_taken_for_the_header(tmp_path):
    [fault] = read(tmp_path, "Ticket,Rolle,Inhalt\n7,user,Hi\n7,assistant,Yes.\n7,user,Thanks\n")
    assert "its columns are 'Ticket', 'Rolle', 'Inhalt'" in fault.cause


def test_json_as_a_question_or_an_answer_stays_whole(tmp_path):
    question, answer = '[{"name": "Ann", "role": "cook"}]', {"answer": "Ann", "age": 31}
    [conversation] = read(tmp_path, lines({"question": question, "answer": answer}))
    assert [each.content for each in conversation.messages] == [question, json.dumps(answer)]
