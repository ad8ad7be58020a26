"""Tells a record's format by its keys.

A format is a module with `recognises`, `read` and `NEEDS`, listed in `_MODULES`. The other modules here are shared:
`payloads` reads a request with its response, through `messages`, `parts`, `replies`, `chunks` and `citations`;
`columns`, `cells` and `frames` read tables; `spans` and `chains` read traces.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

from doubtline.connectors.llm.chat import ConversationError, wrong
from doubtline.connectors.logs.formats import (
    anthropic,
    batch,
    bedrock,
    chat,
    chatgpt,
    claude,
    deepeval,
    frames,
    langfuse,
    langsmith,
    litellm,
    openai,
    openinference,
    otel,
    ragas,
    sharegpt,
    table,
)
from doubtline.connectors.logs.formats.cells import structured
from doubtline.connectors.logs.formats.columns import ADVICE, is_full, listed
from doubtline.connectors.logs.formats.columns import renamed as with_columns
from doubtline.connectors.logs.formats.values import decoded
from doubtline.connectors.logs.records import PARSER_ERROR_CHARACTERS, Found, Json, LogRecord, Rejected

# The first module that recognises a record reads it, so the more specific formats come first.
_MODULES = (
    litellm,
    batch,
    langsmith,
    otel,
    openinference,
    langfuse,
    openai,
    bedrock,
    anthropic,
    chat,
    chatgpt,
    claude,
    sharegpt,
    deepeval,
    ragas,
    table,
)
FORMATS: dict[str, ModuleType] = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
TABLES = "deepeval", "ragas", "table"  # the formats whose columns are found by `columns.py`
TRACES = "langsmith", "openinference"  # the tracers whose records people also keep as tables
# The keys under which an API or an export lists its records.
ENVELOPES = (
    *("data", "conversations", "items", "results", "records", "rows", "logs", "traces", "requests"),
    *("runs", "spans", "goldens", "samples", "events", "logEvents"),
)
_CONVERSATION_CELLS = "messages", "conversations"


def format_of(value: Any, wanted: str | None = None) -> str | None:
    names = [wanted] if wanted in FORMATS else FORMATS
    return next((name for name in names if name and isinstance(value, dict) and FORMATS[name].recognises(value)), None)


def renamed(record: LogRecord | Rejected, columns: Mapping[str, str]) -> LogRecord | Rejected:
    if columns and isinstance(record, LogRecord) and isinstance(record.value, dict):
        return replace(record, value=with_columns(record.value, columns))
    return record


def recognised(
    record: LogRecord | Rejected, wanted: str | None, columns: Mapping[str, str]
) -> Iterator[LogRecord | Rejected]:
    """The record with its format, or the records that it wraps."""
    if isinstance(record, Rejected):
        yield record
        return
    if isinstance(record.value, dict):
        record = replace(record, value=_with_conversation(record.value, record.is_cells, wanted))
    name = "bedrock" if bedrock.is_prompt_file(record) else format_of(record.value, wanted)
    items = frames.by_column(record.value) if name in (*TABLES, *TRACES) else [] if name else _wrapped(record.value)
    if items:
        for number, item in enumerate(items, 1):
            inner = LogRecord(
                f"{record.place} (item {number:,})", item, f"{record.default_id}.{number}", record.default_id
            )
            yield from recognised(inner if name else renamed(inner, columns), wanted, columns)
    elif name:
        yield replace(record, format=name)
    else:
        yield Rejected(record.place, _rejection_cause(record.value, wanted))


def _with_conversation(row: Json, is_cells: bool, wanted: str | None) -> Json:
    """A cell may hold a whole conversation. An empty such cell is dropped if the other columns fit a format."""
    cells = {key: structured(row[key]) if is_cells else row[key] for key in _CONVERSATION_CELLS if key in row}
    row = row | cells
    rest = {key: value for key, value in row.items() if key not in cells or is_full(value)}
    return rest if len(rest) < len(row) and format_of(rest, wanted) else row


def _wrapped(value: Any) -> list[Any]:
    if isinstance(value, dict) and (rows := frames.split(value)):
        return rows
    lists = [decoded(value.get(key)) for key in ENVELOPES] if isinstance(value, dict) else [value]
    return next((each for each in lists if isinstance(each, list) and each and isinstance(each[0], dict | list)), [])


def _rejection_cause(value: Any, wanted: str | None) -> str:
    if not isinstance(value, dict):
        return str(wrong("the record", value, 'an object, such as one with "messages"'))
    if wanted in FORMATS:
        return f"not in the {wanted} format, which has {FORMATS[wanted].NEEDS}"
    return f'not a conversation: there is no "messages" key among {listed(list(value))}; {ADVICE}'


def read(record: LogRecord) -> Iterator[Found]:
    try:
        yield from FORMATS[record.format or "chat"].read(record)
    except ConversationError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        # Other programs' formats have hundreds of fields, and any of them may be of another type than expected.
        raise ConversationError(
            f"a value does not fit the {record.format} format ({error!s:.{PARSER_ERROR_CHARACTERS}})"
        ) from None
