"""All uses of Faust's private API. They are the reason that Faust's version is pinned exactly.

Faust acknowledges events that it skipped in a rebalance, commits without waiting for changelogs, and writes a table
before its changelog. Its recovery skips the rows of a fetch that it drops, and may report its end during the next
rebalance. So Faust only manages the consumer group and fetches. The agent restores, commits and writes.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth, server_list
from faust.types import TP

OFFSET_KEY = b"__faust\x00offset__"  # the row in which Faust records how much of the changelog a table holds
_BURST_SECONDS = 0.02


def tune(app: Any) -> None:
    # An idempotent producer keeps its order, and waits out a broker's absence instead of dropping a batch.
    app.producer._settings_extra = lambda: {"acks": "all", "enable_idempotence": True}
    # Otherwise a full buffer pauses the partitions and sleeps a whole second. Waiting on the buffer is enough.
    app.consumer.on_buffer_full = lambda partition: None


def skip_recovery(app: Any) -> None:
    """Turns off Faust's recovery. After a rebalance, every partition then stays paused until `resume`."""
    app.tables.recovery.on_rebalance = lambda *_: asyncio.sleep(0)


async def resume(app: Any, topic: str, partitions: Iterable[int]) -> None:
    """Ends a rebalance as Faust's recovery would, but with no pause in which another rebalance could begin."""
    app.consumer.resume_partitions({TP(topic, partition) for partition in partitions})
    app.flow_control.resume()
    app.consumer.resume_flow()
    app.tables.recovery.completed.set()
    app.on_rebalance_end()
    await app._fetcher.maybe_start()


async def records(stream: Any, is_steady: Callable[[], bool]) -> AsyncIterator[Any]:
    """Yields a stream's records in bursts. By itself, Faust takes several turns of the event loop for each record.

    Those turns cost more than processing a token chunk, and in each turn every role waits for the slowest role.
    """
    consumer, queue = stream.app.consumer, stream.channel.queue
    wait_first = consumer.wait_first

    async def deliver(delivery: Any, *interruptions: Any, **options: Any) -> Any:
        is_delivery = len(interruptions) == 1 and getattr(delivery, "__name__", "") == "on_message"
        if not (is_delivery and is_steady() and stream.app.flow_control.is_active()) or queue.full():
            return await wait_first(delivery, *interruptions, **options)
        interruptions[0].close()  # the delivery cannot block, so there is nothing to interrupt
        return await delivery

    consumer.wait_first = deliver
    async for event in stream.events():
        ends = time.monotonic() + _BURST_SECONDS
        yield event.message
        while not queue.empty() and time.monotonic() < ends:
            yield queue.get_nowait().message


def crash_of(app: Any) -> BaseException | None:
    services = app, app.consumer, app.consumer._thread, app._fetcher, app.tables.recovery, app.producer
    return next((each.crash_reason for each in services if each.crash_reason), None)


def is_connected(app: Any) -> bool:
    consumer = app.consumer._thread._ensure_consumer()
    return any(connection.connected() for connection in list(consumer._client._conns.values()))


def database(table: Any, partition: int) -> Any:
    return table.data._db_for_partition(partition)


async def first_unread(app: Any, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    thread, places = app.consumer._thread, [TopicPartition(topic, partition) for partition in partitions]
    committed = {place: await thread.call_thread(thread._ensure_consumer().committed, place) for place in places}
    earliest = await app.consumer.earliest_offsets(*places)  # in one request, since each waits behind a fetch
    return {place.partition: max(committed[place] or 0, earliest[place]) for place in places}


def plain_consumer(app: Any, **options: Any) -> Any:
    login = credentials_to_aiokafka_auth(app.conf.broker_credentials, None)
    return AIOKafkaConsumer(bootstrap_servers=server_list(app.conf.broker, 9092), **options, **login)


async def commit(app: Any, topic: str, offsets: Mapping[int, int]) -> bool:
    """Commits offsets. Returns False if this worker is no longer in the consumer group."""
    thread = app.consumer._thread

    async def attempt() -> bool:
        try:
            await thread._ensure_consumer().commit({TopicPartition(topic, p): at for p, at in offsets.items()})
        except (CommitFailedError, IllegalStateError):
            return False
        return True

    return bool(await thread.call_thread(attempt))


async def rewind(app: Any, topic: str, partition: int, offset: int) -> None:
    thread, place = app.consumer._thread, TopicPartition(topic, partition)

    async def attempt() -> None:
        consumer = thread._ensure_consumer()
        if place in consumer.assignment():
            consumer.seek(place, offset)
            app.consumer._read_offset[place] = None  # or Faust would drop the records as read already

    await thread.call_thread(attempt)


def extent(app: Any, topic: str, partition: int) -> tuple[int, int] | None:
    """How far the partition has been fetched, and where it ends."""
    subscription = app.consumer._thread._ensure_consumer()._subscription.subscription
    state = subscription and subscription.assignment and subscription.assignment.state_value((topic, partition))
    if not state or state.highwater is None or state._position is None:
        return None
    return state._position, state.highwater
