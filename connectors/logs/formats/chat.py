"""A whole conversation in OpenAI's chat format: Doubtline's own logs, and fine-tuning files."""

from collections.abc import Iterator
from typing import Any

from doubtline.connectors.llm.chat import role_of
from doubtline.connectors.logs.formats.messages import TEXTS, is_messages, messages, stray_text
from doubtline.connectors.logs.records import Found, Json, LogRecord

NEEDS = '"messages"'


def recognises(row: Json) -> bool:
    return "messages" in row


def _is_plain(entry: Any) -> bool:
    """Whether an entry needs no conversion. An answer under a key other than `content` would pass as empty."""
    if not isinstance(entry, dict):
        return True
    is_elsewhere = "content" not in entry and any(key.lower() in ("parts", *TEXTS) for key in entry)
    return role_of(entry) is not None and not is_elsewhere and not stray_text(entry)


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    entries = row["messages"]
    if (isinstance(entries, list) and all(map(_is_plain, entries))) or not is_messages(entries):
        yield row  # as it is, so that its messages keep their ids
    else:
        yield row | {"messages": messages(entries)}
