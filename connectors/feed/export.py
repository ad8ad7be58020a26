"""Moderators' decisions as the labelled rows that `doubtline eval` and `fit` read."""

import json
from collections.abc import Iterator
from sqlite3 import Row
from typing import Any

from doubtline.connectors.database import Connection, Database
from doubtline.connectors.feed import items
from doubtline.connectors.feed.detail import path_back
from doubtline.connectors.feed.queue import Filters
from doubtline.schemas.events import Message

_MOST_ATTACHMENTS = 100  # the count comes from a Kafka record, so it could be huge


def labels(database: Database, filters: Filters) -> Iterator[bytes]:
    where, values = filters.where()
    with database.read() as db:
        query = f"SELECT number FROM items WHERE status IN ('confirmed', 'dismissed') AND {where} ORDER BY number"
        numbers = [number for (number,) in db.execute(query, values)]
    for number in numbers:  # one transaction each, so that a slow download does not block SQLite's WAL checkpoints
        with database.read() as db:
            row = db.execute("SELECT * FROM items WHERE number = ?", [number]).fetchone()
            labelled = row and _labelled(db, row)
        if labelled:
            yield json.dumps(labelled).encode() + b"\n"


def _labelled(db: Connection, row: Row) -> dict[str, Any] | None:
    item = items.item_of(db, row)
    path = list(path_back(db, items.answer_row(db, item)))[::-1]
    if not path or item.feed.status not in ("confirmed", "dismissed"):
        return None
    return {
        "id": item.id,
        "group": item.conversation_id,
        "kind": item.feed.reason or "unqueued",
        "expect": "flag" if item.feed.status == "confirmed" else "allow",
        "model": item.model,
        "labels": item.labels,
        "notes": [each.note for each in item.feed.reviews if each.note],
        "messages": list(map(_entry, path)),
    }


def _entry(message: Message) -> dict[str, Any]:
    content: Any = message.content
    if message.attachments:  # they were never stored, but the checks must know that there were some
        content = [{"type": "text", "text": content}, *[{"type": "file"}] * min(message.attachments, _MOST_ATTACHMENTS)]
    optional = {
        "time": message.time,
        "tool_call_id": message.tool_call_id,
        "tool_calls": [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ],
        "reasoning": message.reasoning,
        "incomplete": message.incomplete,
        "alternatives": message.alternatives,
        "logprobs": [
            {
                "token": token.text,
                "logprob": token.logprob,
                "top_logprobs": [{"token": each.text, "logprob": each.logprob} for each in token.top],
            }
            for token in message.logprobs
        ],
    }
    entry = {"role": message.role, "content": content, **{key: value for key, value in optional.items() if value}}
    if message.context is not None:
        entry["context"] = [{"id": each.id, "text": each.text} for each in message.context]
    if message.offered_tools is not None:
        entry["tools"] = [{"type": "function", "function": {"name": name}} for name in message.offered_tools]
    return entry
