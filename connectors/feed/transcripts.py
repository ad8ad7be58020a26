"""Stores each message once, however often its client resends it, and notices when a user disputes an answer."""

import hashlib
from collections.abc import Sequence

from doubtline.connectors.database import Connection
from doubtline.connectors.feed import items
from doubtline.connectors.feed.tables import pack
from doubtline.connectors.identifiers import DIGEST_BYTES
from doubtline.schemas.events import Message
from doubtline.streams.detect.text.disputes import disputes

REFRESHED_AFTER = 3600  # seconds, after which a resent message starts its retention again


def add_transcript(db: Connection, messages: Sequence[Message], received: float) -> None:
    latest: dict[int, Message] = {}  # by turn; the choices of one response have the same turn
    question: tuple[int | None, str] = None, ""
    last_asked = max((each.turn for each in messages if each.role == "user"), default=None)
    # A request with no conversation id is a conversation of its own, named for its response.
    is_alone = any(each.gets_verdict and each.message_id.startswith(f"{each.conversation_id}:") for each in messages)
    for message in messages:
        before = latest.get(message.turn - 1)
        latest[message.turn] = message
        number = _stored_number(db, message, received)
        if number is None:
            exchange = objects_to = None
            if message.gets_verdict:
                exchange = _exchange_digest(question[1], message, is_alone)
            elif before and (before.role, message.role) == ("assistant", "user"):
                is_new = message.turn == last_asked or not is_alone
                if is_new and disputes(message.content, before.content):
                    objects_to = _exchange_digest(question[1], before, is_alone)
            place = [message.conversation_id, message.message_id, message.chain, before and before.chain, message.turn]
            number = db.execute(
                "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)",
                [
                    *place,
                    message.time,
                    received,
                    message.gets_verdict,
                    exchange,
                    objects_to,
                    question[0],
                    pack(message),
                ],
            ).lastrowid
            if digest := exchange or objects_to:
                _match_objections(db, digest)
            if message.gets_verdict:
                _refresh_items(db, message.conversation_id, message.message_id)
        if message.role == "user":
            question = number, message.content


def _stored_number(db: Connection, message: Message, received: float) -> int | None:
    """Finds a stored copy. History matches by chain. An answer has its own context, so it matches only itself."""
    for row in db.execute(
        "SELECT number, message_id, time, judged, received FROM messages WHERE conversation_id = ? AND chain = ?",
        [message.conversation_id, message.chain],
    ).fetchall():
        is_same = row["judged"] and row["message_id"] == message.message_id
        if not message.gets_verdict or (
            is_same and (message.message_id == message.chain or row["time"] == message.time)
        ):
            if received - row["received"] > REFRESHED_AFTER:
                db.execute("UPDATE messages SET received = ? WHERE number = ?", [received, row["number"]])
            return int(row["number"])
    return None


def _exchange_digest(question: str, answer: Message, is_alone: bool) -> bytes:
    scope = (answer.model, sorted(answer.labels.items())) if is_alone else answer.conversation_id
    return hashlib.sha256(repr((scope, question.strip(), answer.content.strip())).encode()).digest()[:DIGEST_BYTES]


def _match_objections(db: Connection, exchange: bytes) -> None:
    """Links each objection to the latest matching answer before it. The two may arrive in either order."""
    for objection in db.execute("SELECT * FROM messages WHERE objects_to = ?", [exchange]).fetchall():
        answer = db.execute(
            "SELECT number, conversation_id, message_id FROM messages WHERE exchange = ? "
            "AND (received <= ? OR conversation_id = ?) ORDER BY chain = ? DESC, number DESC LIMIT 1",
            [exchange, objection["received"], objection["conversation_id"], objection["parent"]],
        ).fetchone()
        if answer:
            db.execute("UPDATE messages SET disputed_by = ? WHERE number = ?", [objection["number"], answer["number"]])
            db.execute("UPDATE messages SET objects_to = NULL WHERE number = ?", [objection["number"]])
            _refresh_items(db, answer["conversation_id"], answer["message_id"])


def _refresh_items(db: Connection, conversation_id: str, message_id: str) -> None:
    query = "SELECT number FROM items WHERE conversation_id = ? AND message_id = ?"
    for (number,) in db.execute(query, [conversation_id, message_id]).fetchall():
        items.refresh(db, number)
