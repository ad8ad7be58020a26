"""Joins pieces into conversations, in which each answer is judged once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from doubtline.connectors.llm.chat import (
    ConversationError,
    link,
    read_conversation,
    read_messages,
    read_name,
    read_time,
)
from doubtline.connectors.llm.entries import REMEMBERED, joined_context, with_context
from doubtline.connectors.logs.cuts import with_cuts_marked
from doubtline.connectors.logs.formats import citations
from doubtline.connectors.logs.records import Conversation, ConversationPiece, Json, LogRecord, Rejected
from doubtline.connectors.logs.spool import Checked, PieceSpool
from doubtline.schemas.events import Message
from doubtline.streams import limits

_MAX_RECENT = 64  # responses and traces of one conversation that a later piece may refer to
_MAX_PASSAGES = 1000  # kept for one trace, so that memory does not grow with it
_ROLE_ORDER = {"system": 0, "user": 1, "assistant": 2, "tool": 3}


def whole(row: Json, record: LogRecord, spool: PieceSpool) -> Conversation:
    """Reads a whole conversation. If it has no id and extends an earlier record, resent answers are not judged."""
    messages = _read(row, record.default_id, is_converted=row is not record.value)
    if row.get("id") is None:
        chains = list(accumulate(map(_digest, messages), lambda chain, each: link(chain, "user", each, ())))
        last = max((each.turn for each in messages if each.role == "assistant"), default=0)
        resent = next((turn for turn in range(len(chains) - 2, 0, -1) if spool.has_seen(f"row {chains[turn]}")), -1)
        messages = [replace(each, judged=False) if each.turn <= min(resent, last - 1) else each for each in messages]
        if last:
            spool.see(f"row {chains[-1]}")
    return Conversation(record.place, row, messages)


def _read(row: Json, default_id: str, is_converted: bool = True) -> list[Message]:
    if is_converted:
        row["messages"] = list(citations.as_context(list(with_context(row["messages"]))))
    messages = map(with_cuts_marked, read_conversation(row, default_id))
    entries = row["messages"]
    return [replace(each, judged=False) if entries[each.turn].get(REMEMBERED) else each for each in messages]


def _digest(message: Message) -> str:
    return link("", message.role, message.content, message.tool_calls)


def _messages(entries: Sequence[Json], piece: ConversationPiece) -> list[Message]:
    return read_messages({"messages": entries, "model": piece.model, "labels": piece.labels.get("labels")}, "")


def checked(piece: ConversationPiece, record: LogRecord) -> Checked:
    """Validates a piece before it is grouped, so that an error can name its own record."""
    piece.place = record.place
    piece.unit = read_name(piece.unit, "the id") or record.default_id
    piece.session = read_name(piece.session, "the session's id") or None
    piece.response_id, piece.previous_id = (read_name(each, "an id") for each in (piece.response_id, piece.previous_id))
    piece.time, piece.end = read_time(piece.time, "the time"), read_time(piece.end, "the end time")
    messages = _messages([*piece.inputs, *piece.outputs, {"role": "assistant", "context": piece.context}], piece)[:-1]
    if piece.kind not in ("call", "summary"):
        return Checked(piece)
    turns = [each for each in messages if each.role != "system"]
    digests = list(map(_digest, turns))
    pairs = [
        (each.turn, a + b) for each, (a, b) in zip(turns, pairwise(["", *digests]), strict=True) if each.gets_verdict
    ]
    resent = [pair for turn, pair in pairs if turn < len(piece.inputs)]
    answers = [_digest(each) for each in messages[len(piece.inputs) :] if each.role == "assistant"]
    return Checked(piece, answers, pairs[-1][1] if pairs else "", piece.previous_id or next(reversed(resent), None))


def conversations(
    conversation_id: str, pieces: Iterable[ConversationPiece], spool: PieceSpool
) -> Iterator[Conversation | Rejected]:
    message_pieces: list[ConversationPiece] = []
    size = 0
    calls = _Calls(conversation_id, spool)
    for piece in pieces:
        if piece.kind != "said":
            yield from calls.add(piece)
        elif (size := size + len(str(piece.outputs))) <= limits.RECORD_BYTES or not message_pieces:
            message_pieces.append(piece)
    yield from calls.finish()
    if size > limits.RECORD_BYTES:
        cause = f"its conversation is over the limit of {limits.RECORD_BYTES // 2**20} MB"
        yield Rejected(message_pieces[0].place, f"{cause}; if that is several, say --columns id=COLUMN")
    elif message_pieces:
        message_pieces = _in_order(message_pieces)
        entries = [_with_time_and_model(entry, piece) for piece in message_pieces for entry in piece.outputs]
        labels = {key: value for piece in message_pieces for key, value in piece.labels.items()}
        yield _conversation(message_pieces[0].place, labels | {"id": conversation_id, "messages": entries})


def _conversation(place: str, row: Json) -> Conversation | Rejected:
    try:
        return Conversation(place, row, _read(row, ""))
    except ConversationError as error:
        return Rejected(place, str(error))


def _with_time_and_model(entry: Json, piece: ConversationPiece) -> Json:
    return {"time": piece.time, "model": piece.model} | entry


def _in_order(pieces: list[ConversationPiece]) -> list[ConversationPiece]:
    """Sorts by turn, or else by time. Ties keep file order, unless by role more answers follow questions."""
    given = [each.turn if pieces[0].turn is not None else each.time for each in pieces]
    if (first := next((each for each in given if each is not None), None)) is None:
        return pieces
    keys = list(accumulate(given, lambda before, each: before if each is None else each, initial=first))[1:]
    rows = list(zip(keys, pieces, strict=True))
    in_file_order = sorted(rows[::-1] if keys[0] > keys[-1] else rows, key=lambda row: row[0])
    by_role = sorted(
        in_file_order, key=lambda row: (row[0], row[1].time or 0, _ROLE_ORDER.get(row[1].outputs[0]["role"], 0))
    )
    return max(([piece for _, piece in order] for order in (in_file_order, by_role)), key=_count_answered)


def _count_answered(pieces: Sequence[ConversationPiece]) -> int:
    roles = (entry["role"] for piece in pieces for entry in piece.outputs)
    return sum(before in ("user", "tool") and role == "assistant" for before, role in pairwise(roles))


class _Turn(NamedTuple):
    entry: Json
    role: str
    digest: str


class _Calls:
    """Joins calls that extend one history into a thread.

    A call with a different history starts a new thread, in which the answers already judged are only history.
    """

    def __init__(self, conversation_id: str, spool: PieceSpool) -> None:
        self._id, self._spool = conversation_id, spool
        self._thread: list[_Turn] = []
        self._latest: ConversationPiece | None = None
        self._prompt: list[Json] = []
        self._thread_by_response: LRUCache[str, tuple[list[_Turn], int]] = LRUCache(_MAX_RECENT)
        self._retrieved: LRUCache[str, list[object]] = LRUCache(_MAX_RECENT)

    def add(self, piece: ConversationPiece) -> Iterator[Conversation | Rejected]:
        if piece.kind == "prompt":
            self._prompt = piece.inputs
        elif piece.kind == "retrieval":  # a retriever that wraps another returns the same passages again
            found = joined_context(self._retrieved.get(piece.unit, []), piece.context or [])
            self._retrieved[piece.unit] = found[-_MAX_PASSAGES:]
        elif piece.kind == "reranking":
            self._retrieved[piece.unit] = (piece.context or [])[-_MAX_PASSAGES:]
        else:
            yield from self._call(piece)

    def _call(self, call: ConversationPiece) -> Iterator[Conversation | Rejected]:
        inputs, outputs = self._turns(call.inputs or self._prompt, call), self._turns(call.outputs, call)
        if self._is_copy(call, outputs):
            return
        history = self._history(call, inputs)
        is_incomplete = self._lacks_prompt(call)
        same = (ours.digest == theirs.digest for ours, theirs in zip(self._thread, history, strict=False))
        shared = next(
            (index for index, is_same in enumerate(same) if not is_same), min(len(self._thread), len(history))
        )
        if shared < len(self._thread):
            yield from self.finish()
            self._thread = [_remembered(each) for each in self._thread[:shared]]
        for index, turn in enumerate(history[shared:], shared):
            is_old = turn.role == "assistant" and not self._is_unjudged(turn, history[index - 1])
            self._thread.append(_remembered(turn) if is_old else turn)
        context = call.context if call.context is not None else self._retrieved.get(call.unit)
        for turn in outputs:
            if turn.role == "assistant" and turn.entry.get("content") and context is not None:
                turn.entry["context"] = joined_context(turn.entry.get("context"), context)
            if is_incomplete:
                turn.entry["incomplete"] = True
        self._thread += outputs
        self._latest = call
        if call.response_id:
            self._thread_by_response[call.response_id] = self._thread, len(self._thread)

    @staticmethod
    def _turns(entries: Sequence[Json], call: ConversationPiece) -> list[_Turn]:
        pairs = zip(entries, _messages(entries, call), strict=True)
        return [_Turn(_with_time_and_model(entry, call), message.role, _digest(message)) for entry, message in pairs]

    def _is_copy(self, call: ConversationPiece, outputs: Sequence[_Turn]) -> bool:
        """A framework and the client under it may each log one call, with the prompt in another shape."""
        latest = self._latest
        if not latest or [each.digest for each in self._thread[-len(outputs) :]] != [each.digest for each in outputs]:
            return False
        if call.response_id and latest.response_id:
            return bool(call.response_id == latest.response_id)
        return bool(call.unit == latest.unit and call.time and latest.end and call.time < latest.end)

    def _lacks_prompt(self, call: ConversationPiece) -> bool:
        """Whether the model was given something that is not in the logs."""
        lacks_previous = call.previous_id is not None and call.previous_id not in self._thread_by_response
        return lacks_previous or (call.incomplete and bool(call.inputs or not self._prompt))

    def _history(self, call: ConversationPiece, inputs: list[_Turn]) -> list[_Turn]:
        """A call's history. If its request holds only new turns, the turns that the server kept are added."""
        if call.previous_id in self._thread_by_response:
            thread, length = self._thread_by_response[call.previous_id]
            kept = thread[:length]
        elif call.continues or next((each.role for each in inputs if each.role != "system"), None) == "tool":
            kept = self._thread
        else:
            return inputs
        instructions = {each.digest for each in kept if each.role == "system"}
        return [*kept, *(each for each in inputs if each.digest not in instructions)]

    def _is_unjudged(self, answer: _Turn, before: _Turn) -> bool:
        """An answer is judged in the call that gave it. If no such call is logged, it is judged when first resent."""
        return not self._spool.has_seen(answer.digest) and self._spool.see(before.digest + answer.digest)

    def finish(self) -> Iterator[Conversation | Rejected]:
        if self._latest:
            row = self._latest.labels | {"id": self._id, "messages": [each.entry for each in self._thread]}
            yield _conversation(self._latest.place, row)


def _remembered(turn: _Turn) -> _Turn:
    return turn._replace(entry=turn.entry | {REMEMBERED: True})
