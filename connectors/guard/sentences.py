"""Where a stream may be cut, how often it is checked, and what each check reads. It does no I/O."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from doubtline.streams.detect.text.segments import sentences

_LEAD_IN_CHARACTERS = 200  # only the end of the text is searched, so that a long stream stays cheap
# A next word, and a danda: Hindi ends its sentences with that, so its full stops may only shorten a word.
_YET_TO_COME = "a।"
_LINE = re.compile(r"[^\n]*\n?")
_LETTER = re.compile(r"[^\W\d_]")
# The end of a sentence that only introduces the next. Alone before a fallback, it would make no sense.
_LEAD_IN = re.compile(r"(?:[:：][*_]*|^#.*|^\s*(?:\d+[.)] |[-*] )?\*\*[^*.]+\*\*|^[\s|:-]*\|[\s|:-]*)\s*$")
_CELL_BORDER = re.compile(r"\|(?<!<\|)(?!>)")  # and not a part of a special token, such as <|end|>
_FENCE = re.compile(r"^ {0,3}(?:```|~~~).*\n", re.M)
_TABLE_HEAD = re.compile(r"^.*\|.*\n[ \t:-]*\|[ \t|:-]*\n", re.M)
_HEADING = re.compile(r"^(?:#.*|.*[:：][*_ ]*)\n", re.M)
# The first sentences are checked one by one. After them, each check waits for a third as much text again, so that
# the number of checks grows only with the logarithm of the length. Meanwhile the user reads the text already sent.
_ONE_BY_ONE = 4
_GROWTH = 1 / 3
_CONTEXT_CHARACTERS = 400  # of one earlier sentence


def ends(text: str, after: int) -> Iterator[int]:
    """Yields each sentence's end, including the space after it. Table rows and headings end only with their line."""
    for line in _LINE.finditer(text, text.rfind("\n", 0, after) + 1):
        whole, first = line.group(), max(after, line.start())
        if not _CELL_BORDER.search(whole) and not whole.startswith("#"):
            rest = text[first : line.end()].rstrip("\n") + _YET_TO_COME
            for (start, end), (following, _) in pairwise(sentences(rest, 0, len(rest))):
                if _LETTER.search(rest, start, end):
                    yield first + following
        before = text[text.rfind("\n", 0, max(0, line.start() - 1)) + 1 : line.start()]
        is_table_head = whole.lstrip().startswith("|") and "|" not in before
        if (
            whole.endswith("\n")
            and whole.strip()
            and not (is_table_head or _LEAD_IN.search(whole[-_LEAD_IN_CHARACTERS:]))
        ):
            yield line.end()


def next_check_at(checked: Sequence[int], start: int) -> int:
    """The length that the text should have before it is checked again.

    `checked` holds the ends of the sentences that were checked, and `start` is where the reasoning ended.
    """
    if len(checked) < _ONE_BY_ONE:
        return checked[-1] + 1 if checked else 0
    return checked[-1] + 1 + int(_GROWTH * (checked[-1] - start))


def excerpt(text: str, passed: Sequence[int]) -> str | None:
    """The new part of `text`, after the context that it needs. None if the whole text is about as short.

    `passed` holds the ends of the sentences that have passed. The excerpt keeps the first of them, which names the
    subject, and the last, with the heading, table or code block that it stands in.
    """
    if len(passed) <= _ONE_BY_ONE:
        return None
    start = passed[-2] if passed[-1] - passed[-2] <= _CONTEXT_CHARACTERS else passed[-1]
    earlier, first = text[:start], text[: passed[0]].strip()
    block = earlier[earlier.rfind("\n\n") + 1 :]
    fences, headings, table = _FENCE.findall(earlier), _HEADING.findall(earlier), _TABLE_HEAD.search(block)
    parts = [
        f"{first}\n\n" if len(first) <= _CONTEXT_CHARACTERS and not _FENCE.search(f"{first}\n") else "",
        headings[-1] if headings and not _FENCE.match(headings[-1]) else "",
        fences[-1] if len(fences) % 2 else table.group() if table else "",
    ]
    return "".join([*parts, text[start:]])
