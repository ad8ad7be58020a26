"""Finds items by filter: a page at a time, or as they change."""

import json
from sqlite3 import Row
from typing import Annotated, Any, Literal

from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field

from doubtline.connectors.database import Connection
from doubtline.connectors.feed.items import Item, Reason, Status, item_of, searchable
from doubtline.connectors.feed.tables import latest_change
from doubtline.schemas.events import Decision

Name = Annotated[str, Field(max_length=256)]
Label = Annotated[str, Field(max_length=1000, pattern="=")]
Cursor = Annotated[str, Field(pattern=r"^-?\d{1,20}(\.\d{1,30})?(e-\d{1,3})?_\d{1,18}$")]
# Each is a column, and whether it is descending.
_ORDERS = {"risk": ("risk", True), "newest": ("received", True), "oldest": ("received", False)}
_REASONS = {
    "warning": "warning",
    "flagged": "flagged",
    "disputed": "disputed",
    "sampled": "sampled AND NOT flagged AND NOT warning",
}
_COUNT_LIMIT = 1000  # an exact count would make the first page slower as the queue grows
_CHANGES_AT_ONCE = 500
_PAGE_ITEMS, _CONVERSATION_PAGE_ITEMS = 50, 1000  # the defaults of `Search.limit`


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter would otherwise match everything

    status: Status | Literal["all"] = "all"
    reason: Reason | None = Field(default=None, description="Why it is in the queue.")
    decision: Decision | None = Field(default=None, description="Of the current verdict.")
    type: Name | None = Field(default=None, description="Of any finding.")
    model: Name | None = None
    label: list[Label] = Field(default=[], max_length=10, description="KEY=VALUE. All must match.")
    origin: Name | None = Field(default=None, description="`live` or `replay`.")
    conversation_id: Name | None = None
    text: Name | None = Field(
        default=None, description="In the answer, its question, findings, notes or conversation id."
    )
    since: float | None = Field(
        default=None, ge=0, lt=2**62, description="First stored at or after this time, in seconds since 1970."
    )

    def where(self) -> tuple[str, list[Any]]:
        # The plus keeps SQLite from preferring the status index to the conversation's.
        status = "+status" if self.conversation_id else "status"
        tests = {
            f"{status} = ?": None if self.status == "all" else self.status,
            **{f"{name} = ?": getattr(self, name) for name in ("decision", "model", "origin", "conversation_id")},
            "received >= ?": self.since,
            "instr(types, ?)": self.type and json.dumps(self.type, ensure_ascii=False),
            "instr((SELECT words FROM texts WHERE item = number), ?)": self.text and searchable(self.text),
        }
        clauses, values = [each for each in tests if tests[each]], [each for each in tests.values() if each]
        for label in self.label:
            clauses.insert(0, "EXISTS (SELECT 1 FROM json_each(labels) WHERE key = ? AND value = ?)")
            values[:0] = label.split("=", 1)
        return " AND ".join([_REASONS[self.reason] if self.reason else "1", *clauses]), values


class Search(Filters):
    sort: Literal["risk", "newest", "oldest"] | None = Field(
        default=None, description="`newest`; in a conversation, `oldest`."
    )
    limit: int | None = Field(default=None, ge=1, le=1000, description="50; in a conversation, 1,000.")
    after: Cursor | None = Field(default=None, description="A `next`.")
    before: Cursor | None = Field(default=None, description="A `previous`.")
    around: Name | None = Field(
        default=None, description="A verdict's id. Gives its answer, matching or not, and up to `limit` on each side."
    )


class Change(Struct):
    item: Item
    matches: bool


class Page(Struct):
    items: list[Item]
    next: str | None
    total: int | None  # with no `after` or `before`; up to 1,000
    change: int  # where to start the event stream, so that no change is missed
    previous: str | None = None  # with `around` or `before`
    around: Change | None = None  # the item that `around` names, if it is still stored


def page(db: Connection, search: Search) -> Page:
    column, descending = _ORDERS[search.sort or ("oldest" if search.conversation_id else "newest")]
    limit = search.limit or (_CONVERSATION_PAGE_ITEMS if search.conversation_id else _PAGE_ITEMS)
    where, values = search.where()

    def cursor_of(row: Row) -> str:
        return f"{row[column]!r}_{row['number']}"

    def read_beyond(cursor: str | None, descending: bool) -> tuple[list[Row], str | None]:
        """The rows beyond the cursor, and the cursor to go on from if there are more."""
        direction, beyond = ("DESC", "<") if descending else ("ASC", ">")
        value, _, number = (cursor or "").partition("_")
        test, place = (f"({column}, number) {beyond} (?, ?)", [float(value), int(number)]) if cursor else ("1", [])
        order = f"{column} {direction}, number {direction}"
        query = f"SELECT * FROM items WHERE {where} AND {test} ORDER BY {order} LIMIT {limit + 1}"
        rows = db.execute(query, [*values, *place]).fetchall()
        return rows[:limit], cursor_of(rows[limit - 1]) if len(rows) > limit else None

    query = f"SELECT *, ({where}) AS matches FROM items WHERE number = (SELECT item FROM verdicts WHERE id = ?)"
    anchor = db.execute(query, [*values, search.around]).fetchall()
    before, after = (cursor_of(anchor[0]),) * 2 if anchor else (search.before, search.after)
    earlier, previous = read_beyond(before, not descending) if before else ([], None)
    later, following = read_beyond(after, descending) if after or not before else ([], None)
    rows = [*reversed(earlier), *anchor, *later]
    around = next((Change(item_of(db, row), bool(row["matches"])) for row in anchor), None)
    total = None
    if not (search.before or search.after):
        total = count(db, search) if following or previous else len(rows) - bool(around and not around.matches)
    return Page([item_of(db, row) for row in rows], following, total, latest_change(db), previous, around)


def count(db: Connection, filters: Filters) -> int:
    where, values = filters.where()
    return int(
        db.execute(f"SELECT count(*) FROM (SELECT 1 FROM items WHERE {where} LIMIT {_COUNT_LIMIT})", values).fetchone()[
            0
        ]
    )


def changes(db: Connection, filters: Filters, after: int) -> tuple[list[tuple[int, Change | str]], int]:
    """Returns changed items that match or may have matched, forgotten conversations, and the last change covered."""
    until = latest_change(db)
    where, values = filters.where()
    rows = db.execute(
        f"SELECT *, ({where}) AS matches FROM items INDEXED BY items_by_change "
        f"WHERE changed > ? AND (revised OR matches) ORDER BY changed LIMIT {_CHANGES_AT_ONCE}",
        [*values, after],
    ).fetchall()
    if len(rows) == _CHANGES_AT_ONCE:
        until = rows[-1]["changed"]
    found: list[tuple[int, Change | str]] = [
        (row["changed"], Change(item_of(db, row), bool(row["matches"]))) for row in rows
    ]
    query = "SELECT changed, conversation_id FROM forgotten WHERE changed > ? AND changed <= ?"
    found += map(tuple, db.execute(query, [after, until]))
    return sorted(found, key=lambda each: each[0]), until
