"""The items of OpenAI's Responses API, as entries. The field names are those of `openai.types.responses`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from doubtline.connectors.identifiers import ID_STEM_CHARACTERS
from doubtline.connectors.llm.entries import (
    REMEMBERED,
    UNREADABLE,
    Json,
    first_of,
    object_or_empty,
    objects,
    served_call,
)

_HIDDEN_HISTORY = "item_reference", "compaction"
_OTHER_ITEMS = (*_HIDDEN_HISTORY, "mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "program_output")
_ADDS_TOOLS = "additional_tools", "tool_search_output"


def is_response(value: Json) -> bool:
    is_response = value.get("object") == "response" or str(value.get("id")).startswith("resp_")
    return is_response and "output" in value


def is_item(item: Json) -> bool:
    """Whether an entry is a Responses item, other than a plain message from the user or the system."""
    if item.get("role") == "assistant" and isinstance(parts := item.get("content"), list):
        return any(isinstance(each, dict) and each.get("type") == "output_text" for each in parts)
    kind = str(item.get("type"))
    is_reasoning = kind == "reasoning" and not isinstance(item.get("content"), str)
    is_call = kind.endswith(("_call", "_call_output")) and kind != "tool_call"
    return kind in _ADDS_TOOLS or ("role" not in item and (kind in _OTHER_ITEMS or is_reasoning or is_call))


def adds_tools(item: Json) -> bool:
    return item.get("type") in _ADDS_TOOLS


def output_messages(items: Sequence[Json]) -> list[Json]:
    """One response: the tools that the server ran, and then always one assistant message."""
    results = {each.get("call_id"): each for each in items if str(each.get("type")).endswith("_call_output")}
    merged = [
        each | {"id": each["call_id"], "call_id": None, "output": _output_of(results[each["call_id"]])}
        if each.get("call_id") and each["call_id"] in results
        else each
        for each in items
        if not str(each.get("type")).endswith("_call_output")
    ]
    return messages([*merged, {"type": "message"}], [])


def messages(items: Sequence[Json], earlier: list[Json]) -> list[Json]:
    """The text and the calls of one response are one message, as in chat. Calls may join the last of `earlier`."""
    entries: list[Json] = []
    pending: Json = {}  # for the next answer
    cites_files = any(map(_cites_a_file, items))

    def answer(may_join: bool) -> Json:
        latest = (entries or earlier or [{}])[-1]
        if not may_join or latest.get("role") != "assistant":
            entries.append(latest := {"role": "assistant"})
        if "context" in pending:
            pending["context"] = [*(latest.get("context") or ()), *pending["context"]]
        latest.update(pending)
        pending.clear()
        return latest

    def before_answer(evidence: list[Json]) -> None:
        is_open = bool(entries) and entries[-1]["role"] == "assistant" and not entries[-1].get(REMEMBERED)
        entries[len(entries) - is_open : len(entries) - is_open] = evidence

    for item in items:
        kind = str(item.get("type") or "message")
        if kind == "message":
            _add_text(answer(may_join=bool(entries)), objects(item.get("content"), "content"))
        elif kind == "reasoning":
            parts = objects(item.get("content") or item.get("summary"), "reasoning")
            pending["reasoning"] = "\n".join(each.get("text") or "" for each in parts) or None
        elif kind.endswith("_call_output"):
            call_id = first_of(item, "call_id", "id")
            entries.append({"role": "tool", "tool_call_id": call_id, "content": _output_of(item)})
        elif kind == "file_search_call" and (found := _files_found(item, cites_files)) is not None:
            pending.setdefault("context", []).extend(found)
        elif kind == "mcp_approval_request" or (kind.endswith("_call") and item.get("call_id")):
            entry = answer(may_join=True)
            entry["tool_calls"] = [*(entry.get("tool_calls") or ()), _call(item, kind)]
        elif kind.endswith("_call") or kind == "program_output":
            before_answer(served_call(_call(item, kind), *_hosted_result(item, kind)))
        elif kind in _HIDDEN_HISTORY:
            before_answer([{"role": "user", "content": [UNREADABLE], "incomplete": True}])
    return entries


def text_parts(event: Json) -> Iterator[Json]:
    """Every whole text in a body or an event."""
    items = (event.get("response") or event).get("output") or [event.get("item") or {}]
    parts = [part for item in items if item.get("type") == "message" for part in item.get("content") or ()]
    return (part for part in [*parts, event.get("part") or {}] if part.get("type") in ("output_text", "refusal"))


def _add_text(entry: Json, parts: Sequence[Json]) -> None:
    text = "".join(first_of(each, "text", "refusal") or "" for each in parts)
    if text or "content" not in entry:
        entry["content"] = f"{entry['content']}\n{text}" if entry.get("content") else text
    entry.setdefault("logprobs", []).extend(token for each in parts for token in each.get("logprobs") or ())


def _call(item: Json, kind: str) -> Json:
    arguments = first_of(item, "arguments", "input", "action", "queries", "code", "operation")
    if isinstance(arguments, dict) and kind == "web_search_call":  # its sources are a result, and the rest is blank
        arguments = {key: value for key, value in arguments.items() if key != "sources" and value is not None}
    name = item.get("name") or kind.removesuffix("_call")
    return {"id": first_of(item, "call_id", "id"), "name": name, "arguments": arguments}


def _output_of(item: Json) -> Any:
    output = item.get("output")
    return [UNREADABLE] if object_or_empty(output).get("type") == "computer_screenshot" else output


def _cites_a_file(item: Json) -> bool:
    parts = item["content"] if isinstance(item.get("content"), list) else ()
    annotations = (annotation for part in parts for annotation in object_or_empty(part).get("annotations") or ())
    return any(object_or_empty(annotation).get("type") == "file_citation" for annotation in annotations)


def _files_found(item: Json, cites_files: bool) -> list[Json] | None:
    """A file search's passages. None if the server omitted them, as it does unless `include` asks for them."""
    results = objects(item.get("results"), "a file search's results")
    found = [
        {
            "id": each.get("file_id") and str(each["file_id"])[:ID_STEM_CHARACTERS],
            "text": each["text"],
            "title": each.get("filename"),
        }
        for each in results
        if isinstance(each.get("text"), str)
    ]
    found_nothing = item.get("results") == [] and item.get("status") in (None, "completed") and not cites_files
    return found if found or found_nothing else None


def _hosted_result(item: Json, kind: str) -> tuple[Any, bool]:
    """The result of a tool that the server ran, and whether the model saw more than that."""
    if error := item.get("error") or (item.get("status") == "failed" and "the call failed"):
        return f"Error: {error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)}", False
    if kind == "web_search_call":  # the model reads whole pages, and the client gets snippets at most
        pages = [*objects(item.get("results"), "results"), *(object_or_empty(item.get("action")).get("sources") or ())]
        lines = [" ".join(filter(None, map(page.get, ("title", "url", "snippet")))) for page in pages]
        return [*filter(None, lines), UNREADABLE], True
    if kind in ("file_search_call", "image_generation_call"):
        return None, True
    if isinstance(outputs := item.get("outputs"), list):  # the code interpreter's logs and images
        return [each.get("logs", UNREADABLE) for each in objects(outputs, "outputs")] or "", False
    return item.get("output", item.get("result")), False
