"""Reads the evidence as tables of whole records, so that a value can be checked against its own row and column."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from doubtline.streams.detect.text.language import apparent_language
from doubtline.streams.detect.text.literals import Node, parse_literal
from doubtline.streams.detect.text.memo import by_text
from doubtline.streams.detect.text.segments import is_rule, plain, table_cells
from doubtline.streams.detect.text.values import Value, read_values
from doubtline.streams.detect.text.words import terms

_OPENING = re.compile(r"""\[\s*[\[{("']|\{\s*["']|\w\(\s*\w+=""")
CELLS = 6000  # the most that are read for one answer, to bound the time
_MAX_SEPARATORS = 3 * CELLS  # A text with more is not read as tables.
_LONGEST_CELL = 120  # characters; a longer cell is prose, so its values do not belong to the column
_LONGEST_ROW = 50 * _LONGEST_CELL
_LONGEST_NAME = 6  # words; a longer cell is not a header or a row's name


@dataclass(frozen=True, slots=True)
class TableCell:
    column: str  # as words; a position such as "#2" if the table has no header
    text: str
    values: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class Record:
    quote: str  # verbatim
    cells: tuple[TableCell, ...]
    names: tuple[frozenset[str], ...]  # the ways to name it: each is the words or the id in one of its cells


Table = tuple[Record, ...]
_Row = tuple[str, list[tuple[str, str]]]  # its quote, and each cell's column and text


def name_words(text: str, values: Sequence[Value]) -> frozenset[str]:
    """The words, ids and dates by which a text can refer to a record."""
    exact = [each.key or str(each.readings[0][1:]) for each in values if each.key or each.kind == "date"]
    for each in values:
        text = text.replace(each.text, " ") if each.key or each.kind == "date" else text
    return frozenset([*terms(text), *exact, *re.findall(r"(?<=[a-z] )(?:\d{1,4}|[A-Z])\b(?![.,]\d)", text)])


@by_text
def read_tables(text: str) -> tuple[Table, ...]:
    """The tables in JSON, Python's printed rows, Markdown, CSV and similar formats."""
    found: list[list[_Row]] = []
    if sum(map(text.count, ",|\t;")) > _MAX_SEPARATORS:
        return ()
    position, literal_length = 0, 0
    for _ in range(CELLS):
        if not (opening := _OPENING.search(text, position)):
            break
        root, position = parse_literal(text, opening.start())
        position = max(position, opening.end())
        if root:
            found += _in_literal(text, root, [], is_root=True)
            literal_length += root.end - root.start
    if literal_length < len(text) / 2:
        found += rows_in_lines(text, "|\t,;")
    sizes = accumulate(sum(len(cells) for _, cells in rows) for rows in found)
    kept = [rows for rows, size in zip(found, sizes, strict=True) if rows and size <= CELLS]
    return tuple(_table(rows, apparent_language(text)) for rows in kept)


def _table(rows: list[_Row], language: str) -> Table:
    read = [
        [TableCell(column, text, read_values(text, language)) for column, text in cells if len(text) <= _LONGEST_CELL]
        for _, cells in rows
    ]
    # A column names the rows if most of its cells are distinct. A first column of years or ids names them too.
    distinct = Counter(column for column, _ in {(cell.column, cell.text) for cells in read for cell in cells})

    def names(cells: list[TableCell]) -> Iterator[frozenset[str]]:
        for place, cell in enumerate(cells):
            if distinct[cell.column] > len(rows) / 2 and len(cell.text.split()) <= _LONGEST_NAME:
                is_figure = any(each.text == cell.text and each.kind in ("amount", "time") for each in cell.values)
                if not is_figure:
                    yield name_words(cell.text, cell.values)
                elif place == 0 and re.fullmatch(r"\d{4,}", cell.text):
                    yield frozenset([cell.text])

    return tuple(
        Record(quote, tuple(cells), tuple(filter(None, names(cells))))
        for (quote, _), cells in zip(rows, read, strict=True)
    )


def _in_literal(text: str, node: Node, header: list[str], is_root: bool = False) -> Iterator[list[_Row]]:
    inner = [child for child in node.children if child.is_container]
    if is_root and not inner:
        yield [_row(text, node, [])] if all(child.key for child in node.children) else []
        return
    is_list = not any(child.key for child in node.children)
    if is_list and inner and _is_header(text, inner[0]) and not all(_is_header(text, each) for each in inner):
        header, inner = _column_names(text, inner[0]), inner[1:]
    # An object whose members have the same keys is a table too, and each member's own key names it.
    shapes = {tuple(each.key for each in child.children) for child in inner}
    if len(inner) > 1 and (is_list or (len(shapes) == 1 and len(inner) == len(node.children))):
        yield [_row(text, child, header) for child in inner]
    for child in inner:
        if re.search("col|head|field", child.key, re.I):
            header = _column_names(text, child)
        else:
            yield from _in_literal(text, child, header)


def _is_header(text: str, node: Node) -> bool:
    return all(
        each.is_string(text) and not each.key and not re.search(r"\d", each.value(text)) for each in node.children
    )


def _column_names(text: str, node: Node) -> list[str]:
    return [next((leaf.value(text) for leaf in child.leaves()), "").replace("_", " ") for child in node.children]


def _row(text: str, node: Node, header: list[str]) -> _Row:
    cells = [("name", node.key)] if node.key else []
    for place, child in enumerate(node.children):
        column = child.key or (header[place] if len(header) == len(node.children) else f"#{place}")
        for leaf in child.leaves():
            cells.append((column if leaf is child else f"{column} {leaf.key}".strip(), leaf.value(text)))
    return text[node.start : node.end], cells


def rows_in_lines(text: str, separators: str) -> Iterator[list[_Row]]:
    """Each run of three or more lines that one separator cuts into the same number of cells."""
    lines = [each.strip("\r") for each in text.split("\n") if not (is_rule(each) and "-" in each)]
    for separator in (each for each in separators if text.count(each) >= 3):
        split = ((line, _cells(line, separator)) for line in lines)
        for width, group in groupby(split, key=lambda each: len(each[1])):
            (_, header), *rows = group
            is_header = not any(each.endswith(".") or len(each.split()) > _LONGEST_NAME for each in header)
            if width > 1 and len(rows) > 1 and is_header:
                columns = [each.replace("_", " ") or f"#{place}" for place, each in enumerate(header)]
                yield [(line.strip(), list(zip(columns, cells, strict=True))) for line, cells in rows]


def _cells(line: str, separator: str) -> list[str]:
    if separator not in line or len(line) > _LONGEST_ROW or "\r" in line:
        return []
    if separator == "|":
        return [plain(line[start:end]) for start, end in table_cells(line, 0, len(line))]
    return [plain(each) for each in next(csv.reader([line], delimiter=separator))]
