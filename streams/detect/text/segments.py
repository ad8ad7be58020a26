"""Cuts Markdown or plain text into sentences, list items and table cells, with their positions.

markdown-it-py is not used, since it gives no offsets inside a line. Findings need those to mark the wrong words.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from doubtline.streams.detect.text.language import ENGLISH, apparent_language

Span = tuple[int, int]
LONGEST = 400  # characters; a claim and its evidence must fit the model's window, and later regexes need short input
_WRAPPED_LINE = 60  # characters; a shorter line was ended on purpose
_LONGEST_LABEL = 120  # characters, since a label is repeated before each cell

_LINE = re.compile(r"[^\r\n]+")
_FENCE = re.compile(r"\s*(```+|~~~+)(?!.*```)")
_MARKER = re.compile(r"\s*(?:>\s*)*(?:(#{1,6})\s+|([-*+•–]|\(?\d{1,3}[.)]|Step \d{1,3}[:.])\s+)?")
_BULLETS = tuple("-*+•–")  # A bullet belongs to the numbered item above it, even with no indent.
_RULE = re.compile(r"[\s|:+=*_-]+")
_BOLD_LINE = re.compile(r"\*\*[^*.]+\*\*:?(?: ?\[[^\[\]]{1,20}\])*:?")
_BOLD_OPENING = re.compile(r"\*\*[^*\n]{1,60}(?<![.!?])\*\*")
_CELL = re.compile(r"(?:\\\||[^|])+|(?<=\|)(?=\|)")  # The second branch matches an empty cell.
_STOP = re.compile(
    r"(?<![.!?…])[.!?…]++(?: (?=»\s))?[\"'”’“»)\]*_]*+"
    r"(?: ?\[\d{1,3}\])*+(?=\s)"
    r"|[。！？｡।॥؟۔።။។։]+[”」』）]*"  # Chinese and Japanese, Hindi, Arabic, Urdu, Amharic, Burmese, Khmer, Armenian
    r"|(?<=[a-z]{2})\.(?=[A-Z][a-z]*,? [a-zA-Z\d])|(?<=[\u3040-\u9fff])[!?]+"  # with no space after it
)
_CONSONANT = "[b-df-hj-np-tv-xz]"
# No sentence ends with these: an initial, a title such as "Mrs" or "Nr", "ggf", "e.g" and the halves of "z. B.".
_ABBREVIATION = re.compile(
    rf"(?:(?<![°º])\b[A-ZА-Я]|\b[A-Z]{_CONSONANT}{{1,2}}(?<!d)|(?<![\d./])(?<!\d )\b{_CONSONANT}{{3,4}}|\.[A-Za-z]"
    r"|\b(?:Prof|Gov|Sen|Re[pv]|Gen|Col|Capt|Sra|vs?|approx|in[ck]l|excl|est|c[af]|al|[Vv]ol|pp?|Fig|bzw|Mio|Mrd)"
    r"|(?:^|\s)[^\W\d]\. [^\W\d]{1,2})$"
)
# These end a sentence only before a capital letter: "No", "Inc", "lbs", "etc".
_SHORT_FORM = re.compile(
    rf"\b(?:[A-Z]?{_CONSONANT}+|[а-я]{{1,3}}|No|Inc|Co(?:rp)?|Ave|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|etc|oz|min|max)$"
)
_DEVANAGARI, _DANDA = re.compile(r"[\u0900-\u0963]$"), "।"
_THAI = re.compile(r"[\u0e00-\u0e7f]$")
_SHORT_WORD = re.compile(r"\b(?:[A-Za-zÀ-ɏЀ-ӿ]{1,4}|\d{1,4})$")
_BEFORE_A_NAME = re.compile(r"(?:(?<!\d )\b[а-я]{1,2}|\b[B-DF-HJ-NP-TV-XZ]{2})$")  # "ул. Ленина" and "TP. Huế"
_SPACED_INITIALS = re.compile(r"(?<!\S)[^\W\d]\. [^\W\d]{1,2}\.")
# German writes an ordinal with a full stop: "am 3. Mai", "im 19. Jahrhundert".
_GERMAN_ORDINAL = re.compile(r"(?i:\b(?:d(?:e[mnrs]|ie|as)|[ai]m|zu[mr]|vom|beim|(?:s?ein|ihr)e[mnrs]?)) \d{1,3}$")
_DAY, _GERMAN_MONTH = re.compile(r"(?<![\d.:])\d\d?$"), re.compile(r"J[au][nl]|Feb|Mär|Apr|Mai|Aug|Sep|Okt|Nov|Dez")
_AFTER_A_TIME = ("The ", "It ", "We ", "You", "I ", "If ")  # "9 a.m. The" is two sentences; "9 a.m. Monday" is one
_AROUND_STOP = 12  # characters on each side of a full stop, which show whether it ends a sentence
_PLAIN_WORD = re.compile(r"(?<![^\s(\"“])[a-z]+$")
_SYMBOLS = dict.fromkeys("✓✔✅☑", "yes") | dict.fromkeys("✗✘✕✖❌", "no")
_LINK = re.compile(r"!?\[([^\]\n]{1,200})\]\(([^)\s]{1,1000})\)")
_MARKUP = re.compile(
    r"(?!(?<=\d)\*\d)(?:\*{1,3}(?=\S)|(?<=\S)\*{1,3})|`|(?<!\w)__?(?=\w)|(?<=\w)__?(?!\w)"
    r"|<br ?/?>| ?\[\^?\d{1,3}(?:, ?\d{1,3})*\]"
    r"|(?i: ?\[(?:passage|source|doc(?:ument)?|ref)[ :_-]{0,2}\d{1,3}\](?!\())| ?【[^【】\n]{1,60}】"
    r"|(?i: ?\((?:see |from |source: )?(?:passages?|sources?|documents?) [\d, &and]{1,20}\))"
)


@dataclass(frozen=True, slots=True)
class Segment:
    start: int
    end: int
    label: str = ""  # a table cell's row and column
    heading: str = ""  # the heading or parent item above it
    is_heading: bool = False
    is_item: bool = False  # of a list
    topic: str = ""  # the bold words that open its paragraph or item, if an earlier sentence holds them
    row: Span | None = None  # of a table cell


def plain(text: str) -> str:
    """The text without Markdown emphasis and citation markers. A lone tick or cross, as in a table, is a word."""
    text = " ".join(_MARKUP.sub("", _LINK.sub(r"\1 (\2)", text)).split())
    return _SYMBOLS.get(text.rstrip("\ufe0f"), text)


def is_rule(line: str) -> bool:
    """A horizontal rule, or the line under a table's header."""
    return bool(_RULE.fullmatch(line))


