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
from doubtline.streams.detect.text.literals import Node, escaped_lines, parse_json, unescape
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.segments import LONGEST, plain, segments, sentences
from doubtline.streams.detect.text.units import UNITS
from doubtline.streams.detect.text.values import Value, read_values
from doubtline.streams.detect.text.words import terms

_FENCE_MARK = re.compile(r"```|~~~")
_SUBJECT = re.compile(r"[^:.]{3,40}: ")  # In "Voyager card: ...", the rest of the line is about that card.
_UNITS_IN_KEYS = {"f": "°F", "c": "°C", "s": "seconds", "h": "hours", "min": "minutes", "pct": "%", "percentage": "%"}
_PERIOD = re.compile(r"\bper\b|\b(?:second|minute|hour|day|night|week|month|year)$", re.I)  # a rate, or part of a date
_NUMBER = re.compile(r'"?-?[\d.]+"?')
_SHORT_RECORD = 260  # characters: a record in a list up to this long is one passage
_WHOLE_RECORD = 700  # characters: a record up to this long is read and quoted whole, with all that is nested in it
_SUBJECT_REACH = 400  # characters of a line to which its opening subject still applies
_LONG_STRING = 100  # characters; a longer JSON string is split into sentences
_LONGEST_NAME = 80  # characters of a field that names its record, key included
_LONGEST_UNIT = 20  # characters
_LONGEST_FIELD = 600  # characters of a field that the model reads
_NEARBY_KEYS, _RECORD_KEYS = 3, 2  # the last keys of a JSON path that go into `Passage.nearby` and `JsonRecord.path`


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
    record: JsonRecord | None = None  # the record that contains the field
    field: str = ""  # the field's text, as the model reads it within that record
    heading: str = ""  # of the section or list that holds a sentence


def bigrams(ordered_terms: list[str]) -> frozenset[int]:
    return frozenset(map(hash, pairwise(ordered_terms)))


@by_text
def read_passages(text: str) -> tuple[Passage, ...]:
    """The text's passages, up to `limits.EVIDENCE_ITEMS` passages and values in total."""
    if tree := parse_json(text):
        _attach_units(text, tree)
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
    nearby_terms, key_terms = frozenset(terms(nearby)), frozenset(terms(key) + joined)
    return Passage(
        quote, text, key_terms.union(ordered), bigrams(ordered), read_values(text), nearby_terms, key_terms, answer, key
    )


def _rows(text: str) -> Iterator[Passage] | None:
    """One passage per row, if the text is CSV or similar. As prose, the cells "531" and "894" would read as 531,894."""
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
        if segment.row and segment.row[1] - segment.row[0] <= LONGEST:  # A cell alone tells a moderator nothing.
            quote = text[slice(*segment.row)]
        if opening := _SUBJECT.match(body):
            rest = body[
                opening.end() :
            ]  # In "Children: one tablet." and "Today: 2026-04-10." it belongs to this alone.
            is_one_sentence = rest[:1].islower() or not terms(rest)
            subject = "" if is_one_sentence else opening.group()
            line_end = text.find("\n", segment.end, segment.end + _SUBJECT_REACH)
            line_end = segment.end + _SUBJECT_REACH if line_end < 0 else line_end
        elif segment.end <= line_end:
            body = subject + body
        yield replace(_passage(quote, body, segment.heading), heading=segment.heading)


def _attach_units(text: str, record: Node) -> None:
    """Appends the value of a field named "unit" to the key of the number before it, as in "wind mph"."""
    for child in record.children:
        _attach_units(text, child)
    for before, node in pairwise(record.children):
        if node.key.lower() not in ("unit", "units"):
            continue
        unit = text[node.value_start : node.end][:_LONGEST_UNIT].strip('"')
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
    """Splits a key such as "wind mph" into what is measured and its unit."""
    name, _, last = key.lower().rpartition(" ")
    unit = _UNITS_IN_KEYS.get(last, last)
    is_minimum = last == "min" and "max" in text
    if not name or unit.lower() not in UNITS or _PERIOD.search(key) or is_minimum:
        return None
    return name.removesuffix(" in"), unit


class _JsonPlace(NamedTuple):
    """A node's position in its JSON document."""

    path: tuple[str, ...] = ()
    name: str = ""  # of the list item that contains the node
    in_list: bool = False
    record: JsonRecord | None = None
    is_whole: bool = False  # whether that record also includes the objects nested in it


def _fields(text: str, node: Node, place: _JsonPlace) -> Iterator[Passage]:
    opener = text[node.value_start]
    is_short = node.end - node.value_start <= _SHORT_RECORD
    flat_list = opener == "[" and not any(child.children for child in node.children)
    nearby = " ".join((*place.path[-_NEARBY_KEYS:], place.name))
    if node.children and not (is_short and (place.in_list or flat_list)):
        inside = _inside(text, node, place)
        for child in node.children:
            yield from _fields(text, child, inside)
    elif opener == '"' and node.end - node.value_start > _LONG_STRING:
        for line_start, line_end in escaped_lines(text, node.value_start + 1, node.end - 1):
            for start, end in sentences(text, line_start, line_end) if line_end - line_start > 2 else ():
                yield _passage(text[start:end], unescape(text[start:end]), f"{nearby} {node.key}")
    else:
        yield _field(text, node, place, nearby)


def _inside(text: str, node: Node, place: _JsonPlace) -> _JsonPlace:
    is_object, size = text[node.value_start] == "{", node.end - node.value_start
    # A record's first short string is usually its name or id.
    strings = (
        child for child in node.children if text[child.value_start] == '"' and child.end - child.start < _LONGEST_NAME
    )
    name = next((_render(text, child) for child in strings), "") if place.in_list and is_object else ""
    path = (*place.path, node.key) if node.key else place.path
    inside = place._replace(path=path, name=name or place.name, in_list=not is_object)
    if place.is_whole or not is_object:
        return inside
    owner = place.name.rpartition(": ")[2]  # the name of the enclosing record
    quote = text[node.start : node.end] if size <= _WHOLE_RECORD else ""
    record = JsonRecord(node.start, " ".join(filter(None, (owner, *path[-_RECORD_KEYS:]))), len(path), quote)
    return inside._replace(record=record, is_whole=size <= (_WHOLE_RECORD if place.in_list else _SHORT_RECORD))


def _field(text: str, node: Node, place: _JsonPlace, nearby: str) -> Passage:
    answer = _ANSWERS.get(text[node.value_start : node.end].strip('"').lower()) if node.key else None
    # The top level's keys, such as "attributes" or "results", seldom add to a field's own name.
    owner = " ".join(place.path[1:][-1:] if answer else place.path[-1:])
    rendered, name = _render(text, node)[:_LONGEST_FIELD].rstrip("."), place.name
    body = " ".join(filter(None, (f"{name}," if name not in ("", rendered) else "", "" if name else owner, rendered)))
    passage = _passage(text[node.start : node.end], f"{body}.", nearby, node.key, answer)
    # The values are also read without their units, in case a unit was misread.
    if (without_units := _render(text, node, reads_units=False)[:_LONGEST_FIELD].rstrip(".")) != rendered:
        values = tuple(dict.fromkeys((*passage.values, *read_values(without_units))))
        passage = replace(passage, values=values, terms=passage.terms.union(terms(without_units)))
    if place.record is None or (place.in_list and not place.is_whole):
        return passage
    return replace(passage, record=place.record, field=" ".join((*place.path[place.record.depth :][-1:], rendered)))
