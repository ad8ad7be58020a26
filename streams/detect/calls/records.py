"""The items in a result that an agent can choose between: records in a list, lines of a table, screen elements."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.text.literals import Node, parse_json, unescape
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.values import Kind, read_values

MAX_ITEMS = 200  # in one list; the rules compare items in pairs
_MAX_DEPTH = 6  # Nobody chooses from a list that is nested deeper.
_ITEM_CHARS = 400  # A longer line is a paragraph, and not an item.
_TEXT_CHARS = 600  # An item's first fields are enough to tell it from the others.
_SCREEN_CHARS = 4000  # This many characters are enough to recognise a screen.
_ROW_LINES = 12  # One row of a table or a list on a screen takes at most this many lines.
_MAX_SCREEN_LINES = 10 * MAX_ITEMS
_ROLE = r"(?:button|link|\w+box|radio|switch|tab|\w+item|option|heading|row|cell|\w+Text|TextView|input|dialog|alert)"
_HANDLE = re.compile(
    r"^\W*?[\[(](\w{1,12})[\])]|\[ref=([\w-]+)\]|\b(?:[bu]?id|index|ref|testid)=[\"']?([\w:./-]+)|^\s*#(\d+)\s"
)
_ELEMENT = re.compile(
    rf"^[\s-]*(?:[\[(]\w+[\])]|#\d+|uid=\S+)? ?<?(?:push )?(?P<role>{_ROLE})\b|<(?P<tag>[A-Za-z][\w.]*)", re.I
)
_LABEL = re.compile(r"\b(?:text|label|name)=\"([^\"]+)\"|(?<![=\w])(?:\"([^\"]+)\"|'(.+?)'(?!\w))|>([^<>]+)<")
_NEW_ELEMENT = re.compile(r"\n|(?<=\S )(?=\[\d+\])|(?<!\])(?=<(?:tr|li|button|a|input|node)\b)")
_TOKEN = re.compile(r"[\w@][\w.@:/+-]*\w|\w")
_NAME = re.compile(r"\d\w\w|\w\w\d|[a-z][._@]\w|\w-\d|^[A-Z]{3,}$")


@dataclass(frozen=True, slots=True)
class ListedItem:
    quote: str  # verbatim
    text: str  # what describes it
    handles: frozenset[str]  # the values by which a call could name it
    role: str = ""
    label: str = ""


def marks_of(text: str) -> frozenset[str]:
    """The text's word stems, and its values in a normal form that does not depend on how they were written."""
    return _marks(text[:_TEXT_CHARS])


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
    lines = text[:_SCREEN_CHARS].splitlines()
    marked = sum(
        bool((found := _ELEMENT.match(line)) and found["role"] and _LABEL.search(line)) or "[ref=" in line
        for line in lines
    )
    return marked >= min(2, len(lines)) > 0 or bool(
        re.search(r"<(?:button|input|form|node|a href|h1)\b|role=.alert", text[:_SCREEN_CHARS])
    )


@by_text
def elements_of(text: str) -> tuple[ListedItem, ...]:
    """The elements of a screen. Each gets the text of its row, since every row's button has the same label."""
    lines = _NEW_ELEMENT.split(text)[:_MAX_SCREEN_LINES]
    labels = [" ".join(filter(None, sum(_LABEL.findall(line), ()))) or _unquoted_text(line) for line in lines]
    roles = [(found["role"] or found["tag"]).lower() if (found := _ELEMENT.match(line)) else "" for line in lines]
    lookalikes: dict[tuple[str, str], list[int]] = {}
    for index, key in enumerate(zip(roles, labels, strict=True)):
        lookalikes.setdefault(key, []).append(index)
    elements = []
    for index, (line, role, label) in enumerate(zip(lines, roles, labels, strict=True)):
        if handles := {name.casefold() for name in sum(_HANDLE.findall(line), ()) if name}:
            row = _row_of(index, lookalikes[role, label], lines)
            quote = whole if (whole := "\n".join(lines[row])) in text else line
            elements.append(
                ListedItem(quote.strip(), " ".join(labels[row]), frozenset({*handles, label.casefold()}), role, label)
            )
    return tuple(elements)