def trim(text: str, start: int, end: int) -> Span:
    piece = text[start:end]
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())


def sentences(text: str, start: int, end: int) -> Iterator[Span]:
    is_english = cache(lambda: apparent_language(text) == ENGLISH)
    cuts = [stop.end() for stop in _STOP.finditer(text, start, end) if _ends_sentence(text, stop, is_english)]
    for left, right in pairwise([start, *cuts, end]):
        for piece in _shorten(text, left, right):
            first, last = trim(text, *piece)
            if first < last:
                yield first, last


def _ends_sentence(text: str, stop: re.Match[str], is_english: Callable[[], bool]) -> bool:
    if stop.group() != ".":
        return True
    before = text[max(0, stop.start() - _AROUND_STOP) : stop.start()]
    after = text[stop.end() : stop.end() + _AROUND_STOP]
    if after[:1].isupper():  # Scraped text has "blaze.Police have", and code has "`http.Get`" or "a.b.Name".
        return bool(_PLAIN_WORD.search(before)) and not _ABBREVIATION.search(before)
    if _DEVANAGARI.search(before):  # Where sentences end with a danda, a full stop shortens a word, as in "1526 ई.".
        return _DANDA not in text[max(0, stop.start() - LONGEST) : stop.end() + LONGEST]
    after = after.lstrip()
    if _THAI.search(before):  # Thai ends no sentence with a full stop.
        return False
    if _may_be_short_form(before, after) and not is_english():
        return False
    if _ABBREVIATION.search(before) or _SPACED_INITIALS.match(text, max(0, stop.start() - 1)):
        return before.lower().endswith(("a.m", "p.m")) and after.startswith(_AFTER_A_TIME)
    if _GERMAN_ORDINAL.search(before) or (_DAY.search(before) and _GERMAN_MONTH.match(after)):
        return False
    return after[:1].isupper() or not _SHORT_FORM.search(before)


