"""Reads one conversation in OpenAI's chat format into messages."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from doubtline.connectors.identifiers import DIGEST_BYTES
from doubtline.connectors.llm.metadata import offered_tools, trace_ids
from doubtline.connectors.phrases import VALUE_CHARACTERS
from doubtline.schemas.events import Candidate, Document, Message, Role, Token, ToolCall
from doubtline.streams import limits

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TIME_KEYS = "time", "timestamp", "created", "created_at"
_AZURE_CONTEXT = {"citations", "intent", "all_retrieved_documents"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_TYPE_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}
_JSON_SPACE = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|\s+')
_MAX_ABS_LOGPROB = 1e30
_MAX_EPOCH_SECONDS = 1e11  # the year 5138; a larger time is in milliseconds or a finer unit
_TOO_DEEP = f"nested deeper than the limit of {limits.NESTING} levels"


class ConversationError(ValueError):
    pass


def read_json(text: str, first_line: int = 1) -> Any:
    try:
        value = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        line = f"line {first_line + error.lineno - 1}, " if error.lineno > 1 else ""
        raise ConversationError(f"not JSON: {error.msg.removesuffix(' at')} at {line}column {error.colno}") from None
    except ValueError:
        raise ConversationError("a number has too many digits") from None
    except RecursionError:
        raise ConversationError(_TOO_DEEP) from None
    if text.count("[") + text.count("{") > limits.NESTING and _is_too_deep(value):
        raise ConversationError(_TOO_DEEP)
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.NESTING):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        level = [child for child in children if isinstance(child, (dict, list))]
    return bool(level)


def plain(value: Any) -> Any:
    """Converts the official clients' objects to JSON values, also inside a message's content and tool calls."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, dict):
        return value | {key: plain(value[key]) for key in ("content", "tool_calls") if isinstance(value.get(key), list)}
    return list(map(plain, value)) if isinstance(value, list) else value


def read_conversation(row: Any, default_id: str) -> list[Message]:
    if not isinstance(row, dict):
        raise wrong("the record", row, 'an object with "messages"')
    if "messages" not in row:
        raise ConversationError('not a conversation: there is no "messages" key')
    if not _list(row["messages"], "messages"):
        raise ConversationError("messages is empty")
    conversation_id = read_name(row.get("id"), "id") or default_id
    return read_messages(row, conversation_id)


def read_messages(row: Mapping[str, Any], conversation_id: str, after: Message | None = None) -> list[Message]:
    """The row's messages, which open the conversation or else follow `after`."""
    messages = []
    tools, ids = offered_tools(row), trace_ids(row)
    row_response_id = ids.pop("response_id", None)
    for index, entry in enumerate(row["messages"]):
        fields = _fields(entry, row, f"messages[{index}]")
        if fields["role"] == "assistant":
            is_last = index == len(row["messages"]) - 1
            fields |= ids | {"response_id": row_response_id if is_last else None} | trace_ids(entry)
            fields["offered_tools"] = offered_tools(entry) if "tools" in entry or "functions" in entry else tools
        chain = link(after.chain if after else conversation_id, fields["role"], fields["content"], fields["tool_calls"])
        turn = after.turn + 1 if after else 0
        fields["parent"] = after.chain if after else None
        after = Message(conversation_id=conversation_id, message_id=chain, chain=chain, turn=turn, **fields)
        messages.append(after)
    return messages


def link(chain: str, role: Role, content: str, calls: Sequence[ToolCall]) -> str:
    """A digest of a message and all before it, so a resent history keeps its digests and an edit gets new ones.

    Clients may trim an answer or reformat JSON arguments when they resend them, so such whitespace is ignored.
    """
    called = [(call.name, _JSON_SPACE.sub(r"\1", call.arguments)) for call in calls]
    return hashlib.sha256(json.dumps([chain, role, content.strip(), called]).encode()).digest()[:DIGEST_BYTES].hex()


def role_of(entry: Mapping[str, Any]) -> Role | None:
    return _ROLES.get(str(entry.get("role")).strip().lower())


