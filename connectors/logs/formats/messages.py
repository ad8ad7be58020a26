"""Converts a list of messages from any API or framework to the chat format."""

import json
import re
from collections.abc import Iterator
from typing import Any

from doubtline.connectors.llm import anthropic, responses
from doubtline.connectors.llm.chat import ConversationError
from doubtline.connectors.llm.prompt import entries_of
from doubtline.connectors.logs.formats import citations, parts
from doubtline.connectors.logs.formats.values import decoded, fields, first, is_role, objects, plain, role
from doubtline.connectors.logs.records import Json
from doubtline.connectors.phrases import VALUE_CHARACTERS

TEXTS = "content", "text", "message", "value", "body"
_CONTENT_KEYS = *TEXTS, "parts", "tool_calls", "function_call", "refusal", "reasoning", "reasoning_content", "audio"
_METADATA_KEYS = "name", "model", "labels", "context", "alternatives", "logprobs"
_LANGCHAIN_TYPE = re.compile("(human|ai|system|tool)(?:message(?:chunk)?)?")
_OPENS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:content|role|type)["']\s*:""")


def is_messages(value: Any) -> bool:
    items = _unbatched(decoded(value))
    return isinstance(items, list) and any(_role(fields(each)) or responses.is_item(fields(each)) for each in items)


def are_turns(value: Any) -> bool:
    """A stricter `is_messages`, for fields that usually hold text: a pasted list of staff has `role` keys too."""
    return is_messages(value) and all(is_role(_role(fields(each))) for each in _unbatched(decoded(value)))


def opens_messages(value: Any) -> bool:
    """`is_messages`, but also true for text that starts like a list of messages and may be damaged further on."""
    return is_messages(value) or (isinstance(value, str) and bool(_OPENS_MESSAGES.match(value)))


def _unbatched(items: Any) -> Any:
    """LangChain logs a prompt as a batch of one."""
    return items[0] if isinstance(items, list) and len(items) == 1 and isinstance(items[0], list) else items


def messages(value: Any, speaker: str = "user") -> list[Json]:
    """The value as chat entries. A value that is not a message or a list of messages becomes `speaker`'s text."""
    items = decoded(value)
    if items in (None, "", [], {}):
        return []
    if isinstance(items, dict) and is_messages([items]):
        items = [items]
    if not is_messages(items):
        return _message({"role": speaker, "content": _own_content(items, value)})
    listed = _with_server_tools_joined(objects(_unbatched(items), "messages"))
    return entries_of([entry for each in listed for entry in ([each] if responses.is_item(each) else _message(each))])


def _own_content(items: Any, given: Any) -> Any:
    if isinstance(items, str) or (isinstance(items, list) and all(parts.is_part(fields(each)) for each in items)):
        return items
    return given if isinstance(given, str) else json.dumps(items, ensure_ascii=False)


def _with_server_tools_joined(items: list[Json]) -> Iterator[Json]:
    """Some tracers give a server tool's call, its result and the answer a message each."""
    waiting: list[Json] = []
    for item in items:
        item_parts = item["parts"] if isinstance(item.get("parts"), list) else []
        if item_parts and all(parts.is_server_tool(fields(each)) for each in item_parts):
            waiting += item_parts
        elif waiting and item_parts and role(_role(item)) == "assistant":
            yield item | {"parts": [*waiting, *item_parts]}
            waiting = []
        else:
            yield from [{"role": "assistant", "parts": waiting}, item] if waiting else [item]
            waiting = []
    if waiting:
        yield {"role": "assistant", "parts": waiting}


def _role(entry: Json) -> Any:
    """A message's role. LangChain gives the role as the type, or as the last part of the class's path."""
    path = entry.get("id") if "lc" in entry else None
    entry = unwrapped(entry)
    names = entry.get("type"), path[-1] if isinstance(path, list) and path else None
    kind = next(filter(None, (_LANGCHAIN_TYPE.fullmatch(plain(each)) for each in names)), None)
    return first(entry, "role", "Role", "ROLE") or (kind and kind[1])


def unwrapped(entry: Json) -> Json:
    """LangChain's `messages_to_dict` and `dumpd` keep a message's fields one level down."""
    inner = entry.get("kwargs" if "lc" in entry else "data")
    return entry | inner if isinstance(inner, dict) and "content" in inner and "content" not in entry else entry


def stray_text(entry: Json) -> str | None:
    """The key that seems to hold an answer's text, if the answer has none of the usual keys."""
    if role(_role(entry)) != "assistant" or any(key.lower() in _CONTENT_KEYS for key in entry):
        return None
    others = (key for key in entry if key not in _METADATA_KEYS)
    return next((key for key in others if re.search(r"[^\W\d] \w", str(entry[key]))), None)


def _message(given: Json) -> list[Json]:
    speaker, entry = role(_role(given)), unwrapped(given)
    if key := stray_text(entry):
        raise ConversationError(
            f'an assistant message has no "content"; if {key[:VALUE_CHARACTERS]!r} is its text, rename that key'
        )
    if speaker == "tool" and fields(entry.get("content")).get("type") == "function":
        return []  # Langfuse's LangChain handler lists the tools' definitions among the messages
    entry = {key.lower(): value for key, value in entry.items() if value is not None} | {"role": speaker}
    entry.setdefault("content", first(entry, *TEXTS))
    extras = fields(entry.get("additional_kwargs"))  # where LangChain keeps what a provider added
    entry = {key: extras[key] for key in ("reasoning_content", "function_call") if extras.get(key)} | entry
    if listed := entry.get("tool_calls") or extras.get("tool_calls"):
        entry["tool_calls"] = [{"arguments": each.get("args")} | each for each in objects(listed, "tool_calls")]
    content = entry.pop("parts", None) or entry.get("content")
    if isinstance(content, list) and content and all(isinstance(each, dict) for each in content):
        served, blocks = parts.as_blocks(content)
        if speaker != "tool" or any(each.get("type") in ("tool_result", "text") for each in blocks):
            entries = anthropic.messages(entry | {"content": blocks})
            return [*served, *entries[:-1], citations.with_quotes(entries[-1], citations.in_parts(content))]
    elif isinstance(content, list) and (content or speaker != "tool"):
        entry["content"] = content or ""
    return [entry]
