"""Finds a table's header among its first rows, for text files and workbooks alike."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from doubtline.connectors.logs.formats import format_of
from doubtline.connectors.logs.formats.columns import ADVICE, count_known, listed, renamed
from doubtline.connectors.logs.formats.values import is_role, plain
from doubtline.connectors.logs.records import FileError, Json

HEADER_LINES = 30  # titles and export details may stand above the header


class Header(NamedTuple):
    lines_above: int
    names: list[str]
    separator: str = ""
    needed: int = 0  # the fewest cells that a row must have; some programs omit trailing empty cells

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))

    def is_filler(self, cells: Sequence[str]) -> bool:
        """Whether a row is blank, or is the header again."""
        return not "".join(cells).strip() or [each.strip() for each in cells] == self.names

    def row(self, cells: Sequence[str]) -> Json:
        row: Json = {}
        for name, cell in zip(self.names, cells, strict=False):
            while name and name in row:
                name += " "  # a repeated name stays a column of its own, and still reads as the same name
            if name:
                row[name] = cell
        return row


def choose_header(candidates: Sequence[Header], columns: Mapping[str, str]) -> Header | None:
    """None if nothing looks like a table. A table that is not a log raises an error that lists its columns."""
    if fitting := [each for each in candidates if _fits(each.names, columns) and not _is_data(each, candidates)]:
        header = max(fitting, key=lambda each: count_known(each.names, columns))
        _check_named(header.names, columns)
        sizes = range(len(header.names) + 1)
        return header._replace(needed=bisect_left(sizes, True, key=lambda size: _fits(header.names[:size], columns)))
    widest = max(candidates, key=lambda each: each.width, default=None)
    if widest is None or len(widest.names) < 2:
        return None
    _check_named(widest.names, columns)
    raise FileError(f"its columns are {listed(widest.names)}; {ADVICE}")


def _is_data(row: Header, candidates: Sequence[Header]) -> bool:
    """Whether a row under an unknown header is data. Its `assistant` may be a role, and not a column's name."""
    above = (each for each in candidates if each.lines_above < row.lines_above and each.separator == row.separator)
    is_all_roles = count_known([name for name in row.names if not is_role(name)], {}) == 0
    return is_all_roles and sum(map(is_role, row.names)) == 1 and any(each.width >= row.width for each in above)


def _fits(names: Sequence[str], columns: Mapping[str, str]) -> bool:
    return format_of(renamed(dict.fromkeys(names, ""), columns)) is not None


def _check_named(names: Sequence[str], columns: Mapping[str, str]) -> None:
    for field, column in columns.items():
        if column and plain(column) not in map(plain, names):
            raise FileError(f"--columns {field}={column}: there is no such column among {listed(names)}")
        if column and names.count(column) > 1:
            raise FileError(f"two columns are named {column!r}; rename one")
