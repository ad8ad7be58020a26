"""Turns a row of Avro or Parquet, whose values have types of their own, into a record of JSON values."""

import json
from datetime import date
from typing import Any

from doubtline.connectors.llm.chat import ConversationError, read_json
from doubtline.connectors.logs.files import LogFile
from doubtline.connectors.logs.records import LogRecord, Rejected
from doubtline.connectors.logs.text import TOO_LONG
from doubtline.streams import limits


def record_of(row: Any, entry: LogFile, number: int) -> LogRecord | Rejected:
    place, text = f"{entry.name}:{number}", json.dumps(row, default=_as_text, ensure_ascii=False)
    if len(text) > limits.RECORD_BYTES:
        return Rejected(place, TOO_LONG)
    try:
        return LogRecord(place, read_json(text), f"{entry.short}:{number}", entry.short)
    except ConversationError as error:
        return Rejected(place, str(error))


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.isoformat() if isinstance(value, date) else str(value)
