"""The content blocks of Anthropic's Messages API, as entries. The field names are those of `anthropic.types`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from doubtline.connectors.llm.entries import UNREADABLE, Json, content, object_or_empty, objects, served_call

_ANTHROPIC_BLOCKS = "tool_use", "tool_result", "thinking", "document", "search_result", "compaction"
_PASSAGES = "document", "search_result"
SERVER_CALLS = "server_tool_use", "mcp_tool_use"
_NO_CONTENT = "token_budget", "fallback", "mcp_tool_listing", "tool_addition", "tool_removal"
_UNSEEN_SOURCES = "web_search_result_location", "page_location"  # citations of pages and PDFs, which we cannot read


def is_request(row: Json) -> bool:
    """Whether a conversation is in Anthropic's format and not in OpenAI's."""
    if not isinstance(entries := row.get("messages"), list):
        return False
    # A row with an id and no sign of Anthropic's API is in the chat format, where `system` may be a user-defined key.
    has_sign = "max_tokens" in row or "claude" in str(row.get("model")) or isinstance(row.get("system"), list)
    if row.get("system") and ("id" not in row or has_sign):
        return True
    return any(map(has_blocks, entries))


def has_blocks(entry: Any) -> bool:
    """Whether a message has content that the chat format would not read in full."""
    return any(str(each.get("type")).endswith(_ANTHROPIC_BLOCKS) or each.get("citations") for each in _blocks(entry))


def adds_tools(entry: Any) -> bool:
    return any(each.get("type") == "tool_addition" for each in _blocks(entry))


def _blocks(entry: Any) -> Iterator[Json]:
    if isinstance(entry, dict) and entry.get("role") != "tool" and isinstance(entry.get("content"), list):
        yield from (each for each in entry["content"] if isinstance(each, dict))


def messages(entry: Json) -> list[Json]:
    """One Anthropic message as entries: first its tool results, then the message itself."""
    if not isinstance(entry.get("content"), list):
        return [entry]
    blocks = [each if isinstance(each, dict) else {"type": "text", "text": each} for each in entry["content"]]
    before: list[Json] = []
    calls: dict[int, Json] = {}  # by the position of their block
    reasoning, passages, attachments, incomplete = [], _quotes(blocks), 0, False
    for position, block in enumerate(blocks):
        kind = str(block.get("type"))
        if kind.endswith("tool_use"):
            arguments = block.get("input") or "{}"
            calls[position] = {"id": block.get("id"), "name": block.get("name"), "arguments": arguments}
        elif kind.endswith("tool_result"):
            before += _result_entries(block, calls)
        elif kind.endswith("thinking"):
            reasoning.append(block.get("thinking") or "")
        elif kind == "compaction":  # a summary that replaces the turns before it
            before.append({"role": "user", "content": block.get("content") or [UNREADABLE], "incomplete": True})
        elif kind in _PASSAGES and (passage := _passage(block)):
            passages.append(passage)
        elif kind not in _NO_CONTENT and not isinstance(block.get("text"), str):
            attachments, incomplete = attachments + 1, incomplete or kind == "document"
    for position in [each for each in calls if blocks[each]["type"] in SERVER_CALLS]:  # still running
        before += served_call(calls.pop(position), None)
    message = entry | {"content": content(text_of(blocks), attachments)}
    extras = {"tool_calls": list(calls.values()), "reasoning": "\n".join(reasoning), "context": passages}
    message |= {
        key: value for key, value in (extras | {"incomplete": incomplete or bool(_quotes(blocks))}).items() if value
    }
    is_only_results = before and entry.get("role") != "assistant" and not message["content"] and not passages
    return before if is_only_results else [*before, message]


def text_of(blocks: Sequence[Json]) -> str:
    """Citations cut the text into blocks in the middle of sentences. Any other block starts a new line."""
    is_cited = any(block.get("citations") for block in blocks if block.get("type") not in _PASSAGES)
    pieces: list[str] = []
    follows_text = False
    for block in blocks:
        text = block.get("text")
        if isinstance(text, str):
            starts_a_line = pieces and text and not (is_cited and follows_text)
            pieces += ["\n" if starts_a_line else "", text]
        follows_text = isinstance(text, str)
    return "".join(pieces)


def _quotes(blocks: Sequence[Json]) -> list[Json]:
    cited = (each for block in blocks if isinstance(block.get("citations"), list) for each in block["citations"])
    quotes = {
        each["cited_text"]: {"title": each.get("title") or each.get("document_title"), "url": each.get("url")}
        for each in map(object_or_empty, cited)
        if each.get("type") in _UNSEEN_SOURCES and isinstance(each.get("cited_text"), str)
    }
    return [{"text": text} | metadata for text, metadata in quotes.items()]


def _passage(block: Json) -> Json | None:
    """A block's text as a passage. None for a PDF or an uploaded file, whose text we cannot see."""
    source = block if block["type"] == "search_result" else object_or_empty(block.get("source"))
    text = source.get("data") if source.get("type") == "text" else source.get("content")
    if isinstance(text, list):
        text = "\n".join(object_or_empty(each).get("text") or "" for each in text)
    address = block.get("source") if isinstance(block.get("source"), str) else None
    metadata = {"title": block.get("title"), "source": address, "note": block.get("context")}
    return {"text": text} | metadata if text and isinstance(text, str) else None


def _result_entries(block: Json, calls: dict[int, Json]) -> list[Json]:
    """A tool result as entries. A call in the same message was run by the server, and is removed from `calls`."""
    result, passages = block.get("content"), []
    if block["type"] != "tool_result" and isinstance(result, dict):  # a server tool's single result
        result = [result]
    if isinstance(result, list) and result and all("type" in object_or_empty(each) for each in result):
        parts = objects(result, "a tool's result")
        passages = list(filter(None, (_passage(each) for each in parts if each["type"] == "search_result")))
        result = [piece for each in parts for piece in _result_pieces(each)]
        incomplete = any(each["type"] != "image" and UNREADABLE in _result_pieces(each) for each in parts)
    else:
        incomplete = False
    if block.get("is_error"):
        result = ["Error:", *result] if isinstance(result, list) else f"Error: {result or ''}"
    if calls:
        position = next((at for at, call in calls.items() if call["id"] == block.get("tool_use_id")), next(iter(calls)))
        entries = served_call(calls.pop(position), result)
    else:
        entries = [{"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": result}]
    entries[-1] |= {key: value for key, value in {"context": passages, "incomplete": incomplete}.items() if value}
    return entries


def _result_pieces(block: Json) -> list[Any]:
    kind = str(block["type"])
    if kind in _PASSAGES:
        passage = _passage(block)
        metadata = [block.get("title"), passage and passage["source"]]
        return [*filter(None, metadata), passage["text"] if passage else UNREADABLE]
    if kind == "web_fetch_result":
        return [block.get("url") or "", *_result_pieces({"type": "document"} | object_or_empty(block.get("content")))]
    if kind.endswith("_error"):
        return [f"Error: {block.get('error_message') or block.get('error_code')}"]
    if any(key.startswith("encrypted_") for key in block):  # only the model can read it
        return [*filter(None, [" ".join(filter(None, (block.get("title"), block.get("url"))))]), UNREADABLE]
    if isinstance(block.get("text"), str):
        return [block["text"]]
    return [UNREADABLE if "source" in block else json.dumps(block, ensure_ascii=False)]
