"""Builds entries: messages in OpenAI's chat format, to which each API is converted for `chat.py` to validate."""

from collections.abc import Iterable, Iterator
from typing import Any

from doubtline.connectors.llm.chat import role_of, wrong

Json = dict[str, Any]
REMEMBERED = "doubtline.remembered"  # set on a message that is history, and gets no verdict
UNREADABLE = {"type": "file"}  # a part that counts as an attachment, and so shows in `unchecked`


def content(text: str, attachments: int) -> Any:
    if not attachments:
        return text
    unreadable = [UNREADABLE] * attachments
    return [text, *unreadable] if text else unreadable


def served_call(call: Json, result: Any, incomplete: bool = False) -> list[Json]:
    """A tool that the provider ran in the middle of one answer. It is evidence, and gets no verdict of its own.

    A `result` of None means that the client did not get the result. It does not mean that the tool found nothing.
    """
    reply = {"role": "tool", "tool_call_id": call.get("id"), "content": [UNREADABLE] if result is None else result}
    return [
        {"role": "assistant", "tool_calls": [call], REMEMBERED: True},
        reply | {"incomplete": True} if incomplete or result is None else reply,
    ]


def with_context(entries: Iterable[Any]) -> Iterator[Any]:
    """Passages that came with a question, or with a tool's result, are context for the next answer."""
    waiting = None
    for entry in entries:
        if isinstance(entry, dict) and role_of(entry) != "assistant":
            waiting = joined_context(entry.get("context"), waiting, own_first=False)
        elif isinstance(entry, dict) and waiting is not None and entry.get("content"):
            entry, waiting = entry | {"context": joined_context(entry.get("context"), waiting)}, None
        yield entry


def joined_context(own: Any, other: Any, own_first: bool = True) -> Any:
    """Merges two lists of passages without repeats. If either is not a list, `own` wins unless it is None."""
    if not (isinstance(own, list) and isinstance(other, list)):
        return other if own is None else own
    first, second = (own, other) if own_first else (other, own)
    seen = set(map(repr, first))
    return [*first, *(each for each in second if repr(each) not in seen)]


def objects(value: Any, place: str) -> list[Json]:
    if value in (None, ""):
        return []
    if not isinstance(value, list):
        raise wrong(place, value, "a list")
    for index, each in enumerate(value):
        if not isinstance(each, dict):
            raise wrong(f"{place}[{index}]", each, "an object")
    return value


def object_or_empty(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def first_of(holder: Json, *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) not in (None, "")), None)
