"""Reads partitions with a client of its own, outside the group, so that no rebalance can drop what it fetches."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from aiokafka import TopicPartition

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.faust import internals

_WAIT_MS = 100
_BATCH_RECORDS = 500
_TIMEOUT_SECONDS = 60


async def first_held(app: Any, topic: str, partition: int, start: int) -> int:
    """The first offset from `start` on that has a record, or else the end."""
    place = TopicPartition(topic, partition)
    async with asyncio.timeout(_TIMEOUT_SECONDS), _client(app, max_partition_fetch_bytes=1) as client:
        client.assign([place])
        end = (await client.end_offsets([place]))[place]
        client.seek(place, start)
        while await client.position(place) < end:
            if found := await client.getmany(timeout_ms=_WAIT_MS, max_records=1):
                return int(found[place][0].offset)
    return int(end)


async def changelog(app: Any, topic: str, starts: Mapping[int, int]) -> AsyncGenerator[list[Any]]:
    """The records from each partition's start to its end, in batches. A batch is empty if the broker sent nothing."""
    places = {TopicPartition(topic, partition): start for partition, start in starts.items()}
    if not places:
        return
    async with _client(app) as client:
        client.assign(list(places))
        ends = await client.end_offsets(list(places))
        for place, start in places.items():
            if start > ends[place]:
                raise DoubtlineError(
                    f"{topic}[{place.partition}] ends at offset {ends[place]}, but the table on disk has reached "
                    f"{start}. If the topic was made again, delete {app.conf.datadir}"
                )
            client.seek(place, start)
        while behind := [place for place in places if await client.position(place) < ends[place]]:
            found = await client.getmany(*behind, timeout_ms=_WAIT_MS, max_records=_BATCH_RECORDS)
            yield [record for records in found.values() for record in records]
            await asyncio.sleep(0)  # `getmany` returns buffered records without letting the other roles run


def _client(app: Any, **options: int) -> Any:
    return internals.plain_consumer(app, auto_offset_reset="earliest", fetch_max_wait_ms=_WAIT_MS, **options)
