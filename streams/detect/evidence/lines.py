"""Splits a prompt into lines, and finds each line's marker, label, heading or horizontal rule."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from doubtline.streams.detect.evidence import instructions
from doubtline.streams.detect.text.segments import trim

_NAME = r"[^\W\d_]{1,20}(?:[ _][^\W\d_]{1,20}){0,2}"
# "[2]", "[doc-7]", "Passage 2:", "### Source [2] (faq.md)", "--- chunk 2 of 5 ---", "faq.pdf#page=2:", "2."
_MARKER = re.compile(
    rf"""(?P<lead>[-=#*>\s]{{0,12}})(?:
        (?:(?P<word>{_NAME})\ ?:?\ ?)?(?:\[\[?\^?|【|<<)(?:(?P<inner>{_NAME})(?:\ |:\ ?|=|\ \#))?
            (?P<bracketed>[^\s\[\]【】<>]{{1,60}}?)(?:[,|:\ ][^\]\n]{{1,120}})?(?:\]\]?|】|>>)(?!\()
      | (?P<kind>{_NAME})\ ?(?:\#|No\.\ ?)?(?P<counted>\d{{1,3}})(?:\ of\ \d+|/\d+)?
            (?=\ ?[:：)(|—–]|\.\s|\ -|[\s=*#-]*$)(?:\ ?\([^()\n]{{1,160}}\))?
      | (?P<file>[\w/:.-]{{1,200}}\.[a-z]{{2,4}}(?:[#?]\S{{1,40}}?)?)(?:\ \([^()\n]{{1,60}}\))?(?=:\s|[\s=*#-]*$)
      | \(?(?P<listed>\d{{1,3}})[.)](?=\s)
    )[*:：.)|—–=\#\ -]{{0,24}}?(?=[^*:：.)|—–=\#\ -]|\*\*\w|$)""",
    re.X | re.M,
)
_LABEL = re.compile(rf"[-#*\s]{{0,8}}(?P<name>{_NAME})\*{{0,2}} ?[:：](?!//)\*{{0,2}}[ \t]*")
_RULE = re.compile(r"[-=*_#~+<>`\"'─━═\s]{3,}|```\w+")
_HEADING = re.compile(
    r"(?:[-=*_#~<─━═]{2,}|[#\[【])\s*(?P<name>[^\n]{1,80}?)\s*(?:[-=*_#~>─━═]{2,}|[\]】])?:?"
    r"|(?P<capitals>[A-Z][A-Z _]{3,40})"
)
# A prompt on one line still has its labels and markers, after the end of a sentence.
_BREAK = re.compile(r"\r?\n|(?<=[.?!。\"]) +(?=(?:Context|Question|Query|Answer)[:：])")
_INLINE_MARKER = re.compile(r"(?<=[.?!:。]) +(?=\[(\d{1,2})\] [^\[a-z])")
_LONE_TAG = re.compile(r"</?[a-z][\w-]*>")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d")  # A date or a time that opens a line is not a passage's id.
_ADDRESS = re.compile(r"\S*[/._-]\S*\w|[\d.]+")  # a path, a link, an id or a score
LONGEST_REQUEST = 40  # words; a longer line is taken for a passage, and not for the question
_FIELD_CHARACTERS = 40  # A shorter labelled line is a title or an author, and not the passage.
_SPARE_LINE_BREAKS = 3  # With this many more line breaks than inline markers, the text is not cut at the markers.


@dataclass(frozen=True, slots=True)
class Line:
    start: int
    body: int  # the position after its marker or label
    end: int
    is_after_blank: bool
    name: str = ""  # its label, its heading, or the word in its marker
    shape: str = ""  # the marker's format, which is the same throughout a series
    id: str | None = None
    is_rule: bool = False

    @property
    def is_bare(self) -> bool:
        return self.body >= self.end

    @property
    def is_marked(self) -> bool:
        """Whether the line's marker shows a passage. A plain "2." or "Day 2" does not, since it may number anything."""
        return "[" in self.shape or (bool(self.shape) and instructions.labels_sources(self.name))


def own_marker(text: str) -> tuple[str | None, int]:
    """The number that a passage opens with, as in "passage 2:", and the position after that marker."""
    line = read_line(text, *trim(text, 0, len(text.partition("\n")[0])), False)
    return (line.id, line.body) if line.is_marked and line.id and line.id.isdigit() else (None, 0)


def read_lines(text: str, start: int, end: int) -> Iterator[Line]:
    cuts = [each.span() for each in _BREAK.finditer(text, start, end)]
    inline = list(_INLINE_MARKER.finditer(text, start, end))
    numbers = [int(each[1]) for each in inline]
    if len(cuts) < len(inline) + _SPARE_LINE_BREAKS and numbers[:1] in ([1], [2]) and numbers == sorted(set(numbers)):
        cuts = sorted(cuts + [each.span() for each in inline])
    is_after_blank = False
    for cut, following in [*cuts, (end, end)]:
        first, last = trim(text, start, cut)
        if first < last and not _LONE_TAG.fullmatch(text, first, last):
            line = read_line(text, first, last, is_after_blank)
            inner = read_line(text, line.body, last, False) if line.name and not line.shape else line
            # As in "Context: [1] ...", where the label belongs to the whole series.
            yield from (replace(line, end=line.body), inner) if inner.is_marked and inner is not line else (line,)
        is_after_blank, start = first >= last, following


def read_line(text: str, start: int, end: int, is_after_blank: bool) -> Line:
    if _RULE.fullmatch(text, start, end):
        return Line(start, end, end, is_after_blank, is_rule=True)
    if marker := _MARKER.match(text, start, end):
        name = marker["word"] or marker["inner"] or marker["kind"] or ""
        marker_id = marker["bracketed"] or marker["counted"] or marker["listed"] or marker["file"]
        is_whole_line = marker.end() == end and not marker["lead"].strip()
        if name.lower().startswith("end"):
            return Line(start, end, end, is_after_blank, is_rule=True)
        if (
            re.search(r"[\d./_-]", marker_id)
            and not _MOMENT.match(marker_id)
            and not (marker["file"] and is_whole_line)
        ):
            is_plain = marker["counted"] or marker["listed"]
            shape = f"{marker['lead'].strip()}{name.lower()}{'#' if is_plain else '['}"
            return Line(start, marker.end(), end, is_after_blank, name, shape, marker_id)
    if label := _LABEL.match(text, start, end):
        return Line(start, label.end(), end, is_after_blank, label["name"])
    if (heading := _HEADING.fullmatch(text, start, end)) and not text.endswith(".", start, end):
        return Line(start, end, end, is_after_blank, heading["name"] or heading["capitals"])
    return Line(start, start, end, is_after_blank)


def is_field(text: str, line: Line) -> bool:
    """Whether the line is metadata of a passage, such as "Source: faq.md"."""
    return not line.is_bare and bool(_ADDRESS.fullmatch(text, line.body, line.end))


def is_short(text: str, line: Line) -> bool:
    return line.end - line.body < _FIELD_CHARACTERS or is_field(text, line)
