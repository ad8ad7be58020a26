"""ragas data sets and results: `SingleTurnSample`, and `MultiTurnSample`, whose `user_input` is the conversation."""

from collections.abc import Iterator
from dataclasses import replace

from doubtline.connectors.logs.formats import table
from doubtline.connectors.logs.formats.cells import required_structure, structured
from doubtline.connectors.logs.formats.columns import columns_of, is_full, plain_names
from doubtline.connectors.logs.formats.messages import is_messages, opens_messages
from doubtline.connectors.logs.formats.values import LABELS, plain
from doubtline.connectors.logs.records import ColumnError, Found, Json, LogRecord

NEEDS = '"user_input"'
_OWN_COLUMNS = {
    plain(name)
    for name in (
        *("retrieved_contexts", "reference", "reference_contexts"),
        *("reference_tool_calls", "reference_topics", "rubrics"),
    )
}


def recognises(row: Json) -> bool:
    names = plain_names(row) - set(LABELS)
    if "userinput" not in names:
        return False
    is_multi_turn = any(plain(key) in ("userinput", "question") and is_messages(structured(row[key])) for key in row)
    return is_multi_turn or len(names) == 1 or not names.isdisjoint(_OWN_COLUMNS)


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    columns = columns_of(row)
    user_input = row.get(columns.get("question", ""))
    if opens_messages(user_input) and not is_full(row.get(columns.get("answer", ""))):
        row = {key: value for key, value in row.items() if key != columns["question"] and plain(key) != "messages"}
        row["messages"] = required_structure(user_input, "user_input")
    elif not table.recognises(row):
        raise ColumnError(
            "there is no 'response' to check: a test set's 'reference' is the expected answer, and not the model's; "
            "if another column has the model's answers, say --columns answer=COLUMN"
        )
    yield replace(record, value=row, format="table")
