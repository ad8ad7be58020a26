"""The question and answer to show beside a verdict, which lacks their text, and where the findings are in them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from doubtline.schemas.events import Finding, Message
from doubtline.streams import limits
from doubtline.streams.detect.text.reasoning import reasoning_spans

Span = tuple[int, int]
_QUESTION_CHARACTERS = 500
_MIN_OMITTED_CHARACTERS = 40  # omitting fewer would not make the text easier to read


class AnswerTexts(Struct, frozen=True):
    question: str
    answer: str
    calls: str  # each as name(arguments), with a line break between them
    call_starts: tuple[int, ...] = ()


class Part(NamedTuple):
    """A section of a message, with the spans to mark in it."""

    kind: Literal["answer", "reasoning", "call"]
    text: str
    marks: list[Span]


def wordings_of(messages: Sequence[Message]) -> dict[str, AnswerTexts]:
    """The question, text and calls of each answer, by its message id."""
    found, question = {}, ""
    for message in messages:
        if message.role == "user":  # in a long message the request is at one end, and the middle is pasted text
            text, half = message.content, _QUESTION_CHARACTERS // 2
            question = text if len(text) <= _QUESTION_CHARACTERS else f"{text[:half]} … {text[-half:]}"
        elif message.gets_verdict:
            found[message.message_id] = wording_of(message, question)
    return found


def wording_of(answer: Message, question: str = "") -> AnswerTexts:
    calls, starts, position = [], [], 0
    for call in answer.tool_calls:
        if position < limits.ANSWER_CHARACTERS:
            starts.append(position)
            calls.append(f"{call.name}({clipped(call.arguments, limits.ANSWER_CHARACTERS)})")
            position += len(calls[-1]) + 1
    return AnswerTexts(question, answer.content[: limits.ANSWER_CHARACTERS], "\n".join(calls), tuple(starts))


def parts_of(wording: AnswerTexts, findings: Sequence[Finding], otherwise: Iterable[Span] = ()) -> list[Part]:
    """The text, with its reasoning set apart, and then each call. With no findings, `otherwise` is marked."""
    spans = [(each.start, each.end) for each in findings if not each.call] if findings else list(otherwise)
    text, position, parts = wording.answer, 0, []
    for start, end in [*reasoning_spans(text), (len(text), len(text))]:
        parts += [_part("answer", text, position, start, spans), _part("reasoning", text, start, end, spans)]
        position = end
    starts = wording.call_starts or (0,)
    for index, (start, end) in enumerate(zip(starts, [*starts[1:], len(wording.calls) + 1], strict=True)):
        call, marks = wording.calls[start : end - 1], []
        for place in (each.call for each in findings if each.call and each.call.index == index):
            offset = len(place.name) + 1
            marks.append((offset + place.start, offset + place.end) if place.end > place.start else (0, offset - 1))
        parts.append(_part("call", call, 0, len(call), marks))
    return [each for each in parts if each.text]


def _part(kind: Literal["answer", "reasoning", "call"], text: str, start: int, end: int, spans: list[Span]) -> Part:
    section = text[start:end]
    start, end = end - len(section.lstrip()), start + len(section.rstrip())
    marks = [(max(first, start) - start, min(last, end) - start) for first, last in spans]
    return Part(kind, text[start:end], [(first, last) for first, last in marks if first < last])


def pieces(text: str, spans: Iterable[Span], around: int) -> Iterator[tuple[str, bool]]:
    """The text within `around` characters of the spans, and whether each piece of it is marked."""
    position = 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > position:
            start = max(start, position)
            yield _shortened_gap(text[position:start], around, keep_start=position > 0, keep_end=True), False
            yield text[start:end], True
            position = end
    yield _shortened_gap(text[position:], around, keep_start=True, keep_end=False), False


def _shortened_gap(text: str, around: int, keep_start: bool, keep_end: bool) -> str:
    if len(text) <= around * (keep_start + keep_end) + _MIN_OMITTED_CHARACTERS:
        return text
    head, tail = text[:around], text[-around:]
    head, tail = head.rpartition(" ")[0] or head, tail.partition(" ")[2] or tail  # some scripts have no spaces
    return f"{head * keep_start} … {tail * keep_end}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
