"""Finds text that a logger cut short or hid. A fact missing from such text does not prove an answer wrong."""

import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from doubtline.schemas.events import Message

CUT = "...[truncated]"  # our readers add this where they know of a cut that the logger did not mark
_GAP = "…"
_MARKERS = r"""(?:\.\.\.[ ]?|…[ ]?)?(?:
    \((?:litellm_)?truncated[ ](?:skipped[ ])?\d+[ ]chars[^()]{0,400}\)(?:[ ]\.\.\.)?  # LiteLLM's spend logs
  | truncated[ ]by[ ]litellm,[ ][a-z ]+\Z  # its callbacks, such as Datadog's
  | %s[\[<(][^\[\]<>()\n]{0,40}(?i:\btruncated\b)[^\[\]<>()\n]{0,60}[\]>)]\.{0,3}\s*\Z  # Langfuse's, and others
  | \A(?:__REDACTED__|redacted-by-litellm)\Z  # OpenInference's and LiteLLM's hidden text
)"""
_MARKER = re.compile(_MARKERS % "", re.VERBOSE)
# A model may end with "(list truncated)" itself, after a space. Its answer must still be checked in full.
_MARKER_IN_ANSWER = re.compile(_MARKERS % r"(?<!\s)", re.VERBOSE)
_HINT = re.compile("runcated|RUNCATED|edacted|EDACTED")  # far quicker to search for than the markers
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[\n。]")
_WORD_END = re.compile(r"""[\s"{}\[\]。，]""")
_OPENS_JSON = re.compile(r'\s*(?:\[\s*)*\{\s*"')


def with_cuts_marked(message: Message) -> Message:
    """The message without the logger's notes, and `incomplete` if it had any."""
    content = _trimmed(message.content, is_answer=message.role == "assistant")
    context = message.context and tuple(replace(each, text=_trimmed(each.text)) for each in message.context)
    calls = tuple(replace(each, arguments=_trimmed_arguments(each.arguments)) for each in message.tool_calls)
    if (content, context, calls) == (message.content, message.context, message.tool_calls):
        return message
    logprobs = message.logprobs if content == message.content else ()
    return replace(message, content=content, context=context, tool_calls=calls, logprobs=logprobs, incomplete=True)


def is_cut(text: str) -> bool:
    return bool(_HINT.search(text) and _MARKER.search(text))


def is_only_a_marker(text: str) -> bool:
    return is_cut(text) and bool(_MARKER.fullmatch(text.strip()))


def _trimmed(text: str, is_answer: bool = False) -> str:
    """Drops the word or sentence at each cut: "$29" may have become "$2", or a sentence may have lost its "not"."""
    marker, boundary = (_MARKER_IN_ANSWER, _SENTENCE_END) if is_answer else (_MARKER, _WORD_END)
    if not _HINT.search(text) or len(pieces := marker.split(text)) == 1:
        return text
    for index, piece in enumerate(pieces):
        ends = [each.end() for each in boundary.finditer(piece)]
        start = 0 if index == 0 else min(ends, default=len(piece))
        pieces[index] = piece[start : len(piece) if index == len(pieces) - 1 else max(ends, default=0)].strip()
    return f"\n{_GAP}\n".join(pieces).strip()


def _trimmed_arguments(arguments: str) -> str:
    """Half of a JSON text would be reported as malformed, and half of a value as made up."""
    return "{}" if is_cut(arguments) else arguments


def unfinished_json(text: Any) -> Any:
    """Parses the readable part of a truncated JSON object or list of objects. None for any other value."""
    if not isinstance(text, str) or not _OPENS_JSON.match(text):
        return None
    from pydantic_core import from_json  # only logs with cut text need it

    with suppress(ValueError):
        from_json(text)
        return None
    head = _MARKER.split(text, maxsplit=1)[0] if is_cut(text) else text
    # `CUT` is kept if the cut is inside a string. An escape that was cut in two cannot be read.
    for attempt in (re.sub(r"\\(u[0-9a-fA-F]{0,3})?\Z", "", head) + CUT, head):
        with suppress(ValueError):
            return from_json(attempt, allow_partial="trailing-strings")
    return None
