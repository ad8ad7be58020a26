"""Shortens a transcript to fit in a record, oldest messages first, so that its answer still gets a verdict."""

from msgspec.structs import replace

from doubtline.schemas import codec
from doubtline.schemas.events import Message, Transcript

_KEPT_BYTES = 500  # the start of each text is kept, since it shows what the text was
_MESSAGE_SHARE = 0.75  # of the limit; a larger message is cut first, so that it does not push out all the earlier ones


def shorten(transcript: Transcript, limit: int) -> Transcript:
    """Each message that loses something is marked `incomplete`. Digests stay, so a resent history is still known.

    The result can still be too large, if it holds more answers to judge than fit even without their text.
    """
    messages = list(transcript.messages)
    sizes = list(map(_size, messages))
    room = limit - len(codec.encode(replace(transcript, messages=()))) - 16

    def cut(index: int, excess: int, cuts_answers: bool = False) -> int:
        """Shortens one text, and returns the bytes that it freed."""
        if excess <= 0:
            return 0
        messages[index], before = _cut(messages[index], excess, cuts_answers), sizes[index]
        sizes[index] = _size(messages[index])
        return before - sizes[index]

    excess = sum(sizes) - room
    for index in range(len(messages)):
        excess -= cut(index, min(excess, sizes[index] - int(_MESSAGE_SHARE * room)))
    for index in range(len(messages)):
        excess -= cut(index, excess)
    for index in (index for index, size in enumerate(sizes) if size > _MESSAGE_SHARE * room):
        excess -= cut(index, excess, cuts_answers=True)
    dropped = set()
    for index, message in enumerate(messages[:-1]):
        if excess > 0 and not message.gets_verdict and message.role != "system":
            dropped.add(index)
            excess -= sizes[index]
            messages[index + 1] = replace(messages[index + 1], incomplete=True)
    for index in range(len(messages)):
        excess -= 0 if index in dropped else cut(index, excess, cuts_answers=True)
    return replace(transcript, messages=tuple(each for index, each in enumerate(messages) if index not in dropped))


def _size(message: Message) -> int:
    return len(codec.encode(Transcript("", (message,)))) - len(codec.encode(Transcript("", ())))


def _cut(message: Message, excess: int, cuts_answers: bool) -> Message:
    """Removes about `excess` bytes, starting with the parts that the checks need least."""
    result, before = message, _size(message)
    if result.logprobs or result.alternatives:
        result = replace(result, logprobs=(), alternatives=())
        excess -= before - _size(result)

    def head(text: str) -> str:
        nonlocal excess
        data = text.encode()
        if excess <= 0 or len(data) <= _KEPT_BYTES:
            return text
        kept = data[: max(_KEPT_BYTES, len(data) - excess)]
        excess -= len(data) - len(kept)
        return kept.decode(errors="ignore")

    result = replace(result, reasoning=result.reasoning and head(result.reasoning))
    if result.context:  # the last passage is the one that retrieval ranked lowest
        passages = [replace(each, text=head(each.text)) for each in reversed(result.context)][::-1]
        while excess > 0 and len(passages) > 1:
            excess -= len(passages.pop().text.encode()) + 2
        result = replace(result, context=tuple(passages))
    if cuts_answers or not message.gets_verdict:
        calls = tuple(replace(each, arguments=head(each.arguments)) for each in result.tool_calls)
        result = replace(result, tool_calls=calls, content=head(result.content))
    return result if result == message else replace(result, incomplete=True)
