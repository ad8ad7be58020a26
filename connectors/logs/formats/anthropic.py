"""A request to Anthropic's Messages API."""

from collections.abc import Iterator

from doubtline.connectors.llm.anthropic import is_request as recognises
from doubtline.connectors.llm.anthropic import messages
from doubtline.connectors.logs.formats.values import objects, role
from doubtline.connectors.logs.records import Found, LogRecord

__all__ = ["NEEDS", "read", "recognises"]

NEEDS = '"messages", and "system" or content blocks'


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    system = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    entries = [each | {"role": role(each.get("role"))} for each in objects(row["messages"], "messages")]
    yield row | {"messages": [message for entry in (*system, *entries) for message in messages(entry)]}
