"""Splits text and Markdown into chunks. Each is a continuous part of its file, with the headings above it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from doubtline.streams.detect.text.segments import Span, plain, sentences

SIZE = 700  # characters, which stay well inside the embedding model's window
_FENCE_OR_HEADING = re.compile(
    r"^ {0,3}(?P<fence>```+|~~~+)[^`\n]*$|^ {0,3}(?P<level>#{1,6})[ \t]+(?P<title>.+)$"
    r"|(?:\A|(?<=\n\n)|(?<=```\n))(?P<underlined>[^\n|#>*-][^\n]{0,200})(?<![.!])\n(?P<line>={3,}|-{3,})[ \t]*$",
    re.M,
)
_FRONT_MATTER = re.compile(r"--- *\n(?:[\w-]+:.*\n(?:[ \t-].*\n)*?)+--- *\n")
_PARAGRAPH = re.compile(r"\S.*(?:\n[ \t]*\S.*)*")
_TABLE_HEAD = re.compile(r"^[^\n|]*\|.*\n[ \t|:]*-[ \t|:-]*\n", re.M)
_HEADING_CHARACTERS = 200


class DocumentPiece(NamedTuple):
    heading: str
    text: str


def pieces(text: str, is_markdown: bool = True) -> Iterator[DocumentPiece]:
    for heading, start, end in _sections(text) if is_markdown else [("", 0, len(text))]:
        head, first, last = "", -1, -1
        for own_head, (left, right) in _units(text, start, end):
            if first >= 0 and (
                right - first > SIZE or (own_head not in ("", head) and text.find(own_head, first, left) < 0)
            ):
                yield DocumentPiece(heading, head + text[first:last])
                first = -1
            if first < 0:
                head, first = own_head, left
            last = right
        if first >= 0:
            yield DocumentPiece(heading, head + text[first:last])


def _sections(text: str) -> Iterator[tuple[str, int, int]]:
    headings: dict[int, str] = {}
    front_matter = _FRONT_MATTER.match(text)
    start, fence, title = front_matter.end() if front_matter else 0, "", (0, 0)

    def section(end: int, next_level: int) -> tuple[str, int, int]:
        """A heading with no text under it becomes the text, since it may be all that the file says on its subject."""
        if headings and next_level <= max(headings) and not text[start:end].strip():
            return " > ".join(list(headings.values())[:-1]), *title
        return " > ".join(headings.values()), start, end

    for mark in _FENCE_OR_HEADING.finditer(text, start):
        if mark["fence"]:
            fence = mark["fence"] if not fence else "" if mark["fence"].startswith(fence) else fence
        elif not fence:
            level = len(mark["level"] or "") or 1 + mark["line"].startswith("-")
            yield section(mark.start(), level)
            title = mark.span("title" if mark["title"] else "underlined")
            name = re.sub(r" #+$", "", plain(text[slice(*title)][:_HEADING_CHARACTERS]))
            headings = {depth: each for depth, each in headings.items() if depth < level} | {level: name}
            start = mark.end()
    yield section(len(text), 0)


def _units(text: str, start: int, end: int) -> Iterator[tuple[str, Span]]:
    """Splits into paragraphs; long ones into lines, then sentences. A table's later rows come with its header."""
    for paragraph in _PARAGRAPH.finditer(text, start, end):
        if len(paragraph.group()) <= SIZE:
            yield "", paragraph.span()
            continue
        table = _TABLE_HEAD.search(text, *paragraph.span())
        table = table if table and len(table.group()) < SIZE else None
        breaks = [
            paragraph.start() + each.end()
            for each in re.finditer(r"\n(?![ \t]*[a-z])|(?<=\|)\n", paragraph.group())  # not in a wrapped sentence
            if not (table and table.start() < paragraph.start() + each.end() <= table.end())
        ]
        for left, right in pairwise([paragraph.start(), *breaks, paragraph.end() + 1]):
            head = table.group() if table and left > table.end() else ""
            is_short = right - left <= 2 * SIZE if table else right - left <= SIZE
            yield from (
                (head, span) for span in ([(left, right - 1)] if is_short else sentences(text, left, right - 1))
            )
