"""Decodes a Kafka record as an event, or raises `RecordError` with the reason."""

import math
from typing import TypeVar

from msgspec import Struct

from doubtline.schemas import codec
from doubtline.schemas.events import (
    Assessment,
    Forget,
    Judgement,
    JudgeRequest,
    Message,
    Review,
    Subject,
    TokenChunk,
    Transcript,
    Verdict,
)
from doubtline.streams import limits

Event = TypeVar("Event", bound=Transcript | Subject | Review | JudgeRequest | Judgement | Forget)

# A dead letter must fit its topic, however large the original record was.
LETTER_CAUSE_CHARACTERS, LETTER_KEY_BYTES = 500, 1024
_COUNT_LIMIT = 2**32  # turns, positions and revisions must be below this


class RecordError(ValueError):
    pass


def read_record(key: bytes | None, value: bytes | None, *kinds: type[Event], is_keyed: bool = True) -> Event | Forget:
    if not value:
        raise RecordError("the record is empty")
    if len(value) > limits.RECORD_BYTES:
        raise RecordError(f"the record is over the limit of {limits.RECORD_BYTES // 2**20} MB")
    kind = next((each for each in kinds[1:] if codec.holds(value, each)), kinds[0])
    try:
        event = codec.decode(value, Forget) if codec.holds(value, Forget) else codec.decode(value, kind)
    except codec.CodecError as error:
        raise RecordError(str(error)) from error
    if is_keyed and key != event.conversation_id.encode():  # it would miss the partition that has its state
        raise RecordError("the record's key is not its conversation id")
    parts: tuple[Subject | Review | Forget, ...]
    if isinstance(event, JudgeRequest | Judgement):
        parts = (event.assessment,)
        _check_judge_event(event)
    else:
        parts = event.messages if isinstance(event, Transcript) else (event,)
    if not parts:
        raise RecordError("the transcript has no messages")
    for part in parts:
        _check(part, event.conversation_id)
    return event


def about(event: Struct) -> Subject:
    """The answer that an event concerns."""
    if isinstance(event, JudgeRequest | Judgement):
        return event.assessment
    assert isinstance(event, Review | Subject)
    return event.verdict if isinstance(event, Review) else event


def event_time(event: Struct) -> float | None:
    return (event.messages[-1] if isinstance(event, Transcript) else about(event)).time


def _check_judge_event(event: JudgeRequest | Judgement) -> None:
    if isinstance(event, JudgeRequest):
        if not event.exhibits or not 0 <= event.draws <= limits.ALTERNATIVES:
            raise RecordError("the request has no answer, or asks for too many alternatives")
    elif not all(
        0 <= each <= 1
        for each in (event.opinion.confidence if event.opinion else 0, event.sampled.risk if event.sampled else 0)
    ):
        raise RecordError("the judge's confidence or risk is not between 0 and 1")


def _check(event: Subject | Review | Forget, conversation_id: str) -> None:
    """Refuses values that would damage a table or make a record too large. Avro has checked the types."""
    if event.conversation_id != conversation_id:
        raise RecordError("a message belongs to another conversation")
    if event.time is not None and not math.isfinite(event.time):
        raise RecordError("a time is not a number")
    names = [conversation_id]
    if isinstance(event, Subject):
        names.append(event.message_id)
        counts = [event.turn, *((event.index, event.offset) if isinstance(event, TokenChunk) else ())]
        if not all(0 <= count < _COUNT_LIMIT for count in counts):
            raise RecordError("a turn or position is negative or out of range")
    if isinstance(event, Verdict | Review):
        names.append(event.id)
        if not 0 <= event.revision < _COUNT_LIMIT:
            raise RecordError("the revision is negative or out of range")
    if isinstance(event, Review):
        names.append(event.reviewer)
        _check(event.verdict, conversation_id)
    if isinstance(event, Message):
        names.append(event.chain)
    if isinstance(event, Assessment | Verdict) and not 0 <= event.risk <= 1:
        raise RecordError("the risk is not between 0 and 1")
    if max(map(len, names)) > limits.NAME_CHARACTERS:
        raise RecordError(f"an id is longer than {limits.NAME_CHARACTERS} characters")
