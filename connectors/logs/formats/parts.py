"""The parts of a message from Bedrock, Gemini, OpenTelemetry, LangChain or Vercel's AI SDK, as Anthropic's blocks.

Anthropic's blocks can express every other format's parts, so one reader turns them all into messages. A server
tool is one that the provider ran itself, such as a web search.
"""

import base64
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from doubtline.connectors.decoding import DecodingError, decode
from doubtline.connectors.llm import responses
from doubtline.connectors.llm.entries import UNREADABLE, served_call
from doubtline.connectors.logs.formats.values import fields, first, objects
from doubtline.connectors.logs.records import Json

CONVERSE_KEYS = {
    *("toolUse", "toolResult", "citationsContent", "reasoningContent"),
    *("guardContent", "searchResult", "document", "cachePoint"),
}
_TEXT_FORMATS = "txt", "md", "csv", "html"  # of Bedrock's documents; the others are binary
_SERVER_CALLS = "server_tool_call", "executableCode", "executable_code", "toolCall"
_SERVER_RESULTS = (
    *("server_tool_call_response", "server_tool_result"),
    *("codeExecutionResult", "code_execution_result", "toolResponse", "tool_response"),
)
_RESULT_KEYS = "content", "results", "outputs", "output", "response", "result"
_TOOL_METADATA = "type", "id", "call_id", "tool_call_id", "status", "name", "toolType", "tool_type"
_WEB_SEARCH = re.compile(r"(?i)web|google|bing")  # the model reads whole pages, and a log has snippets at most


def is_part(value: Json) -> bool:
    return "type" in value or value.keys() == {"text"} or (len(value) == 1 and value.keys() <= CONVERSE_KEYS)


def is_server_tool(part: Json) -> bool:
    return _server_body(part, (*_SERVER_CALLS, *_SERVER_RESULTS)) is not None


def as_blocks(parts: Sequence[Json]) -> tuple[list[Json], list[Json]]:
    """The messages for the tools that the provider ran, and the blocks for the rest."""
    items = [each for each in parts if _is_hosted_item(each)]
    served = _server_tools([each for each in parts if is_server_tool(each)])
    blocks = [
        block for each in parts if not is_server_tool(each) and not _is_hosted_item(each) for block in _blocks(each)
    ]
    if items:
        *hosted, answer = responses.output_messages(items)
        served += hosted
        blocks += [_search_result(each) for each in answer.get("context") or ()]
    return served, blocks


def _is_hosted_item(part: Json) -> bool:
    """LangChain puts the Responses API's items among a message's parts."""
    kind = str(part.get("type"))
    return kind.endswith("_call") and responses.is_item(part) and not part.get("call_id") and not is_server_tool(part)


def _search_result(passage: Json) -> Json:
    return {"type": "search_result", "title": passage.get("title"), "content": [{"text": passage["text"]}]}


def _server_body(part: Json, keys: Sequence[str]) -> Json | None:
    """The fields of a server tool's call or result, or None if the part is of none of the kinds in `keys`.

    OpenTelemetry and Gemini nest them under the kind's name. LangChain keeps them in the part itself.
    """
    inner = next((part[key] for key in keys if isinstance(part.get(key), dict)), None)
    if inner is None and part.get("type") not in keys:
        return None
    return part if inner is None else {key: part[key] for key in ("id", "name") if part.get(key)} | inner


def _server_tools(parts: Sequence[Json]) -> list[Json]:
    """Gemini gives no ids, so a result that has none belongs to the first call that has no result yet."""
    calls: list[Json] = []
    entries: list[Json] = []
    for part in parts:
        if (body := _server_body(part, _SERVER_CALLS)) is not None:
            calls.append(body)
        elif (body := _server_body(part, _SERVER_RESULTS)) is not None:
            call_id = first(body, "tool_call_id", "id")
            index = next((at for at, call in enumerate(calls) if call.get("id") == call_id), 0)
            entries += _call_and_result(calls.pop(index) if calls else {"id": call_id, "type": body.get("type")}, body)
    return [*entries, *(entry for call in calls for entry in _call_and_result(call, {}))]


def _call_and_result(call: Json, returned: Json) -> list[Json]:
    name = str(first(call, "name", "toolType", "tool_type", "type") or "code_execution")
    arguments = first(call, "arguments", "args", "input") or _without_metadata(call) or "{}"
    result = _without_encrypted(next((returned[key] for key in _RESULT_KEYS if returned.get(key) is not None), None))
    result = (_without_metadata(returned) or None) if result is None else result
    if is_web := bool(_WEB_SEARCH.search(name)) and result is not None:
        result = [result if isinstance(result, str) else json.dumps(result, ensure_ascii=False), UNREADABLE]
    elif isinstance(result, list | dict):
        result = json.dumps(result, ensure_ascii=False)
    return served_call({"id": call.get("id"), "name": name, "arguments": arguments}, result, incomplete=is_web)


