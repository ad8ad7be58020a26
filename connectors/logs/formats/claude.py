"""Claude's export: the current branch if messages name their parents, or else every message in time order."""

import re
from collections.abc import Iterator

from doubtline.connectors.llm import anthropic
from doubtline.connectors.llm.chat import read_time
from doubtline.connectors.llm.entries import UNREADABLE
from doubtline.connectors.logs.formats.chatgpt import EMPTY, branch
from doubtline.connectors.logs.formats.values import labels, objects, role
from doubtline.connectors.logs.records import Found, Json, LogRecord

NEEDS = '"chat_messages"'
_THINKING = re.compile(r"<antThinking>(.*?)(?:</antThinking>|\Z)", re.DOTALL)
_ARTIFACT = re.compile(r"<antArtifact([^<>]*)>(.*?)(?:</antArtifact>|\Z)", re.DOTALL)


def recognises(row: Json) -> bool:
    return "chat_messages" in row


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    turns = objects(row["chat_messages"], "chat_messages")
    # A question and its answer often share a time.
    turns.sort(key=lambda each: (read_time(each.get("created_at"), "created_at") or 0, each.get("sender") != "human"))
    by_id = {each.get("uuid"): each for each in turns}
    parents = {key: each.get("parent_message_uuid") for key, each in by_id.items()}
    if any(each is not None and each in by_id for each in parents.values()):
        parent_ids = set(parents.values())
        leaf = row.get("current_leaf_message_uuid")
        if leaf not in by_id:
            leaf = next((key for key in reversed(by_id) if key not in parent_ids), turns[-1]["uuid"])
        turns = [by_id[key] for key in branch(parents, leaf)]
    entries = [entry for each in turns for entry in _messages(each)]
    yield labels(row) | {"id": row.get("uuid"), "model": row.get("model"), "messages": entries} if entries else EMPTY


def _messages(message: Json) -> list[Json]:
    speaker = role(message.get("sender"))
    blocks = objects(message.get("content"), "content") or [{"type": "text", "text": message.get("text") or ""}]
    if speaker == "assistant":
        blocks = [block for each in blocks for block in _split_markup(each)]
    for each in objects(message.get("attachments"), "attachments"):
        blocks.append(
            {"type": "text", "text": each["extracted_content"]} if each.get("extracted_content") else UNREADABLE
        )
    if message.get("files"):
        blocks.append(UNREADABLE)
    return anthropic.messages({"role": speaker, "time": message.get("created_at"), "content": blocks})


def _split_markup(block: Json) -> Iterator[Json]:
    """Older exports keep thoughts and artifacts as markup in the text."""
    if block.get("type") == "text" and isinstance(text := block.get("text"), str):
        yield from ({"type": "thinking", "thinking": each} for each in _THINKING.findall(text))
        text = _ARTIFACT.sub(
            lambda match: match[2] if "markdown" in match[1] else f"```\n{match[2].strip()}\n```",
            _THINKING.sub("", text),
        )
        block = block | {"text": text}
    yield block
