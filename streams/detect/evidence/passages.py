"""Cuts evidence, in prose or JSON, into short passages that can be searched, shown to the model and quoted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from doubtline.streams import limits
from doubtline.streams.detect.evidence.tables import rows_in_lines
from doubtline.streams.detect.text.language import ENGLISH, apparent_language
from doubtline.streams.detect.text.literals import Node, parse_json, unescape
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.segments import plain, segments, sentences
from doubtline.streams.detect.text.units import UNITS
from doubtline.streams.detect.text.values import Value, read_values
from doubtline.streams.detect.text.words import terms

_ESCAPED_LINE = re.compile(r"(?:[^\\]++|\\[^nr])++|\\[nr]")
_FENCE_MARK = re.compile(r"```|~~~")
_SUBJECT = re.compile(r"[^:.]{3,40}: ")  # "Voyager card: ..." goes on about that card for the rest of its line
_UNITS_IN_KEYS = {"f": "°F", "c": "°C", "s": "seconds", "h": "hours", "min": "minutes", "pct": "%", "percentage": "%"}
_PERIOD = re.compile(r"\bper\b|\b(?:second|minute|hour|day|night|week|month|year)$", re.I)  # a rate, or part of a date
_NUMBER = re.compile(r'"?-?[\d.]+"?')
_SHORT = 260  # characters: a record in a list up to this long is one passage
_WHOLE = 700  # characters: one up to this long is read and quoted as a whole, with all that is nested in it


class Answer(Enum):
    """What a JSON field says when it only affirms, denies or is null."""

    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


_ANSWERS = {"true": Answer.YES, "yes": Answer.YES, "false": Answer.NO, "no": Answer.NO, "null": Answer.UNKNOWN}


@dataclass(frozen=True, slots=True)
class JsonRecord:
    """An object whose fields belong together, such as a goal's scorer, minute and team."""

    start: int
    path: str
    depth: int
    quote: str  # verbatim, or empty if it is too long to quote


@dataclass(frozen=True, slots=True)
class Passage:
    quote: str  # verbatim
    text: str  # as the model reads it
    terms: frozenset[str]
    bigrams: frozenset[int]
    values: tuple[Value, ...]
    nearby: frozenset[str]  # terms that say what it is about: its heading, or its record and path
    key: frozenset[str] = frozenset()  # the terms of a JSON field's own name
    answer: Answer | None = None
    name: str = ""  # of a JSON field, as words
    record: JsonRecord | None = None  # that the field is in
    field: str = ""  # as the model reads it within that record


def bigrams(ordered_terms: list[str]) -> frozenset[int]:
    return frozenset(map(hash, pairwise(ordered_terms)))


@by_text
def read_passages(text: str) -> tuple[Passage, ...]:
    """As many as the limit allows."""
    if tree := parse_json(text):
        _lend_units(text, tree)
    found, room = [], limits.EVIDENCE_ITEMS
    for passage in _fields(text, tree, _JsonPlace()) if tree else _rows(text) or _prose(text):
        found.append(passage)
        if (room := room - 1 - len(passage.values)) < 0:
            break
    if (language := apparent_language(text)) != ENGLISH:
        found = [replace(each, values=read_values(each.text, language)) for each in found]
    return tuple(found)


def _passage(quote: str, text: str, nearby: str, key: str = "", answer: Answer | None = None) -> Passage:
    ordered = terms(text if answer is None else text.rpartition(":")[0])
    joined = terms(" ".join(a + b for a, b in pairwise(key.split())))  # the key "TakeOut" also reads "takeout"
    around, own = frozenset(terms(nearby)), frozenset(terms(key) + joined)
    return Passage(quote, text, own.union(ordered), bigrams(ordered), read_values(text), around, own, answer, key)


def _rows(text: str) -> Iterator[Passage] | None:
    """Of a text that is CSV or the like. As prose, the cells "531" and "894" would read as 531,894."""
    for rows in rows_in_lines(text, "\t,;"):
        if len(rows) + 1 == len(text.strip().split("\n")):
            return (_passage(quote, "; ".join(map(": ".join, cells)), "") for quote, cells in rows)
    return None


def _prose(text: str) -> Iterator[Passage]:
    subject, line_end = "", 0
    # Code is evidence too, so fences are blanked, which keeps every position.
    for segment in segments(_FENCE_MARK.sub("   ", text)):
        quote = text[segment.start : segment.end]
        body = f"{segment.label}: {plain(quote)}" if segment.label else plain(quote)
        if opening := _SUBJECT.match(body):
            subject, line_end = opening.group(), text.find("\n", segment.end, segment.end + 400)
            line_end = segment.end + 400 if line_end < 0 else line_end
        elif segment.end <= line_end:
            body = subject + body
        yield _passage(quote, body, segment.heading)