def _without_metadata(body: Json) -> Json:
    return {key: value for key, value in body.items() if key not in _TOOL_METADATA and value is not None}


def _without_encrypted(result: Any) -> Any:
    """Anthropic's search results hold each page in `encrypted_` fields, which only the model can read."""
    if isinstance(result, list):
        return list(map(_without_encrypted, result))
    if isinstance(result, dict):
        return {key: _without_encrypted(value) for key, value in result.items() if not key.startswith("encrypted_")}
    return result


def _blocks(part: Json) -> list[Json]:
    kind = part.get("type")
    if not kind and (keys := part.keys() & CONVERSE_KEYS):
        return _converse(min(keys), fields(part[min(keys)]))
    if str(kind).startswith("tool-") and "state" in part:  # the AI SDK keeps a call and its result in one part
        name = str(kind).removeprefix("tool-")
        call = {"type": "tool_use", "id": part.get("toolCallId"), "name": name, "input": part.get("input")}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": first(part, "output", "errorText")}
        return [call, result | {"is_error": "errorText" in part}] if result["content"] is not None else [call]
    return [] if kind == "step-start" else [_block(part)]


def _block(part: Json) -> Json:
    kind = part.get("type")
    if kind in ("tool_call", "function_call") or (call := fields(first(part, "function_call", "functionCall"))):
        call = part if kind in ("tool_call", "function_call") else call
        return call | {
            "type": "tool_use",
            "id": first(call, "call_id", "id"),
            "input": first(call, "arguments", "args"),
        }
    if kind == "tool_call_response" or (result := fields(first(part, "function_response", "functionResponse"))):
        result = part if kind == "tool_call_response" else result
        return {"type": "tool_result", "tool_use_id": result.get("id"), "content": first(result, "response", "result")}
    if kind == "text" and isinstance(part.get("text"), dict):  # the Assistants API's
        return part | {"text": part["text"].get("value")}
    text = next(
        (part[key] for key in ("text", "content", "refusal", "reasoning") if isinstance(part.get(key), str)), None
    )
    if kind == "reasoning" or part.get("thought") is True:
        return {"type": "thinking", "thinking": text}
    is_text = text is not None and kind in (None, "text", "input_text", "output_text", "refusal")
    return part | {"type": "text", "text": text} if is_text else part


def _converse(kind: str, body: Json) -> list[Json]:
    """A `ContentBlock` of Bedrock's Converse API."""
    if kind == "toolUse":
        block_type = "server_tool_use" if body.get("type") == "server_tool_use" else "tool_use"
        return [body | {"type": block_type, "id": body.get("toolUseId")}]
    if kind == "toolResult":
        found = [_converse_result(each) for each in objects(body.get("content"), "a tool's result")]
        is_error = body.get("status") == "error"
        return [{"type": "tool_result", "tool_use_id": body.get("toolUseId"), "content": found, "is_error": is_error}]
    if kind == "citationsContent":  # marked as cited, since citations cut the text in the middle of sentences
        texts = [each.get("text") or "" for each in objects(body.get("content"), kind)]
        return [{"type": "text", "text": "".join(texts), "citations": [{}]}]
    if kind == "reasoningContent":
        return [{"type": "thinking", "thinking": fields(body.get("reasoningText")).get("text")}]
    if kind == "guardContent":
        guarded = fields(body.get("text"))
        is_source = "grounding_source" in (guarded.get("qualifiers") or ())
        return [_search_result(guarded) if is_source else {"type": "text", "text": guarded.get("text")}]
    if kind == "searchResult":
        return [body | {"type": "search_result", "citations": None}]
    if kind == "document":
        source = {"type": "text", "data": _document_text(body)}
        return [{"type": "document", "title": body.get("name"), "context": body.get("context"), "source": source}]
    return []  # a cachePoint


def _converse_result(part: Json) -> Json:
    if part.get("json") is not None:
        return {"type": "text", "text": json.dumps(part["json"], ensure_ascii=False)}
    [block] = _blocks(part) or [{}]
    return block if "type" in block else {"type": "image", "source": None}


def _document_text(document: Json) -> str | None:
    source = fields(document.get("source"))
    if isinstance(source.get("bytes"), str) and document.get("format") in _TEXT_FORMATS:
        with suppress(ValueError, DecodingError):
            return decode(base64.b64decode(source["bytes"], validate=True))
    chunks = [each.get("text") or "" for each in objects(source.get("content"), "a document's content")]
    return source.get("text") or "\n".join(chunks)
