"""The things in a result that an agent could choose between: records in a list, lines of a table, screen elements."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.values import Kind, read_values

MOST = 200  # in one list
_ROLE = (
    r"(?:button|link|textbox|searchbox|combobox|checkbox|radio|switch|tab|menuitem|option|heading|row|cell|listitem|"
    r"StaticText|TextView|EditText|input|dialog|alert|img|article)"
)
_HANDLE = re.compile(
    r"^\W*?[\[(](\w{1,12})[\])]|\[ref=([\w-]+)\]|\b(?:id|index|ref|bid|uid|resource-id|data-testid)=[\"']?([\w:./-]+)|^\s*#(\d+)\s"
)
_ELEMENT = re.compile(
    rf"^[\s-]*(?:[\[(]\w+[\])]|#\d+|uid=\S+)? ?<?(?:push )?(?P<role>{_ROLE})\b|<(?P<tag>[A-Za-z][\w.]*)", re.I
)
_LABEL = re.compile(r"\b(?:text|label|name)=\"([^\"]+)\"|(?<![=\w])(?:\"([^\"]+)\"|'(.+?)'(?!\w))|>([^<>]+)<")
_NEW_ELEMENT = re.compile(r"\n|(?<=\S )(?=\[\d+\])|(?<!\])(?=<(?:tr|li|button|a|input|node|Cell|Switch)\b)")
_ROW = 12  # lines
_TOKEN = re.compile(r"[\w@][\w.@:/+-]*\w|\w")
_NAME = re.compile(r"\d\w\w|\w\w\d|[a-z][._@]\w|\w-\d|^[A-Z]{3,}$")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


@dataclass(frozen=True, slots=True)
class ListedItem:
    quote: str  # verbatim
    text: str  # what describes it
    handles: frozenset[str]  # the values by which a call could name it
    role: str = ""
    label: str = ""


def marks_of(text: str) -> frozenset[str]:
    """Words, and figures in a form that is the same however they were written."""
    return _marks(text[:600])


@lru_cache(maxsize=2048)
def _marks(text: str) -> frozenset[str]:
    found = set(stems(text))
    for value in read_values(text):
        if value.kind == Kind.AMOUNT:
            found.add("" if value.spelled else f"{value.number:g}")
        elif value.kind == Kind.DATE:
            year, month, day = value.readings[0]
            found |= {f"{month}/{day}" if day else "", f"month {month}", str(year or "")}
        elif value.kind == Kind.TIME:
            found |= {f"{hour}:{minute:02}" for hour, minute in value.readings}
        else:
            found.add(value.key)
    return frozenset(found - {""})


@by_text
def is_screen(text: str) -> bool:
    lines = text[:3000].splitlines()
    marked = sum(
        bool((found := _ELEMENT.match(line)) and found["role"] and _LABEL.search(line)) or "[ref=" in line
        for line in lines
    )
    return marked >= min(2, len(lines)) > 0 or bool(
        re.search(r"<(?:button|input|form|node|a href|h1|Cell)\b|role=.alert", text[:5000])
    )


@by_text
def elements_of(text: str) -> tuple[ListedItem, ...]:
    """Each with the text of its row, since every row's button reads the same."""
    lines = _NEW_ELEMENT.split(text)[: 10 * MOST]
    labels = [" ".join(filter(None, sum(_LABEL.findall(line), ()))) or _bare(line) for line in lines]
    roles = [(found["role"] or found["tag"]).lower() if (found := _ELEMENT.match(line)) else "" for line in lines]
    twins: dict[tuple[str, str], list[int]] = {}
    for index, key in enumerate(zip(roles, labels, strict=True)):
        twins.setdefault(key, []).append(index)
    elements = []
    for index, (line, role, label) in enumerate(zip(lines, roles, labels, strict=True)):
        if handles := {each.casefold() for each in sum(_HANDLE.findall(line), ()) if each}:
            row = _row_of(index, twins[role, label], lines)
            quote = whole if (whole := "\n".join(lines[row])) in text else line
            elements.append(
                ListedItem(quote.strip(), " ".join(labels[row]), frozenset({*handles, label.casefold()}), role, label)
            )
    return tuple(elements)


