"""Server-sent events. Each has its change's number as its id, so a client that comes back misses nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

import msgspec
from starlette.concurrency import run_in_threadpool

from doubtline.connectors.database import Database
from doubtline.connectors.feed import queue
from doubtline.connectors.feed.tables import latest_change

_POLL_SECONDS = 0.2
_RECOUNT_SECONDS = 1.0  # between status events while items are changing
_HEARTBEAT_SECONDS = 5.0  # between status events otherwise


async def events(
    database: Database,
    filters: queue.Filters,
    after: int | None,
    may_go_on: Callable[[], bool],
    trouble: Callable[[], str | None],
) -> AsyncIterator[bytes]:
    position, counted_position, status_sent_at = after, -1, 0.0

    def new_events() -> bytes | None:
        nonlocal position, counted_position, status_sent_at
        if not may_go_on():
            return None
        encoded, now = [], time.monotonic()
        with database.read() as db:
            latest = latest_change(db)
            if position is not None and position > latest:  # the database was replaced
                encoded.append(_event(latest, "reset", {}))
            position = latest if position is None else min(position, latest)
            if position < latest:
                changes, position = queue.changes(db, filters, position)
                for number, change in changes:
                    is_item = isinstance(change, queue.Change)
                    encoded.append(
                        _event(number, *(("item", change) if is_item else ("forget", {"conversation_id": change})))
                    )
            status_age = now - status_sent_at
            if status_age > _HEARTBEAT_SECONDS or (counted_position < position and status_age > _RECOUNT_SECONDS):
                status = {"open": queue.count(db, queue.Filters(status="open")), "trouble": trouble()}
                encoded.append(_event(position, "status", status))
                counted_position, status_sent_at = position, now
        return b"".join(encoded)

    yield b"retry: 1000\n\n"
    while (chunk := await run_in_threadpool(new_events)) is not None:
        if chunk:
            yield chunk
        await asyncio.sleep(_POLL_SECONDS)


def _event(number: int, name: str, data: object) -> bytes:
    return b"id: %d\nevent: %s\ndata: %s\n\n" % (number, name.encode(), msgspec.json.encode(data))