def _row_of(index: int, lookalikes: list[int], lines: list[str]) -> slice:
    """The lines that distinguish an element from lookalikes, which have the same role and label.

    These are its parent's lines, or else the lines since the previous lookalike.
    """

    def depth(at: int) -> int:
        return len(lines[at]) - len(lines[at].lstrip())

    if len(lookalikes) == 1:
        return slice(index, index + 1)
    place = bisect_left(lookalikes, index)
    parent = next((at for at in range(index, max(-1, index - _ROW_LINES), -1) if depth(at) < depth(index)), None)
    if parent is not None:
        end = next(
            (at for at in range(index + 1, min(len(lines), index + _ROW_LINES)) if depth(at) <= depth(parent)),
            len(lines),
        )
        if [other for other in lookalikes[max(0, place - 1) : place + 2] if parent < other < end] == [index]:
            return slice(parent, min(end, index + _ROW_LINES))
    before = lookalikes[place - 1] if place else 2 * index - lookalikes[1]
    return slice(max(0, before + 1, index - _ROW_LINES // 2), index + 1)


def _unquoted_text(line: str) -> str:
    """The text of a line that has no quoted label."""
    return re.sub(r"<[^>]*>|\[[^\]]*\]", "", _ELEMENT.sub("", line, count=1) if "<" not in line else line).strip(" -:")


@by_text
def lists_in(text: str) -> tuple[tuple[ListedItem, ...], ...]:
    if root := parse_json(text):
        return tuple(_lists_in_json(root, text, 0))
    lines = re.split(r"\n(?=- )" if re.search(r"^- .*\n  \w", text, re.M) else r"\n", text.strip())
    lines = lines if len(lines) > 1 else re.split(r"; | (?=\[\w+\] )|(?<=>)(?=<\w)", text)
    rows = [line.strip() for line in lines[:MAX_ITEMS] if 0 < len(line.strip()) < _ITEM_CHARS]
    # A call can name a line only by a code or a file name. If any word counted, every command would seem to name one.
    names = [
        frozenset(token.casefold() for token in _TOKEN.findall(row) if token == row or _NAME.search(token))
        for row in rows
    ]
    records = tuple(ListedItem(row, row, own) for row, own in zip(rows, names, strict=True))
    return (records,) if len(records) > 1 else ()


def _lists_in_json(node: Node, text: str, depth: int) -> Iterator[tuple[ListedItem, ...]]:
    for child in node.children if depth < _MAX_DEPTH else ():
        yield from _lists_in_json(child, text, depth + 1)
    # An object is a list too when its keys are ids, or its values are records with the same fields.
    forms = {tuple(field.key for field in child.children) for child in node.children}
    has_id_keys = all(re.search(r"\d", child.key) for child in node.children)
    is_list = text[node.value_start] == "[" or has_id_keys or (len(forms) == 1 and any(*forms))
    if is_list and len(node.children) > 1:
        yield tuple(_item(child, text) for child in node.children[:MAX_ITEMS])


def _item(node: Node, text: str) -> ListedItem:
    """An item's text is its key, its values, and the names of its flags that are true."""
    values = (leaf.key if (value := leaf.value(text)) == "true" else value.removesuffix(".0") for leaf in node.leaves())
    key = unescape(text[node.start : node.value_start].strip().rstrip(":").strip('" '))
    texts = [key, *(value for value in values if value not in ("null", "false"))]
    quote = text[node.value_start if node.is_container else node.start : node.end]
    return ListedItem(quote[:_ITEM_CHARS], " ; ".join(texts)[:_TEXT_CHARS], frozenset(map(str.casefold, texts)))
