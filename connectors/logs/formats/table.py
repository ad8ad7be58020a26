"""Flat rows, from a table or from JSON: one message each, or one question with its answer."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dateutil import parser

from doubtline.connectors.llm.chat import ConversationError, read_time
from doubtline.connectors.llm.entries import REMEMBERED
from doubtline.connectors.llm.prompt import documents_of
from doubtline.connectors.logs.formats import chains
from doubtline.connectors.logs.formats.cells import cell, structured
from doubtline.connectors.logs.formats.columns import (
    CHOSEN,
    CLOCK,
    EXTRAS,
    LOOSE_CONTEXT,
    columns_of,
    date_column,
    is_full,
    ranked,
)
from doubtline.connectors.logs.formats.messages import are_turns, is_messages, messages
from doubtline.connectors.logs.formats.values import is_role, labels, plain
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord, Note
from doubtline.connectors.phrases import VALUE_CHARACTERS

NEEDS = '"role" and "content", or "answer"'
EVIDENCE = "doubtline.evidence"  # set on a row by another format: the tools that ran before its answer
_ONE_CONVERSATION = Note("Messages with no conversation id, read as one conversation a file (see --columns id=COLUMN)")
_NO_QUESTION = Note("Answers with no column for the question (see --columns question=COLUMN)")
_NO_ANSWER = Note("Rows whose answer is empty, so that there is nothing to check")
_ONLY_NAMES = Note("Rows whose sources are only addresses or file names, which were not used as context")
_EARLIER_VERDICT = Note("Verdicts of an earlier replay, passed over")
_VERDICT_KEYS = {"message_id", "decision", "risk"}
_NUMBERED = re.compile(r"(context|passage)\d\d?")
_ADDRESSES = re.compile(r"(?:(?:\w+://\S++|[\w./\\-]{1,200}\.[A-Za-z]\w{1,3}\b)[\s,;|]*+)++")


def recognises(row: Json) -> bool:
    found = ranked(row)
    # Do not match a web server's log, which has a `response`, or an application's, which has `type` and `message`.
    is_answer = any("question" in found or isinstance(row[key], str) for _, key in found.get("answer", ()))
    has_role = any(plain(key) != "type" or row[key] == "" or is_role(row[key]) for _, key in found.get("role", ()))
    return is_answer or "messages" in found or (has_role and "content" in found) or row.keys() >= _VERDICT_KEYS


def context_beside(record: LogRecord) -> Any:
    """The context of a row as a whole. Names such as `sources` mean too many things outside a table."""
    row = record.value
    keys = [key for rank, key in ranked(row).get("context", ()) if rank < LOOSE_CONTEXT]
    context = cell("context", row[keys[0]], record.is_cells) if keys else None
    documents = documents_of(row)
    if context is None and documents and all(isinstance(each, dict) and "text" in each for each in documents):
        return documents  # as vLLM takes them
    are_tokens = isinstance(context, list) and context and all(isinstance(each, int) for each in context)  # Ollama's
    return None if are_tokens else context


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    if row.keys() >= _VERDICT_KEYS:
        yield _EARLIER_VERDICT
        return
    columns = columns_of(row)
    cells = {field: cell(field, row[key], record.is_cells) for field, key in columns.items()}
    if cells.get("context") is None:
        cells["context"] = _numbered_passages(record)
    elif ranked(row)["context"][0][0] == LOOSE_CONTEXT and _are_addresses(cells["context"]):
        cells["context"] = None
        yield _ONLY_NAMES
    cells = {field: value for field, value in cells.items() if value is not None}
    extras = {key: cells[key] for key in (*EXTRAS, "context") if key in cells}
    piece = ConversationPiece(
        "said", cells.get("id"), time=_time(row, cells), model=cells.get("model"), labels=labels(cells)
    )
    is_whole = "messages" in columns and (
        is_full(cells.get("messages")) or columns.keys().isdisjoint(("answer", "role"))
    )
    if is_whole:
        piece.outputs = [*messages(cells.get("system"), "system"), *messages(cells.get("messages"))]
    elif "role" in columns:
        yield from _add_message(piece, record, columns, cells, extras)
    else:
        yield from _add_exchange(piece, row, columns, cells, extras)
    if is_whole or (piece.unit is None and piece.outputs):
        ids = {key: cells[key] for key in ("trace_id", "span_id", "response_id") if is_whole and key in cells}
        identity = {"id": piece.unit, "time": piece.time, "model": piece.model}
        yield piece.labels | ids | identity | {"messages": piece.outputs}
    elif piece.outputs:
        piece.turn = _turn(cells.get("turn"))
        yield piece


def _add_message(
    piece: ConversationPiece, record: LogRecord, columns: Json, cells: Json, extras: Json
) -> Iterator[Note]:
    is_id_chosen = "id" in record.value.get(CHOSEN, ())
    if not is_role(speaker := cells.get("role", "")):
        raise ConversationError(
            f"{columns['role']} is {speaker!r:.{VALUE_CHARACTERS}}; expected system, user, assistant or tool"
        )
    piece.outputs = messages([{"role": speaker, "content": cells.get("content")} | extras])
    if "id" not in columns:
        piece.unit = record.list_id
        if not is_id_chosen:
            yield _ONE_CONVERSATION
    elif piece.unit is None:
        raise ConversationError(f"{columns['id']} is empty, so the message belongs to no conversation")
    elif plain(columns["id"]) == "id" and not is_id_chosen:
        piece.doubted_in = record.place.rpartition(":")[0].encode(errors="replace").decode()


def _add_exchange(piece: ConversationPiece, row: Json, columns: Json, cells: Json, extras: Json) -> Iterator[Note]:
    if "question" not in columns and "question" not in row.get(CHOSEN, ()):
        yield _NO_QUESTION
    question, answer, context = cells.get("question"), cells.get("answer"), None
    if isinstance(question, dict):  # a chain's input and output; an object as the answer alone is the model's JSON
        question, answer, context = chains.unwrapped(question, answer)
    prompt = [] if question is None else [{"role": "user", "content": question}]
    if are_turns(turns := structured(question)):  # the whole prompt, and not only its last question
        prompt = _history(turns)
    elif piece.unit is None:  # with an id, the earlier rows are the history
        prompt[:0] = _history(cells.get("history"))
    system = [{"role": "system", "content": cells["system"]}] if "system" in cells else []
    piece.outputs = [*system, *prompt, *row.get(EVIDENCE, ())]
    if answer is not None or "tool_calls" in extras:
        piece.outputs.append({"role": "assistant", "content": answer, "context": context} | extras)
    else:
        piece.outputs = piece.outputs if piece.unit is not None else []
        yield _NO_ANSWER


def _numbered_passages(record: LogRecord) -> list[Any] | None:
    row = record.value
    keys = [key for key in row if _NUMBERED.fullmatch(plain(key)) and "context" not in row.get(CHOSEN, ())]
    return [each for key in keys if (each := cell("context", row[key], record.is_cells)) is not None] or None


def _are_addresses(context: Any) -> bool:
    passages = context if isinstance(context, list) else [context]
    return bool(passages) and all(isinstance(each, str) and _ADDRESSES.fullmatch(each.strip()) for each in passages)


def _history(given: Any) -> list[Json]:
    """Messages, or pairs of a question and its answer. They are evidence, and were judged in their own rows."""
    if isinstance(given, list) and all(map(_is_pair, given)):
        roles = "user", "assistant"
        given = [{"role": role, "content": text} for pair in given for role, text in zip(roles, pair, strict=True)]
    return [each | {REMEMBERED: True} for each in messages(given)]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and not is_messages(value)


def _time(row: Json, cells: Json) -> Any:
    time = cells.get("time")
    if CLOCK.fullmatch(str(time)) and (key := date_column(row)) and (day := read_time(row[key], key)):
        return parser.parse(str(time), default=datetime.fromtimestamp(day, UTC)).timestamp()
    return time


def _turn(value: Any) -> float | None:
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise ConversationError(
        f"the turn is {value!s:.{VALUE_CHARACTERS}}; expected a number, or --columns turn= to ignore it"
    )
