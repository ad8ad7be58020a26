"""Cuts a run of a prompt's lines into its passages, and takes each one's marker and fields off it."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from doubtline.streams.detect.evidence import instructions
from doubtline.streams.detect.evidence.blocks import Block
from doubtline.streams.detect.evidence.lines import LONGEST_REQUEST, Line, is_field, is_short, read_line
from doubtline.streams.detect.text.literals import JSON_STRING
from doubtline.streams.detect.text.segments import Span, trim
from doubtline.streams.detect.text.words import word_count

_LINES_BEFORE_SERIES = 6  # lines allowed before the first marker, such as a result count or the first result's fields
_MARKER_PADDING = 8  # characters of decoration; a longer marker holds a title or an address


def passages_in(text: str, region: list[Line]) -> Iterator[Block]:
    """Cuts at repeated markers. Without those, cuts at a repeated label, or else at rules, headings or blank lines."""
    while len(region) > 1 and region[0].is_bare and not region[0].id and region[1].is_marked:
        region = region[1:]  # the heading of the whole series
    first = region[0]
    counts = Counter(line.shape or line.name for line in region)
    marked = next((line.shape for line in region[:_LINES_BEFORE_SERIES] if line.is_marked), "")
    series = marked or (first.shape if counts[first.shape] > 1 else "")
    label = "" if series else _opening_label(region)
    has_rules, has_headings = any(line.is_rule for line in region), any(line.is_bare for line in region)
    groups: list[list[Line]] = []
    seen: set[str | None] = set()
    for line, before in zip(region, [first, *region], strict=False):
        if series:
            opens = line.shape == series and line.id not in seen
            seen.add(line.id if opens else None)
        elif label:
            opens = line.name == label
        else:
            is_paragraph = line.is_after_blank and not before.is_bare and (line.is_bare or not has_headings)
            opens = before.is_rule if has_rules else is_paragraph and not is_field(text, before)
        if opens or not groups:
            groups.append([])
        groups[-1].append(line)
    for group in groups:
        inner = [line for line in group if not line.is_rule]
        if has_rules and not series and not label and _opening_label(inner):  # a list of records between two rules
            yield from passages_in(text, inner)
        elif block := _block(text, group, bool(series) and group[0].shape == series, bool(label) and len(groups) > 1):
            yield block


def _opening_label(lines: list[Line]) -> str:
    """A label that is in the first two lines and is repeated, like "Title:" in a list of results."""
    counts = Counter(line.name for line in lines if line.name and not line.shape)
    return next((line.name for line in lines[:2] if not line.shape and counts[line.name] > 1), "")


def _block(text: str, lines: list[Line], is_numbered: bool, is_repeated: bool) -> Block | None:
    head, notes = lines[0], list[Span]()
    rule = max((index for index, line in enumerate(lines) if line.is_rule), default=0)
    if rule and word_count(text[lines[rule].end : lines[-1].end]) <= LONGEST_REQUEST:  # the rest is not passage text
        lines = lines[:rule]
    if is_numbered:
        if head.body - head.start > len(f"{head.name} [{head.id}]: ") + _MARKER_PADDING:
            notes.append((head.start, head.body))
        lines = lines[1:] if head.is_bare else [read_line(text, head.body, head.end, False), *lines[1:]]
    has_fields = False
    while len(lines) > 1 and lines[0].name and not lines[0].shape and not lines[0].is_bare:
        is_before_text = bool(lines[1].name or lines[1].is_after_blank)
        if not is_field(text, lines[0]) and not (is_before_text and is_short(text, lines[0])):
            break
        has_fields |= is_field(text, lines[0])
        notes.append((lines[0].start, lines[0].end))
        lines = lines[1:]
    after = list(takewhile(lambda line: line.name and not line.shape and is_short(text, line), lines[:0:-1]))
    if any(is_field(text, line) for line in after):
        has_fields, lines = True, lines[: -len(after)]
        notes += [(line.start, line.end) for line in reversed(after)]
    if not lines:
        return None
    # Among fields, the text has a label too, as in "Content: ...".
    is_labelled = has_fields or (is_repeated and instructions.labels_sources(lines[0].name))
    is_labelled = is_labelled and not lines[0].shape and not lines[0].is_bare
    start, end = trim(text, lines[0].body if is_labelled else lines[0].start, lines[-1].end)
    is_marked = head.is_marked or (has_fields and (is_repeated or is_numbered))
    is_quoted = is_labelled and bool(JSON_STRING.fullmatch(text, start, end))  # a quoted YAML string
    start, end = (start + 1, end - 1) if is_quoted else (start, end)
    own_id = head.id if is_numbered else None
    return Block(start, end, own_id, is_marked, is_escaped=is_quoted, notes=tuple(notes)) if start < end else None