def _row_of(index: int, twins: list[int], lines: list[str]) -> slice:
    """The lines that tell an element from its twins: its parent's, or else those since the twin before it."""

    def depth(at: int) -> int:
        return len(lines[at]) - len(lines[at].lstrip())

    if len(twins) == 1:
        return slice(index, index + 1)
    place = bisect_left(twins, index)
    parent = next((at for at in range(index, max(-1, index - _ROW), -1) if depth(at) < depth(index)), None)
    if parent is not None:
        end = next(
            (at for at in range(index + 1, min(len(lines), index + _ROW)) if depth(at) <= depth(parent)), len(lines)
        )
        if [each for each in twins[max(0, place - 1) : place + 2] if parent < each < end] == [index]:
            return slice(parent, min(end, index + _ROW))
    before = twins[place - 1] if place else 2 * index - twins[1]
    return slice(max(0, before + 1, index - _ROW // 2), index + 1)


def _bare(line: str) -> str:
    """The text of a line that has no quoted label."""
    return re.sub(r"<[^>]*>|\[[^\]]*\]", "", _ELEMENT.sub("", line, count=1) if "<" not in line else line).strip(" -:")


@by_text
def lists_in(text: str) -> tuple[tuple[ListedItem, ...], ...]:
    if text.lstrip().startswith(("{", "[")):
        try:
            return tuple(_lists_in_data(json.loads(text), iter(_spans(text)), text, 0))
        except (ValueError, RecursionError):
            pass
    lines = re.split(r"\n(?=- )" if re.search(r"^- .*\n  \w", text, re.M) else r"\n", text.strip())
    lines = lines if len(lines) > 1 else re.split(r"; | (?=\[\w+\] )|(?<=>)(?=<\w)", text)
    rows = [each.strip() for each in lines[:MOST] if 0 < len(each.strip()) < 400]
    # A line is named by a code or a file's name. By any word, a command would seem to choose among lines of output.
    names = [frozenset(each.casefold() for each in _TOKEN.findall(row) if _NAME.search(each)) for row in rows]
    records = tuple(ListedItem(row, row, own) for row, own in zip(rows, names, strict=True))
    return (records,) if len(records) > 1 else ()


def _spans(text: str) -> list[tuple[int, int]]:
    """Of each object and list, in the order in which they open."""
    spans: list[tuple[int, int]] = []
    opened: list[int] = []
    for token in _STRING.finditer(text):
        if token.group() in "[{":
            opened.append(len(spans))
            spans.append(token.span())
        elif token.group() in "]}":
            spans[opened[-1]] = spans[opened[-1]][0], token.end()
            opened.pop()
    return spans


def _lists_in_data(data: Any, spans: Iterator[tuple[int, int]], text: str, depth: int) -> Any:
    start, end = next(spans, (0, len(text)))
    pairs = list(data.items() if isinstance(data, dict) else (("", each) for each in data))
    records: list[ListedItem] = []
    for key, value in pairs:
        quote = text[start:end]
        if isinstance(value, dict | list):
            quote = yield from _lists_in_data(value, spans, text, depth + 1)
        elif not key and (spelled := json.dumps(value, ensure_ascii=False)) in quote:
            quote = spelled
        said = [key, *_said(value, "")]
        if len(records) < MOST:
            records.append(ListedItem(quote[:400], " ; ".join(said)[:600], frozenset(each.casefold() for each in said)))
    # An object is a list too when its keys are ids, or its values are records of one form.
    forms = {tuple(value) if isinstance(value, dict) else None for _, value in pairs}
    is_list = (
        isinstance(data, list)
        or all(re.search(r"\d", key) for key, _ in pairs)
        or (len(forms) == 1 and None not in forms)
    )
    if is_list and len(records) > 1 and depth < 6:
        yield tuple(records)
    return text[start:end]


def _said(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else ((key, each) for each in value):
            yield from _said(each, name)
    elif value is True:
        yield key
    elif value is not None and value is not False:
        yield str(value).removesuffix(".0").encode(errors="replace").decode()
