"""Where a record entered Kafka, and whether an order to forget covers it. Neither depends on a publisher's clock.

A role copies the origin of its input into a header of each output. So the value of a verdict is the same as in a
replay, and a consumer can still tell whether the answer came before an order.
"""

from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from doubtline.schemas.events import Forget

Header = tuple[str, bytes]
Seconds = Annotated[float, Meta(ge=0, lt=1e11)]

_ORIGIN, _WAITED, _CLOCK = "doubtline-origin", "doubtline-waited", "doubtline-clock"
_LOG_APPEND_TIME = 1  # Kafka's number for a timestamp that the broker set
_SHORTEST_WAIT = 1.0  # seconds; for a shorter wait, the record's offset is precise enough
# A recreated topic reuses its offsets, so offsets are compared only within this many seconds.
_SAME_LOG_SECONDS = 86400


class Origin(Struct, frozen=True, array_like=True):
    topic: str  # without the prefix
    offset: int
    time: Seconds  # when its publisher accepted it
    is_late: bool = False  # it waited to be sent, and `time` is by the broker's clock
    clock_error: float = 0.0  # seconds to add to a time from its publisher's clock, to get the broker's


def origin_header(origin: Origin) -> list[Header]:
    return [(_ORIGIN, msgspec.json.encode(origin))]


def publisher_headers(waited: float, clock: float) -> list[Header]:
    """How many seconds a record waited to be sent, and what its publisher's clock said as it was sent."""
    headers = [(_CLOCK, b"%d" % clock)]
    if waited >= _SHORTEST_WAIT:
        headers.append((_WAITED, b"%.3f" % waited))
    return headers


def origin_of(record: Any, topic: str, timestamp: float) -> Origin:
    """Takes a record of any Kafka client, with its timestamp in seconds."""
    headers, timestamp = dict(record.headers or ()), max(0.0, timestamp)
    if (inherited := _decoded(headers.get(_ORIGIN), Origin)) is not None:
        return cast(Origin, inherited)
    waited, clock = _decoded(headers.get(_WAITED), Seconds), _decoded(headers.get(_CLOCK), Seconds)
    return Origin(
        topic,
        record.offset,
        time=max(0.0, timestamp - (waited or 0.0)),
        is_late=waited is not None and record.timestamp_type == _LOG_APPEND_TIME,
        clock_error=0.0 if clock is None else round(timestamp - clock),
    )


def _decoded(header: bytes | None, kind: Any) -> Any:
    """None for a header that is missing or cannot be read."""
    try:
        return msgspec.json.decode(header, type=kind) if header else None
    except (msgspec.DecodeError, UnicodeError):
        return None


def as_stored(order: Forget, origin: Origin | None, timestamp: float) -> Forget:
    """Adds to an order what its sender could not know: the broker's time, and its offset in the messages topic."""
    if not order.offsets:
        return order
    own_offset = {origin.topic: origin.offset} if origin and origin.topic == "messages" else {}
    return replace(order, time=timestamp, offsets=order.offsets | own_offset)


def is_new(order: Forget, known: Forget | None) -> bool:
    """False for a copy of the known order. Each topic gets a copy, so a consumer sees an order several times."""
    if known is None:
        return True
    if not order.offsets:
        return not known.offsets and order.time > known.time
    is_further = any(offset > known.offsets.get(topic, -1) for topic, offset in order.offsets.items())
    return is_further or (order.offsets != known.offsets and order.time > known.time + _SAME_LOG_SECONDS)


def covers(order: Forget | None, origin: Origin | None, event_time: float | None) -> bool:
    if order is None:
        return False
    if not order.offsets:  # formats 1 and 2 stored only a time
        return order.covers(event_time)
    if origin is None or origin.time > order.time + _SAME_LOG_SECONDS:
        return False
    return origin.offset < order.offsets.get(origin.topic, 0) or (origin.is_late and origin.time < order.time)
