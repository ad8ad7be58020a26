"""An item is one answer: its current verdict, and its review status."""

import json
from collections.abc import Sequence
from sqlite3 import Row
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from doubtline.connectors.database import Connection
from doubtline.connectors.feed.tables import next_change, pack, unpack
from doubtline.connectors.phrases import truncated
from doubtline.connectors.wording import Part, parts_of, wording_of
from doubtline.schemas.events import Action, Message, Outcome, Subject, Verdict
from doubtline.streams.stats import checked_claims, is_unchecked

Status = Literal["open", "confirmed", "dismissed", "unqueued"]
Reason = Literal["warning", "flagged", "disputed", "sampled"]
_REASONS: tuple[Reason, ...] = ("warning", "flagged", "disputed", "sampled")
_EXCERPT_CHARACTERS = 200  # enough to fill a row of the queue
_LEAD_CHARACTERS = 40  # before the mark, so that the mark is on the row's first line
_QUESTION_CHARACTERS = 2000  # of the question, for the text filter to search


class Entry(Struct):
    """One thing that a moderator did."""

    revision: int
    time: float
    reviewer: str
    action: Action
    outcome: Outcome
    note: str
    id: str


class Standing(Struct):
    number: int  # stays the same from the early warning on
    status: Status
    reason: Reason | None
    received: float
    excerpt: str | None  # None until the answer's text has come
    mark: tuple[int, int] | None  # the first finding's place in the excerpt
    checked: int  # how many of its claims were checked
    reviews: list[Entry]
    decision: Entry | None  # the latest that was not undone
    revision: int  # ahead of the verdict's own until a worker has processed the latest review
    changed: int


class Item(Verdict, frozen=True, kw_only=True):
    feed: Standing


class _Text(NamedTuple):
    excerpt: str | None
    words: str  # that the text filter searches
    mark_start: int | None = None
    mark_end: int | None = None


class NotFoundError(LookupError):
    pass


def row_named(db: Connection, verdict_id: str) -> Row:
    """Finds an item's row by the id of any of its verdicts."""
    query = "SELECT items.*, revision FROM verdicts JOIN items ON number = item WHERE id = ?"
    row: Row | None = db.execute(query, [verdict_id]).fetchone()
    if row is None:
        raise NotFoundError("there is no such verdict; it may have been forgotten, or have passed its retention")
    return row


def item_of(db: Connection, row: Row) -> Item:
    verdict, reviews = verdicts_of(db, row["number"])[-1], reviews_of(db, row["number"])
    query = "SELECT excerpt, mark_start, mark_end FROM texts WHERE item = ?"
    excerpt, start, end = db.execute(query, [row["number"]]).fetchone()
    standing = Standing(
        row["number"],
        row["status"],
        next((reason for reason in _REASONS if row[reason]), None),
        row["received"],
        excerpt,
        None if start is None else (start, end),
        checked_claims(verdict),
        reviews,
        next(reversed(standing_decisions(reviews)), None),
        max([verdict.revision, *(each.revision for each in reviews)]),
        row["changed"],
    )
    return Item(**asdict(verdict), feed=standing)


def verdicts_of(db: Connection, number: int) -> list[Verdict]:
    rows = db.execute("SELECT body FROM verdicts WHERE item = ? ORDER BY revision, rowid", [number])
    return [unpack(body, Verdict) for (body,) in rows]


def automatic(verdicts: list[Verdict]) -> Verdict:
    """What the detector said, before any moderator."""
    return next((each for each in reversed(verdicts) if each.stage != "moderator"), verdicts[0])


def reviews_of(db: Connection, number: int) -> list[Entry]:
    query = f"SELECT {', '.join(Entry.__struct_fields__)} FROM reviews WHERE item = ? ORDER BY revision, time"
    return [Entry(*row) for row in db.execute(query, [number])]


def standing_decisions(reviews: Sequence[Entry]) -> list[Entry]:
    """The moderators' decisions that have not been undone."""
    decisions: list[Entry] = []
    for review in reviews:
        if review.action == "undo":
            del decisions[-1:]
        elif review.action != "note":
            decisions.append(review)
    return decisions


def answer_row(db: Connection, subject: Subject) -> Row | None:
    """Finds an answer's row. Callers can use a response's id twice, and then only the time tells the answers apart."""
    row: Row | None = db.execute(
        "SELECT * FROM messages WHERE conversation_id = ? AND message_id = ? AND turn = ? AND judged "
        "AND (time IS ?4 OR message_id = chain) ORDER BY number DESC",
        [subject.conversation_id, subject.message_id, subject.turn, subject.time],
    ).fetchone()
    return row