def _fields(entry: Any, row: Mapping[str, Any], place: str) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise wrong(place, entry, "an object")
    role = role_of(entry)
    if role is None:
        found = f"is {str(entry['role'])[:VALUE_CHARACTERS]!r}" if entry.get("role") is not None else "is missing"
        raise ConversationError(f"{place}.role {found}; expected system, user, assistant or tool")
    content, attachments = _content(entry.get("content"), f"{place}.content")
    calls = _list(entry.get("tool_calls"), f"{place}.tool_calls") or list(filter(None, [entry.get("function_call")]))
    fields = {
        "role": role,
        "content": content or _content(entry.get("refusal"), f"{place}.refusal")[0],
        "attachments": attachments,
        "tool_calls": tuple(_call(call, f"{place}.tool_calls[{index}]") for index, call in enumerate(calls)),
        "tool_call_id": read_name(entry.get("tool_call_id"), f"{place}.tool_call_id"),
        "time": _time(entry, place) or _time(row, "the record"),
        "model": read_name(entry.get("model") or row.get("model"), "model"),
        "labels": read_labels(row.get("labels")) | read_labels(entry.get("labels")),
        "incomplete": entry.get("incomplete") is True or row.get("incomplete") is True,
    }
    if role == "assistant":
        alternatives = _list(entry.get("alternatives"), f"{place}.alternatives")
        thoughts = (entry.get(key) for key in ("reasoning", "reasoning_content"))
        fields |= {
            "reasoning": next((_clean(each) for each in thoughts if each and isinstance(each, str)), None),
            "context": read_context(entry.get("context"), f"{place}.context"),
            "alternatives": tuple(
                _alternative(each, f"{place}.alternatives[{i}]") for i, each in enumerate(alternatives)
            ),
            "logprobs": read_logprobs(entry.get("logprobs"), f"{place}.logprobs"),
        }
    return fields


def wrong(place: str, value: Any, expected: str) -> ConversationError:
    return ConversationError(f"{place} is {_TYPE_NAMES.get(type(value), 'a number')}; expected {expected}")


