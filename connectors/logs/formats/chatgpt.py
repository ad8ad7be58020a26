"""ChatGPT's export: the branch that the user last saw."""

import re
from collections.abc import Iterator
from typing import Any

from doubtline.connectors.llm.chat import ConversationError
from doubtline.connectors.llm.entries import content
from doubtline.connectors.logs.formats.values import fields, first, labels
from doubtline.connectors.logs.records import Found, Json, LogRecord, Note
from doubtline.connectors.phrases import VALUE_CHARACTERS

NEEDS = '"mapping"'
EMPTY = Note("Conversations with no messages")
_CITATION = re.compile("\ue200(?:file)?cite[^\ue200\ue201]*\ue201|【[^【】†]*†[^【】]*】|[\ue203\ue204\ue206]")
_TEXTS = "text", "result", "user_profile", "user_instructions", "model_set_context"


def recognises(row: Json) -> bool:
    return isinstance(row.get("mapping"), dict)


def branch(parents: dict[Any, Any], leaf: Any) -> list[Any]:
    """The ids from the root of a tree down to this leaf."""
    path: dict[Any, None] = {}
    while leaf in parents:
        if leaf in path:
            raise ConversationError(f"the message {leaf!s:.{VALUE_CHARACTERS}} is its own ancestor")
        path[leaf], leaf = None, parents[leaf]
    return list(reversed(path))


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    nodes = {key: fields(node) for key, node in row["mapping"].items()}
    message_of = {key: fields(node.get("message")) for key, node in nodes.items()}
    leaf = row.get("current_node")
    if leaf not in nodes:
        leaves = [key for key in reversed(nodes) if not nodes[key].get("children")]
        leaf = max(leaves, key=lambda key: message_of[key].get("create_time") or 0, default=None)
    path = branch({key: node.get("parent") for key, node in nodes.items()}, leaf)
    entries = list(_messages(message_of[key] for key in path if message_of[key]))
    identity = {"id": first(row, "conversation_id", "id"), "time": row.get("create_time")}
    yield labels(row) | identity | {"messages": entries} if entries else EMPTY


def _messages(messages: Iterator[Json]) -> Iterator[Json]:
    thoughts: list[str] = []
    call_id = None
    for message in messages:
        body, metadata = fields(message.get("content")), fields(message.get("metadata"))
        speaker, kind = fields(message.get("author")).get("role"), str(body.get("content_type"))
        if kind in ("thoughts", "reasoning_recap"):
            thoughts += [fields(each).get("content") or "" for each in body.get("thoughts") or ()]
            continue
        parts = [*(body.get("parts") or ()), *(body[key] for key in _TEXTS if body.get(key))]
        parts += fields(metadata.get("user_context_message_data")).values() if not any(parts) else ()
        texts = [each.get("text") if isinstance(each, dict) else each for each in parts]
        text = "\n".join(each for each in texts if isinstance(each, str) and each)
        # The export leaves out what most tools returned, and the files that were uploaded.
        unread = bool(None in texts or metadata.get("attachments") or (speaker == "tool" and not text))
        entry = {"role": "system" if kind.endswith("editable_context") else speaker, "time": message.get("create_time")}
        if entry["role"] == "assistant":
            entry |= {"model": metadata.get("model_slug"), "reasoning": "\n".join(thoughts) or None}
            text, thoughts = _CITATION.sub("", text), []
            if message.get("recipient") not in (None, "all"):
                call_id = message.get("id")
                entry["tool_calls"], text = [{"id": call_id, "name": message["recipient"], "arguments": text}], ""
        if entry["role"] != "system" or text:
            yield entry | {"content": content(text, unread), "tool_call_id": call_id if speaker == "tool" else None}