def create(db: Connection, verdict: Verdict, received: float, latency: float | None, sampled: bool) -> int:
    columns, text = _derive(db, [verdict], [], sampled)
    columns |= {"received": received, "latency": latency}
    query = f"INSERT INTO items ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    number = db.execute(query, list(columns.values())).lastrowid
    assert number is not None
    db.execute("INSERT INTO texts VALUES (?, ?, ?, ?, ?)", [number, *text])
    add_verdict(db, number, verdict)
    return number


def add_verdict(db: Connection, number: int, verdict: Verdict) -> None:
    db.execute("INSERT INTO verdicts VALUES (?, ?, ?, ?)", [verdict.id, number, verdict.revision, pack(verdict)])


def refresh(db: Connection, number: int) -> None:
    """Rebuilds the item from its stored parts, so that the order in which its parts came does not matter."""
    [sampled] = db.execute("SELECT sampled FROM items WHERE number = ?", [number]).fetchone()
    columns, text = _derive(db, verdicts_of(db, number), reviews_of(db, number), sampled)
    assignments = ", ".join(f"{name} = ?" for name in columns)
    db.execute(f"UPDATE items SET {assignments} WHERE number = ?", [*columns.values(), number])
    db.execute("REPLACE INTO texts VALUES (?, ?, ?, ?, ?)", [number, *text])


def _derive(
    db: Connection, verdicts: list[Verdict], reviews: list[Entry], sampled: bool
) -> tuple[dict[str, Any], _Text]:
    verdict, current = automatic(verdicts), verdicts[-1]
    answer = answer_row(db, verdict)
    warning = verdict.stage == "token"
    flagged = verdict.decision != "ALLOW" and not warning
    disputed = bool(answer and answer["disputed_by"])
    outcome = reviews[-1].outcome if reviews else "open"
    is_queued = warning or flagged or sampled or disputed
    columns = {
        **{name: getattr(verdict, name) for name in ("conversation_id", "message_id", "turn", "time", "origin")},
        "changed": next_change(db),
        "revised": len(verdicts) > 1 or bool(reviews),
        "model": verdict.model,
        "labels": json.dumps(verdict.labels, ensure_ascii=False),
        "types": json.dumps(sorted({each.type for each in verdict.findings}), ensure_ascii=False),
        "decision": current.decision,
        "risk": verdict.risk,
        "emotion": current.emotion.current,
        "status": outcome if is_queued or outcome != "open" else "unqueued",
        "warning": warning,
        "flagged": flagged,
        "sampled": sampled,
        "disputed": disputed,
        "unchecked": is_unchecked(verdict),
    }
    return columns, _text(db, verdict, answer, reviews)


def _text(db: Connection, verdict: Verdict, answer: Row | None, reviews: list[Entry]) -> _Text:
    words = [verdict.conversation_id, *(each.reason for each in verdict.findings), *(each.note for each in reviews)]
    if not answer:
        return _Text(None, searchable(" ".join(words)))
    parts = parts_of(wording_of(unpack(answer["body"], Message)), verdict.findings[:1])
    words += (each.text for each in parts)
    for (body,) in db.execute("SELECT body FROM messages WHERE number = ?", [answer["question"]]):
        words.append(unpack(body, Message).content[:_QUESTION_CHARACTERS])
    shown = min(parts, key=lambda each: (not each.marks, each.kind == "reasoning"), default=Part("answer", "", []))
    excerpt, mark = _excerpt(shown)
    return _Text(excerpt, searchable(" ".join(words)), *mark or (None, None))


def _excerpt(part: Part) -> tuple[str, tuple[int, int] | None]:
    """The words around the mark, after the tool's name if it is a call, and where the mark lies in them."""
    text, (first, last) = part.text, part.marks[0] if part.marks else (0, 0)
    name = text[: text.find("(") + 1][:_LEAD_CHARACTERS] if part.kind == "call" else ""
    start = 0
    if first > len(name) + _LEAD_CHARACTERS:
        start = text.find(" ", first - _LEAD_CHARACTERS, first) + 1 or first - _LEAD_CHARACTERS
    opening = f"{name}…" if start else ""
    excerpt = opening + truncated(text[start:], _EXCERPT_CHARACTERS)
    shift = len(opening) - start
    return excerpt, (first + shift, min(last, start + _EXCERPT_CHARACTERS) + shift) if part.marks else None


def searchable(text: str) -> str:
    return " ".join(text.replace("\0", " ").casefold().split())
