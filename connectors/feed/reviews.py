"""Stores reviews and sends them to Kafka. Refuses a review that would overwrite a decision its author has not seen."""

import threading
import time
import uuid
from typing import Annotated, Self

from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field, model_validator

from doubtline.connectors.database import Connection, Database
from doubtline.connectors.feed import items
from doubtline.connectors.feed.items import Entry, Item
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.schemas import codec
from doubtline.schemas.events import Action, Outcome, Review
from doubtline.streams.engines.faust.origins import Origin

LOCAL = "local"  # the reviewer while there are no users
_MOST_REVIEWS = 200  # of one answer, since every response with that answer includes them all
_OVERRULINGS_SECONDS = 7 * 86400  # long enough to be seen after a few days off
_SEND_BATCH = 50  # reviews
_POLL_SECONDS, _RETRY_SECONDS = 0.1, 30
ReviewId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    outcome: Action = Field(default="note", description="`confirmed`: it is made up. `dismissed`: it is fine.")
    note: str = Field(default="", max_length=2000)
    seen: int | None = Field(
        default=None, description="The `feed.revision` that was shown; by default the named verdict's."
    )
    id: ReviewId | None = Field(default=None, description="A random id for this review, so that it is safe to resend.")
    undoes: ReviewId | None = Field(default=None, description="Undo only if this review is the decision that stands.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.outcome == "note" and not self.note.strip():
            raise ValueError("give an outcome or a note")
        if self.undoes and self.outcome != "undo":
            raise ValueError("`undoes` needs the outcome `undo`")
        return self


class Overruling(Struct):
    item: Item
    own: Entry
    by: Entry


class Overrulings(Struct):
    overrulings: list[Overruling]


class ReviewConflictError(Exception):
    def __init__(self, cause: str, item: Item) -> None:
        super().__init__(cause)
        self.item = item


def act(db: Connection, verdict_id: str, reviewer: str, asked: Decision) -> Item:
    row = items.row_named(db, verdict_id)
    item = items.item_of(db, row)
    action, note, standing = asked.outcome, asked.note.strip(), item.feed.decision
    if earlier := db.execute("SELECT item, reviewer FROM reviews WHERE id = ?", [asked.id]).fetchone():
        if tuple(earlier) != (row["number"], reviewer):
            raise ReviewConflictError("Another review has this id.", item)
        return item
    if row["warning"]:
        raise ReviewConflictError("This is an early warning. The answer can be reviewed once it has its verdict.", item)
    if len(item.feed.reviews) >= _MOST_REVIEWS:
        raise ReviewConflictError(f"This answer has had {_MOST_REVIEWS} reviews, which is the limit.", item)
    if standing and (standing.outcome, standing.reviewer) == (action, reviewer) and not asked.id:
        if not note or note == standing.note:  # a request that was sent again
            return item
        action = "note"
    if action != "note":
        _refuse_clash(item, reviewer, asked, row["revision"])
    review = Review(
        conversation_id=item.conversation_id,
        id=asked.id or uuid.uuid4().hex,
        revision=item.feed.revision + 1,
        time=time.time(),
        reviewer=reviewer,
        action=action,
        outcome=_outcome_after(item, action),
        note=note,
        verdict=items.automatic(items.verdicts_of(db, row["number"])),
    )
    add_review(db, row["number"], review, is_sent=False)
    return items.item_of(db, items.row_named(db, verdict_id))


def _refuse_clash(item: Item, reviewer: str, asked: Decision, named_revision: int) -> None:
    standing = item.feed.decision
    if standing is None:
        if asked.outcome == "undo":
            raise ReviewConflictError("There is no decision to undo.", item)
        return
    last = next(each for each in reversed(item.feed.reviews) if each.action != "note")
    if asked.undoes:
        is_unseen = asked.undoes != standing.id
    else:
        # A script may change its own decision without sending `seen`. With no logins, everyone has the same name,
        # so only an undo is accepted that way.
        is_own = asked.seen is None and last.reviewer == reviewer and last.action != "undo"
        is_excused = asked.outcome == standing.outcome or (is_own and (reviewer != LOCAL or asked.outcome == "undo"))
        is_unseen = not is_excused and last.revision > (named_revision if asked.seen is None else asked.seen)
    if is_unseen:
        raise ReviewConflictError(
            f"{standing.reviewer} {standing.outcome} this answer, and you had not seen that.", item
        )


def _outcome_after(item: Item, action: Action) -> Outcome:
    if action in ("confirmed", "dismissed"):
        return action
    decisions = items.standing_decisions(item.feed.reviews)
    left = decisions[:-1] if action == "undo" else decisions
    return left[-1].outcome if left else "open"


def overrulings(db: Connection, reviewer: str, now: float) -> Overrulings:
    """The answers on which someone else has lately changed this reviewer's decision, the latest first."""
    query = (
        "SELECT * FROM items WHERE number IN (SELECT item FROM reviews later WHERE time > ?1 AND reviewer != ?2 "
        "AND EXISTS (SELECT 1 FROM reviews WHERE item = later.item AND revision < later.revision AND reviewer = ?2))"
    )
    found = []
    for row in db.execute(query, [now - _OVERRULINGS_SECONDS, reviewer]).fetchall():
        item = items.item_of(db, row)
        actions = [each for each in item.feed.reviews if each.action != "note"]
        own = next((each for each in reversed(actions) if each.reviewer == reviewer), None)
        if own and own.action != "undo" and own.outcome != item.feed.status:
            found.append(Overruling(item, own, actions[-1]))
    return Overrulings(sorted(found, key=lambda each: -each.by.time))


def add_review(db: Connection, number: int, review: Review, is_sent: bool) -> None:
    fields = [review.id, number, review.revision, review.time, review.reviewer, review.action, review.outcome]
    event = None if is_sent else codec.encode(review)
    if db.execute(
        "INSERT OR IGNORE INTO reviews VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [*fields, review.note, event]
    ).rowcount:
        items.refresh(db, number)


def send_reviews(database: Database, cluster: Cluster, stop: threading.Event) -> None:
    """Sends stored reviews to Kafka until stopped. During an outage they wait in the database."""
    publisher = Publisher(cluster, spools=False)  # the database is the spool
    while not stop.wait(_POLL_SECONDS):
        with database.read() as db:
            waiting = db.execute(
                "SELECT id, conversation_id, received, unsent FROM reviews JOIN items ON number = item "
                f"WHERE unsent IS NOT NULL ORDER BY reviews.time LIMIT {_SEND_BATCH}"
            ).fetchall()
        dropped = publisher.dropped
        for _, conversation_id, received, event in waiting:
            # The review carries its answer's time, so an order to forget covers it even if it was made after the order.
            publisher.put("assessments", conversation_id.encode(), event, Origin("reviews", 0, received, is_late=True))
        publisher.flush(None)
        if publisher.dropped > dropped:  # the publisher has logged the cause
            stop.wait(_RETRY_SECONDS)
        elif waiting:
            with database.write() as db:
                db.executemany("UPDATE reviews SET unsent = NULL WHERE id = ?", [[row["id"]] for row in waiting])