def _lend_units(text: str, record: Node) -> None:
    """A field named "unit" is about the number before it, which then reads as if its own name gave the unit."""
    for child in record.children:
        _lend_units(text, child)
    for before, node in pairwise(record.children):
        if node.key.lower() not in ("unit", "units"):
            continue
        unit = text[node.value_start : node.end][:20].strip('"')
        is_bare = _NUMBER.fullmatch(text, before.value_start, before.end) and not _unit_in(before.key, text)
        if is_bare and _unit_in(f"{before.key} {unit}", text):
            before.key += f" {unit}"


def _render(text: str, node: Node, reads_units: bool = True) -> str:
    raw = text[node.value_start : node.end]
    if raw[0] in "[{":
        body = ", ".join(_render(text, child, reads_units) for child in node.children) or "none"
    elif reads_units and _NUMBER.fullmatch(raw) and (unit := _unit_in(node.key, text)):
        return "{}: {} {}".format(unit[0], raw.strip('"'), unit[1])
    elif raw[0] == '"':
        body = " ".join(unescape(raw[1:-1]).split())
        body = body.replace("_", " ") if re.fullmatch(r"[A-Za-z_]+", body) else body
    elif raw in _ANSWERS:
        body = _ANSWERS[raw].value
    else:
        body = raw
    return f"{node.key}: {body}" if node.key else body


def _unit_in(key: str, text: str) -> tuple[str, str] | None:
    """A name such as "wind mph" as what is measured and its unit."""
    name, _, last = key.lower().rpartition(" ")
    unit = _UNITS_IN_KEYS.get(last, last)
    is_minimum = last == "min" and "max" in text
    if not name or unit.lower() not in UNITS or _PERIOD.search(key) or is_minimum:
        return None
    return name.removesuffix(" in"), unit


class _JsonPlace(NamedTuple):
    """Where a node stands in its JSON."""

    path: tuple[str, ...] = ()
    name: str = ""  # of the list's item that it is in
    in_list: bool = False
    record: JsonRecord | None = None
    is_whole: bool = False  # whether that record also takes the objects inside it


def _fields(text: str, node: Node, place: _JsonPlace) -> Iterator[Passage]:
    opener = text[node.value_start]
    is_short = node.end - node.value_start <= _SHORT
    flat_list = opener == "[" and not any(child.children for child in node.children)
    nearby = " ".join((*place.path[-3:], place.name))
    if node.children and not (is_short and (place.in_list or flat_list)):
        inside = _inside(text, node, place)
        for child in node.children:
            yield from _fields(text, child, inside)
    elif opener == '"' and node.end - node.value_start > 100:
        for line in _ESCAPED_LINE.finditer(text, node.value_start + 1, node.end - 1):
            for start, end in sentences(text, *line.span()) if len(line.group()) > 2 else ():
                yield _passage(text[start:end], unescape(text[start:end]), f"{nearby} {node.key}")
    else:
        yield _field(text, node, place, nearby)


def _inside(text: str, node: Node, place: _JsonPlace) -> _JsonPlace:
    is_object, size = text[node.value_start] == "{", node.end - node.value_start
    # A record's first short string is usually its name or id.
    strings = (child for child in node.children if text[child.value_start] == '"' and child.end - child.start < 80)
    name = next((_render(text, child) for child in strings), "") if place.in_list and is_object else ""
    path = (*place.path, node.key) if node.key else place.path
    inside = place._replace(path=path, name=name or place.name, in_list=not is_object)
    if place.is_whole or not is_object:
        return inside
    owner = place.name.rpartition(": ")[2]  # of the larger record that this one is in
    quote = text[node.start : node.end] if size <= _WHOLE else ""
    record = JsonRecord(node.start, " ".join(filter(None, (owner, *path[-2:]))), len(path), quote)
    return inside._replace(record=record, is_whole=size <= (_WHOLE if place.in_list else _SHORT))


def _field(text: str, node: Node, place: _JsonPlace, nearby: str) -> Passage:
    answer = _ANSWERS.get(text[node.value_start : node.end].strip('"').lower()) if node.key else None
    # The top level's keys, such as "attributes" or "results", seldom add to a field's own name.
    owner = " ".join(place.path[1:][-1:] if answer else place.path[-1:])
    own, name = _render(text, node)[:600].rstrip("."), place.name
    body = " ".join(filter(None, (f"{name}," if name not in ("", own) else "", "" if name else owner, own)))
    passage = _passage(text[node.start : node.end], f"{body}.", nearby, node.key, answer)
    if (bare := _render(text, node, reads_units=False)[:600].rstrip(".")) != own:  # should a unit be misread
        values = tuple(dict.fromkeys((*passage.values, *read_values(bare))))
        passage = replace(passage, values=values, terms=passage.terms.union(terms(bare)))
    if place.record is None or (place.in_list and not place.is_whole):
        return passage
    return replace(passage, record=place.record, field=" ".join((*place.path[place.record.depth :][-1:], own)))