def _may_be_short_form(before: str, after: str) -> bool:
    """In a language whose abbreviations are not listed. To join two sentences does less harm than to cut one."""
    if after[:1].isupper():
        return bool(_BEFORE_A_NAME.search(before))
    return bool(_SHORT_WORD.search(before)) and after[:1].isalnum()


def _shorten(text: str, start: int, end: int) -> Iterator[Span]:
    while end - start > LONGEST:
        places = (
            text.rfind(mark, start + LONGEST // 3, start + LONGEST) for mark in ("; ", ", ", "，", "、", "، ", " ")
        )
        cut = next((place + 1 for place in places if place > 0), start + LONGEST)
        yield start, cut
        start = cut
    yield start, end


def prose_lines(text: str) -> Iterator[Span]:
    """The lines outside code fences, with hard-wrapped sentences joined again."""
    fence = ""
    pending: Span | None = None
    for line in _LINE.finditer(text):
        if mark := _FENCE.match(line.group()):
            fence = mark[1] if not fence else "" if mark[1].startswith(fence) else fence
        elif not fence and line.group().strip():
            wrapped = (
                pending is not None
                and text[pending[1] : line.start()] in ("\n", "\r\n")
                and pending[1] - pending[0] > _WRAPPED_LINE
                and text[pending[1] - 1].isalpha()
                and re.match(r"\s*[a-z]+\b(?![:=(])", line.group())
            )
            if pending and not wrapped:
                yield pending
            pending = (pending[0] if pending and wrapped else line.start(), line.end())
    if pending:
        yield pending


def segments(text: str) -> Iterator[Segment]:
    heading = ""
    parents: list[tuple[int, str]] = []
    columns: list[str] = []
    lines = list(prose_lines(text))
    for index, (start, end) in enumerate(lines):
        line = text[start:end]
        if is_rule(line):
            continue
        following = text[slice(*lines[index + 1])] if index + 1 < len(lines) else ""
        if "|" in line and "|" in following and "-" in following and is_rule(following):
            columns = [plain(text[slice(*cell)][:LONGEST]) for cell in table_cells(text, start, end)]
            continue
        if columns and "|" in line:
            yield from _row(text, trim(text, start, end), columns, heading)
            continue
        columns = []
        marker = _MARKER.match(text, start, end)
        assert marker
        body = text[marker.end() : end].strip()
        indent = 2 * (len(line) - len(line.lstrip())) + (marker[2] in _BULLETS)
        parents = [parent for parent in parents if marker[2] and parent[0] < indent]
        above = parents[-1][1] if parents else heading if marker[2] or not heading.endswith(":") else ""
        is_heading = bool(marker[1] or _BOLD_LINE.fullmatch(body))
        spans = list(sentences(text, marker.end(), end))
        opening = _BOLD_OPENING.match(body)
        for place, span in enumerate(spans):
            topic = plain(opening[0]) if opening and place else ""
            yield Segment(*span, heading=above, is_heading=is_heading, is_item=bool(marker[2]), topic=topic)
        last = plain(text[slice(*spans[-1])]) if spans else ""
        if marker[2]:
            parents.append((indent, last))
        elif is_heading or last.endswith(":"):
            heading = last
        else:
            heading = above


def table_cells(text: str, start: int, end: int) -> list[Span]:
    return [trim(text, *cell.span()) for cell in _CELL.finditer(text, *trim(text, start, end))]


def _row(text: str, row: Span, columns: list[str], heading: str) -> Iterator[Segment]:
    cells = table_cells(text, *row)
    subject = plain(text[slice(*cells[0])][:LONGEST]) if len(cells) > 1 else ""
    for index in range(len(cells) > 1, len(cells)):
        column = columns[index] if index < len(columns) else ""
        label = f"{subject}, {column}" if len(cells) > 2 and column else subject or column
        for span in sentences(text, *cells[index]):
            yield Segment(*span, label=label[:_LONGEST_LABEL], heading=heading, row=row)
