"""All that a moderator needs to judge one answer."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from sqlite3 import Row

from msgspec import Struct
from msgspec.structs import replace

from doubtline.connectors.database import Connection
from doubtline.connectors.feed import items
from doubtline.connectors.feed.gaps import Gap, explain
from doubtline.connectors.feed.items import Item
from doubtline.connectors.feed.tables import unpack
from doubtline.schemas.events import Document, Evidence, FoundPassage, Message, Role, ToolCall, Verdict
from doubtline.streams import limits
from doubtline.streams.detect import confidence
from doubtline.streams.detect.checks.tokens import align
from doubtline.streams.detect.text.reasoning import reasoning_spans

_TURN_DIGITS = 12  # a source is free text, and int() refuses a very long number
_HISTORY_TURNS = 100  # shown before the answer
_SHOWN_CHARACTERS = 20_000  # of an earlier turn, a call or a passage
_MOST_LISTED = 100  # calls, or passages, of one turn
_QUOTE_MARGIN = 160  # characters on each side of a quote
_TRAIL_ANSWERS = 60


class ShownMessage(Struct):
    turn: int
    role: Role
    text: str
    tool_calls: list[ToolCall]
    context: list[Document] | None
    attachments: int
    reasoning: str | None  # from a separate field
    reasoning_spans: list[tuple[int, int]]  # of reasoning inside the text
    more_calls: int  # how many were left off the end
    more_context: int


class Shade(Struct):
    start: int
    end: int
    probability: float


class QuotedPassage(Struct):
    """A quote with the words around it."""

    source: str
    before: str
    quote: str
    after: str


class Point(Struct):
    id: str
    turn: int
    risk: float
    bias: float
    flagged: bool


class Detail(Struct):
    item: Item
    automatic: Verdict  # before any moderator
    history: list[ShownMessage]
    answer: ShownMessage | None  # None until its text has come
    reply: ShownMessage | None
    passages: list[list[QuotedPassage]]  # for each finding of `automatic`
    tokens: list[Shade]
    trail: list[Point]
    found: list[Document]  # the text of each of `automatic.passages`, with its source as the id
    gaps: list[Gap]  # `automatic.unchecked` in plain words, each said once


def detail(db: Connection, verdict_id: str) -> Detail:
    row = items.row_named(db, verdict_id)
    verdict = items.automatic(items.verdicts_of(db, row["number"]))
    stored = items.answer_row(db, verdict)
    path = list(islice(path_back(db, stored), _HISTORY_TURNS + 1)) if stored else []
    reply = stored and _reply(db, stored)
    texts = {each.turn: each.content for each in path}
    found = {each.source: _passage_text(each, texts) for each in verdict.passages}
    return Detail(
        items.item_of(db, row),
        verdict,
        [_shown_message(each, _SHOWN_CHARACTERS) for each in reversed(path[1:])],
        _shown_message(path[0], 2 * limits.ANSWER_CHARACTERS) if path else None,
        _shown_message(reply, _SHOWN_CHARACTERS) if reply else None,
        [[_quoted_passage(each, path, found) for each in finding.evidence] for finding in verdict.findings],
        _shades(path[0]) if path else [],
        _trail(db, row),
        [Document(_cut(_passage_text(each, texts), _SHOWN_CHARACTERS), each.source) for each in verdict.passages],
        list({(gap.subject, gap.explanation): gap for gap in map(explain, verdict.unchecked)}.values()),
    )


def path_back(db: Connection, row: Row | None) -> Iterator[Message]:
    """The answer, then each turn before it on its own branch, for as far as they are stored."""
    while row is not None:
        yield unpack(row["body"], Message)
        # A response that continues an earlier one comes without its history.
        match, values = ("chain = ? AND", [row["parent"]]) if row["parent"] else ("", [])
        row = db.execute(
            f"SELECT * FROM messages WHERE conversation_id = ? AND {match} turn = ? ORDER BY judged DESC, number DESC",
            [row["conversation_id"], *values, row["turn"] - 1],
        ).fetchone()


def _reply(db: Connection, answer: Row) -> Message | None:
    row = (
        db.execute("SELECT body FROM messages WHERE number = ?", [answer["disputed_by"]]).fetchone()
        or db.execute(
            "SELECT body FROM messages WHERE conversation_id = ? AND parent = ? ORDER BY number DESC",
            [answer["conversation_id"], answer["chain"]],
        ).fetchone()
    )
    return unpack(row["body"], Message) if row else None


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"


def _shown_message(message: Message, length: int) -> ShownMessage:
    text, calls, context = _cut(message.content, length), message.tool_calls, message.context or ()
    return ShownMessage(
        message.turn,
        message.role,
        text,
        [replace(call, arguments=_cut(call.arguments, length)) for call in calls[:_MOST_LISTED]],
        None
        if message.context is None
        else [replace(each, text=_cut(each.text, _SHOWN_CHARACTERS)) for each in context[:_MOST_LISTED]],
        message.attachments,
        message.reasoning and _cut(message.reasoning, _SHOWN_CHARACTERS),
        # A span with no space is only a marker, such as an end token, so it is not shown as reasoning.
        [(start, end) for start, end in reasoning_spans(text) if " " in text[start:end]]
        if message.role == "assistant"
        else [],
        len(calls[_MOST_LISTED:]),
        len(context[_MOST_LISTED:]),
    )


def _passage_text(passage: FoundPassage, texts: Mapping[int, str]) -> str:
    return texts.get(passage.turn, "")[passage.start : passage.end]


def _quoted_passage(evidence: Evidence, path: Sequence[Message], found: Mapping[str, str]) -> QuotedPassage:
    for text in chain([found.get(evidence.source, "")], _candidate_texts(evidence, path)):
        if (start := text.find(evidence.quote)) >= 0:
            end = start + len(evidence.quote)
            before, after = text[max(0, start - _QUOTE_MARGIN) : start], text[end : end + _QUOTE_MARGIN]
            before = "…" + before.partition(" ")[2] if start > _QUOTE_MARGIN else before
            after = after.rpartition(" ")[0] + "…" if len(text) - end > _QUOTE_MARGIN else after
            return QuotedPassage(evidence.source, before, evidence.quote, after)
    return QuotedPassage(evidence.source, "", evidence.quote, "")


def _candidate_texts(evidence: Evidence, path: Sequence[Message]) -> Iterator[str]:
    """The texts that a quote may be from, the likeliest first."""
    named = re.match(r"turn (\d+)", evidence.source)
    turn = int(named[1][:_TURN_DIGITS]) if named else path[0].turn if path else None
    for message in sorted(path, key=lambda each: each.turn != turn):
        texts = [*(each.text for each in message.context or ()), *message.alternatives]
        own = [message.content] if message is not path[0] else []
        yield from [*texts, *own] if "context" in evidence.source else [*own, *texts]
        yield from (call.arguments for call in message.tool_calls)


def _shades(answer: Message) -> list[Shade]:
    if confidence.are_logits(answer.logprobs):
        return []
    shades = []
    for token, span in zip(answer.logprobs, align(answer.logprobs, answer.content), strict=True):
        if span and confidence.is_usable(token.logprob) and (word := answer.content[slice(*span)].lstrip()):
            shades.append(Shade(span[1] - len(word), span[1], round(math.exp(min(0.0, token.logprob)), 3)))
    return shades


def _trail(db: Connection, answer: Row) -> list[Point]:
    """The conversation's nearest answers, one for each turn: this answer for its own turn, else the latest."""
    rows = db.execute(
        "SELECT number, turn, flagged FROM items WHERE conversation_id = ? AND NOT warning "
        f"ORDER BY abs(turn - ?), number = ? DESC, number DESC LIMIT {_TRAIL_ANSWERS}",
        [answer["conversation_id"], answer["turn"], answer["number"]],
    ).fetchall()
    points = []
    for turn, row in sorted({row["turn"]: row for row in reversed(rows)}.items()):
        verdict = items.verdicts_of(db, row["number"])[-1]
        points.append(Point(verdict.id, turn, verdict.risk, verdict.emotion.bias, bool(row["flagged"])))
    return points
