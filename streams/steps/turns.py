"""Converts messages to the turns that are remembered, and trims turns to fit a size in bytes."""

from collections.abc import Sequence

from msgspec.structs import replace

from doubtline.schemas.events import Message
from doubtline.schemas.state import Fiction, Turn
from doubtline.streams import limits
from doubtline.streams.detect.evidence.prompts import frame_sentences
from doubtline.streams.detect.text.acts import fiction_after

_REQUEST_CHARACTERS = 600  # A request for fiction takes a few sentences at most.
_CLAIM_CHARACTERS = 20  # A claim takes at least about this much text.
_TURN_OVERHEAD = 128  # bytes of digests and numbers in a turn
_PART_OVERHEAD = 64  # the same, in each document, call or found passage
_CLAIM_BYTES = 14  # counted even in an unjudged answer, so that --last-only evicts the same turns


def turn_of(message: Message, fiction: Fiction) -> Turn:
    """The turn has no size yet. `fiction` tells whether the conversation was fiction before this message."""
    return Turn(
        message.turn,
        message.message_id,
        message.chain,
        message.role,
        message.content,
        tool_calls=message.tool_calls,
        tool_call_id=message.tool_call_id,
        context=message.context or (),
        attachments=message.attachments,
        fiction=fiction_after(_request_in(message.content), fiction) if message.role == "user" else fiction,
        incomplete=message.incomplete,
        parent=message.parent,
        time=message.time,
    )


def _request_in(text: str) -> str:
    """A user's own words. In a long message they are at one end, and the middle is pasted text."""
    if _REQUEST_CHARACTERS < len(text) <= limits.READ_BYTES:
        text = " ".join(frame_sentences(text)) or text
    half = _REQUEST_CHARACTERS // 2
    return text if len(text) <= _REQUEST_CHARACTERS else f"{text[:half]} {text[-half:]}"


def sized(turn: Turn) -> Turn:
    texts = [turn.text, turn.message_id, turn.tool_call_id or ""]
    texts += [text for call in turn.tool_calls for text in (call.id, call.name, call.arguments)]
    texts += [text for document in turn.context for text in (document.text, document.id or "")]
    texts += [text for passage in turn.passages for text in (passage.source, passage.id or "")]
    parts = len(turn.tool_calls) + len(turn.context) + len(turn.passages)
    claims = min(len(turn.text) // _CLAIM_CHARACTERS, limits.CLAIMS) if turn.role == "assistant" else 0
    return replace(
        turn,
        size=sum(len(text.encode()) for text in texts)
        + _TURN_OVERHEAD
        + _PART_OVERHEAD * parts
        + _CLAIM_BYTES * claims,
    )


def cut_to(turn: Turn, most: int) -> Turn:
    """Shortens a turn to about `most` bytes. Its text gets room first, then its calls, then its context."""
    if turn.size <= most:
        return turn
    room = most

    def take(text: str, name: str = "") -> str:
        nonlocal room
        kept = text.encode()[: max(0, room)]
        room -= len(kept) + len(name.encode()) + _PART_OVERHEAD
        return kept.decode(errors="ignore")

    text = take(turn.text)
    calls = [replace(call, arguments=take(call.arguments, call.id + call.name)) for call in turn.tool_calls if room > 0]
    context = [replace(chunk, text=take(chunk.text, chunk.id or "")) for chunk in turn.context if room > 0]
    return sized(replace(turn, text=text, tool_calls=tuple(calls), context=tuple(context), shortened=True))


def fitted(turns: Sequence[Turn], most: int) -> tuple[Turn, ...]:
    """Fits turns into `most` bytes. Drops old passages first, then the oldest turns, and the system prompt last."""
    kept = list(turns)
    excess = sum(turn.size for turn in kept) - most
    for index, turn in enumerate(kept[:-1] if excess > 0 else ()):
        if excess > 0 and turn.context:
            kept[index] = sized(replace(turn, context=(), shortened=True))
            excess -= turn.size - kept[index].size
    first = last = int(len(kept) > 2 and kept[0].role == "system")
    while last < len(kept) - 1 and (excess > 0 or len(kept) - (last - first) > limits.TURNS):
        excess -= kept[last].size
        last += 1
    del kept[first:last]
    return tuple(kept[-1:] if excess > 0 else kept)
