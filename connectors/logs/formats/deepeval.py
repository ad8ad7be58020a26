"""deepeval's goldens and test cases, as `EvaluationDataset.save_as` writes them, and its test runs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doubtline.connectors.llm.entries import served_call
from doubtline.connectors.logs.formats import table
from doubtline.connectors.logs.formats.cells import required_structure, structured
from doubtline.connectors.logs.formats.columns import NULLS, plain_names, ranked
from doubtline.connectors.logs.formats.messages import is_messages
from doubtline.connectors.logs.formats.values import fields, objects, plain
from doubtline.connectors.logs.records import ColumnError, Found, Json, LogRecord, Note

NEEDS = '"input" and "actual_output", or "turns"'
_NO_TURNS = Note("Scenarios with no turns, so that there is nothing to check")
_TEST_CASES = "testCases", "conversationalTestCases"
_OWN_COLUMNS = {"actualoutput", "expectedoutput", "retrievalcontext", "toolscalled"}
_SOURCED = re.compile(r"deepeval_source=(.*?),deepeval_context=(.*)", re.DOTALL)
_DELIMITER = re.compile(r"(?<! )\||\|(?! )")  # deepeval joins passages with "|"; in prose a bar has spaces around it
_MARKDOWN_TABLE = re.compile(r"\|[ :]*---")


def recognises(row: Json) -> bool:
    names = plain_names(row)
    if "turns" in names:
        return "scenario" in names or is_messages(structured(_column(row, "turns")))
    is_run = any(isinstance(_test_run(row).get(key), list) for key in _TEST_CASES)
    return is_run or "actualoutput" in names or ("input" in names and not names.isdisjoint(_OWN_COLUMNS))


def read(record: LogRecord) -> Iterator[Found]:
    run = _test_run(record.value)
    cases = [each for key in _TEST_CASES for each in objects(run.get(key), key)]
    for number, case in enumerate(cases, 1):
        place, default_id = f"{record.place} (test case {number:,})", f"{record.default_id}.{number}"
        yield replace(record, place=place, value=case, default_id=default_id)
    if cases:
        return
    row = _with_passages(record.value)
    if "turns" in plain_names(row) and "messages" not in row:
        turns = objects(required_structure(_column(row, "turns"), "turns"), "turns")
        row["messages"] = [entry for each in turns for entry in _turn(each)]
    elif not table.recognises(row):
        raise ColumnError(
            "there is no 'actual_output' to check: 'expected_output' is not the model's answer; "
            "if another column has the model's answers, say --columns answer=COLUMN"
        )
    row[table.EVIDENCE] = _tools_called(row)
    yield _NO_TURNS if row.get("messages") == [] else replace(record, value=row, format="table")


def _test_run(row: Json) -> Json:
    return fields(row.get("testRunData")) or row


def _column(row: Json, name: str) -> Any:
    """Data sets spell it `tools_called`, and test runs `toolsCalled`."""
    return next((value for key, value in row.items() if plain(key) == plain(name)), None)


def _with_passages(row: Json) -> Json:
    return row | {key: _passages(row[key]) for _, key in ranked(row).get("context", ())}


def _passages(value: Any) -> Any:
    """A list in JSON files. In CSV and in JSON Lines, one text with bars between the passages."""
    found = structured(value)
    if isinstance(value, str) and not isinstance(found, list):
        if not value.strip() or value in NULLS:
            return None
        found = [value] if _MARKDOWN_TABLE.search(value) else _DELIMITER.split(value)
    return list(map(_passage, found)) if isinstance(found, list) else found


def _passage(given: Any) -> Any:
    sourced = _SOURCED.fullmatch(given) if isinstance(given, str) else None
    return {"text": sourced[2], "source": sourced[1]} if sourced else given


def _turn(turn: Json) -> list[Json]:
    context = _passages(_column(turn, "retrieval_context")) or turn.get("context")
    return [*_tools_called(turn), turn | {"context": context}]


def _tools_called(row: Json) -> list[Json]:
    """The row's tool calls and their results. The tools ran before the answer, so they are evidence for it."""
    entries = []
    for name in ("tools_called", "mcp_tools_called"):
        calls = structured(_column(row, name))
        if isinstance(calls, str):  # only their names
            calls = [{"name": each.strip()} for each in calls.split(";") if each.strip() and each not in NULLS]
        for number, call in enumerate(objects(calls, name), 1):
            arguments = _column(call, "input_parameters") or call.get("args") or "{}"
            named = {"id": f"{name}-{number}", "name": call.get("name"), "arguments": arguments}
            entries += served_call(named, call.get("output", call.get("result")))
    return entries
