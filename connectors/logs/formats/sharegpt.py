"""ShareGPT, with the roles that fine-tuning tools add for function calls."""

from collections.abc import Iterator

from doubtline.connectors.logs.formats.values import decoded, fields, first, labels, objects, plain, role
from doubtline.connectors.logs.records import Found, Json, LogRecord

NEEDS = '"conversations", each with "from" and "value"'
_KEYS = "conversations", "conversation", "items"


def recognises(row: Json) -> bool:
    turns = decoded(first(row, *_KEYS))
    opening = fields(turns[0]) if isinstance(turns, list) and turns else {}
    return "from" in opening or ("role" in opening and "items" not in row)


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    entries: list[Json] = [{"role": "system", "content": row["system"]}] if row.get("system") else []
    for turn in objects(first(row, *_KEYS), "conversations"):
        speaker, text = first(turn, "from", "role"), first(turn, "value", "content", "text", "message")
        if plain(speaker) in ("functioncall", "toolcall"):
            calls = decoded(text)
            entries.append({"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [calls]})
        else:
            entries.append(turn | {"role": role(speaker), "content": text})
    identity = {"id": first(row, "id", "conversation_id"), "model": row.get("model")}
    yield labels(row) | identity | {"time": first(row, "time", "timestamp", "created_at"), "messages": entries}