def _clean(text: str) -> str:
    """Replaces lone surrogates, which JSON allows and UTF-8 does not. The length is kept, so spans stay valid."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _as_text(value: Any) -> str:
    return _clean(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _list(value: Any, place: str) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise wrong(place, value, "a list")
    return value or []


def read_name(value: Any, place: str) -> str | None:
    if isinstance(value, list | dict):
        raise wrong(place, value, "text or a number")
    if len(str(value)) > limits.NAME_CHARACTERS:
        raise ConversationError(f"{place} is longer than {limits.NAME_CHARACTERS} characters")
    return None if value is None else _as_text(value)


def _content(value: Any, place: str) -> tuple[str, int]:
    """The text, with parts joined by line breaks, and how many parts are not text."""
    if value is None:
        return "", 0
    if isinstance(value, dict) and isinstance(value.get("text"), str) and "type" in value:
        value = [value]
    is_parts = isinstance(value, list) and value and all(isinstance(part, str) or _is_part(part) for part in value)
    if not is_parts:  # tools often return raw data
        return _as_text(value), 0
    texts = [part if isinstance(part, str) else part.get("text", part.get("refusal")) for part in value]
    if others := [text for text in texts if not isinstance(text, str | None)]:
        raise wrong(f"the text of a part of {place}", others[0], "text")
    return _clean("\n".join(text for text in texts if text is not None)), texts.count(None)


def _is_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    kind = str(part.get("type"))
    return kind in part or set(part) == {"text"} or bool(re.search("text|image|audio|file|tool_|thinking", kind))


def _call(call: Any, place: str) -> ToolCall:
    function = call.get("function") or call.get("custom") or call if isinstance(call, dict) else call
    if not isinstance(function, dict):
        raise wrong(place, function, "an object")
    arguments = _as_text(function.get("arguments", function.get("input")) or "")
    return ToolCall(
        read_name(call.get("id"), f"{place}.id") or "",
        read_name(function.get("name"), f"{place}.name") or "",
        arguments,
    )


def read_context(value: Any, place: str) -> tuple[Document, ...] | None:
    if isinstance(value, dict) and value and value.keys() <= _AZURE_CONTEXT:
        value = _azure_passages(value)
    if value is None:
        return None
    if not isinstance(value, list | str | dict):
        raise wrong(place, value, "a list of passages")
    documents = []
    for index, entry in enumerate(value if isinstance(value, list) else [value]):
        if isinstance(entry, dict) and isinstance(entry.get("text", 0), str | None):
            # A passage's title or address is evidence too: an answer may cite it.
            extras = [each for key, each in entry.items() if key not in ("id", "text") and isinstance(each, str)]
            text = "\n".join([entry["text"], *extras]) if (entry["text"] or "").strip() else ""
            documents.append(Document(_clean(text), read_name(entry.get("id"), f"{place}[{index}].id")))
        else:
            documents.append(Document("" if entry in (None, {}, []) else _as_text(entry)))
    return tuple(documents)


def _azure_passages(context: Mapping[str, Any]) -> list[Any] | None:
    """Azure OpenAI On Your Data lists the passages that the model was given. The answer cites them as [doc1]."""
    citations = context.get("citations")
    if not isinstance(citations, list) or (not citations and context.get("intent") == "[]"):  # it did not search
        return None
    return [
        {"id": f"doc{number}", "text": each["content"]} | {key: each.get(key) for key in ("title", "url", "filepath")}
        if isinstance(each, dict) and "content" in each
        else each
        for number, each in enumerate(citations, 1)
    ]


def _alternative(value: Any, place: str) -> str:
    return _content(value["content"] if isinstance(value, dict) and "content" in value else value, place)[0]


def _logprob(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < _MAX_ABS_LOGPROB else None  # NaN compares false


def read_logprobs(value: Any, place: str) -> tuple[Token, ...]:
    if isinstance(value, dict) and "token_logprobs" in value:  # the completions API's parallel lists
        tops = itertools.chain(_list(value.get("top_logprobs"), place), itertools.repeat(None))
        rows = zip(_list(value.get("tokens"), place), _list(value["token_logprobs"], place), tops, strict=False)
        # All tokens that are partial characters share the key "", so top logprobs with that key are ambiguous.
        return tuple(
            _token(text, logprob, top.items() if isinstance(top, dict) and "" not in top else ())
            for text, logprob, top in rows
        )
    entries = value.get("content") if isinstance(value, dict) else value or None
    tokens = []
    for index, entry in enumerate(_list(entries, place)):
        if not isinstance(entry, dict):
            raise wrong(f"{place}[{index}]", entry, 'an object with "token" and "logprob"')
        top = _list(entry.get("top_logprobs"), f"{place}[{index}].top_logprobs")
        pairs = [(each.get("token"), each.get("logprob")) for each in top if isinstance(each, dict)]
        tokens.append(_token(entry.get("token"), entry.get("logprob"), pairs))
    return tuple(tokens)


def _token(text: Any, logprob: Any, top: Iterable[tuple[Any, Any]]) -> Token:
    candidates = [
        Candidate(_as_text(each or ""), number) for each, given in top if (number := _logprob(given)) is not None
    ]
    return Token(_as_text(text or ""), _logprob(logprob), tuple(candidates))


def read_labels(value: Any) -> dict[str, str]:
    """Other tools use the key `labels` for other things, so anything but an object is ignored like an unknown key."""
    labels = {_clean(key): _as_text(each) for key, each in value.items()} if isinstance(value, dict) else {}
    if sum(len(key) + len(each) for key, each in labels.items()) > limits.LABEL_CHARACTERS:
        raise ConversationError(f"labels are longer than {limits.LABEL_CHARACTERS:,} characters")
    return labels


def time_key(entry: Mapping[str, Any]) -> str | None:
    return next((key for key in _TIME_KEYS if entry.get(key) not in (None, "")), None)


def _time(entry: Mapping[str, Any], place: str) -> float | None:
    key = time_key(entry)
    return read_time(entry[key], f"{key} of {place}") if key else None


def read_time(value: Any, place: str) -> float | None:
    if value in (None, ""):
        return None
    try:
        if isinstance(value, str) and not re.fullmatch(r"[\d.]+", value):
            moment = datetime.fromisoformat(value.strip())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        seconds = float(value)
        if not math.isfinite(seconds):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        raise ConversationError(
            f"{place} is {str(value)[:VALUE_CHARACTERS]!r}; expected ISO 8601 or seconds since 1970"
        ) from None
    while seconds > _MAX_EPOCH_SECONDS:
        seconds /= 1000
    return seconds
