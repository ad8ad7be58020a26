"""Finds a model's reasoning inside its answer, where no reasoning parser took it out."""

import re
from collections.abc import Iterator, Sequence

from doubtline.streams.detect.text.segments import Span

# The opening and closing marks in the chat templates of DeepSeek, Qwen, Seed, Magistral, Kimi, Command and Gemma.
_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
}
_MARK = re.compile("|".join(re.escape(mark) for pair in _MARKS.items() for mark in pair))
# gpt-oss's Harmony format: each message has a header that names its channel, and perhaps a tool to send it to.
_HEADER = re.compile(
    r"(?:<\|start\|>assistant[^<]{0,200})?(?:<\|channel\|>|\A(?=analysis<\|))"
    r"(?P<channel>\w+)[^<]{0,200}(?:<\|constrain\|>[^<]{0,40})?(?:<\|message\|>|\Z)"
)
_END = re.compile(r"<\|(?:end|return|call)\|>")
# Harmony from a server that skips special tokens, which leaves the role and channel names joined to the text.
_JOINED_START = re.compile(r"\s*(?:assistant)?analysis(?=[A-Z])")
_JOINED_FINAL = "assistantfinal"


def reasoning_spans(text: str) -> list[Span]:
    """The parts that are not meant for the user, in order and with their marks. An unclosed part runs to the end."""
    if _HEADER.match(text, len(text) - len(text.lstrip())):
        return list(_outside_final_channel(text))
    final = text.rfind(_JOINED_FINAL)
    if final >= 0 and not _is_code(text, final):
        return [(0, final + len(_JOINED_FINAL))]
    return [(0, len(text))] if _JOINED_START.match(text) else list(_between_marks(text))


def closing_mark(text: str) -> str:
    """The mark that closes the text's unfinished reasoning, so that words added after it count as the answer."""
    spans = reasoning_spans(text)
    if not spans or reasoning_spans(f"{text} ")[-1][1] <= len(text):
        return ""
    if _HEADER.search(text):
        return "<|end|><|start|>assistant<|channel|>final<|message|>"
    opening = _MARK.match(text, spans[-1][0])
    return _MARKS[opening.group()] if opening else _JOINED_FINAL


def blanked(text: str, spans: Sequence[Span]) -> str:
    """Line breaks take the place of the spans, so that every other word keeps its position."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], "\n" * (end - start)]
        position = end
    return "".join([*pieces, text[position:]])


def without_reasoning(text: str) -> str:
    return blanked(text, reasoning_spans(text))


def _outside_final_channel(text: str) -> Iterator[Span]:
    """The spans hidden from the user, who sees the final channel and any commentary that is not sent to a tool."""
    position = 0
    for header in _HEADER.finditer(text):
        is_shown = header["channel"] == "final" or (header["channel"] == "commentary" and "to=" not in header.group())
        if is_shown and header.start() >= position:
            yield position, header.end()
            end = _END.search(text, header.end())
            position = end.start() if end else len(text)
    if position < len(text):
        yield position, len(text)


def _between_marks(text: str) -> Iterator[Span]:
    opening: re.Match[str] | None = None
    position, backticks = 0, 0
    for count, mark in enumerate(_MARK.finditer(text)):
        if opening:
            if mark.group() == _MARKS[opening.group()]:
                yield opening.start(), mark.end()
                opening, position = None, mark.end()
            continue
        before = text[position : mark.start()]
        position, backticks = mark.end(), backticks + before.count("`")
        if backticks % 2:  # inside backticks, so the answer only quotes the mark
            continue
        if mark.group() in _MARKS and not before.rpartition("\n")[2].strip():
            opening = mark
        elif mark.group() not in _MARKS and count == 0:  # the chat template put the opening mark in the prompt
            yield 0, mark.end()
    if opening:
        yield opening.start(), len(text)


def _is_code(text: str, position: int) -> bool:
    return text.count("`", 0, position) % 2 == 1
