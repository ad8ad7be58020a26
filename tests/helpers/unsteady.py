"""`python unsteady.py FAULT worker ...` runs a real worker with one fault put into the libraries under it."""

import asyncio
import sys
import threading
from collections import Counter
from importlib.machinery import ModuleSpec
from itertools import accumulate
from pathlib import Path

import faust
from aiokafka.consumer.group_coordinator import GroupCoordinator
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread as Thread

from doubtline.ops.cli import main
from doubtline.ops.services import worker
from doubtline.streams.steps import claims


def lossy():
    """Drops the first records fetched from each partition, as Faust does with a fetch that a rebalance overtakes."""
    fetch, seen = Thread.getmany, set()

    async def lose(thread, *arguments, **options):
        fetched = await fetch(thread, *arguments, **options)
        kept = {partition: records for partition, records in fetched.items() if partition in seen}
        seen.update(fetched)
        return kept

    Thread.getmany = lose


def overtaken():
    """Begins a rebalance after one request, then after two more, and so on, so that one falls at each step."""
    call, join, calls = Thread.call_thread, GroupCoordinator._do_rejoin_group, Counter()
    moments = list(accumulate(range(1, 13)))

    async def overtake(thread, function, *arguments, **options):
        answer = await call(thread, function, *arguments, **options)
        if function.__name__ != "_fetch_records" and (rebalances := thread.app.rebalancing_count):
            calls[thread] += 1
            if (moment := calls[thread]) in moments:
                thread.thread_loop.call_soon_threadsafe(thread._ensure_consumer()._coordinator.request_rejoin)
                for _ in range(20):  # none begins if one is under way
                    await asyncio.sleep(0.1 * (thread.app.rebalancing_count == rebalances))
                if moment == moments[-1]:
                    print(f"{thread.app.conf.id} is left in peace", flush=True)
        return answer

    async def join_late(group, subscription):
        await asyncio.sleep(0.4)
        return await join(group, subscription)

    Thread.call_thread, GroupCoordinator._do_rejoin_group = overtake, join_late


def stuck():
    """Never joins its groups, until the process starts again."""
    if not Path("was-stuck").exists():
        Path("was-stuck").touch()
        worker.STALLED_AFTER = 3.0
        GroupCoordinator._do_rejoin_group = lambda *_: asyncio.Event().wait()


def endless_check():
    """The check of the conversation `endless` never returns."""
    step = claims.step

    def stay(memory, messages, *rest):
        if messages[0].conversation_id == "endless":
            print("the endless check has begun", flush=True)
            threading.Event().wait()
        return step(memory, messages, *rest)

    claims.step = stay


if __name__ == "__main__":
    faust.__spec__ = ModuleSpec("faust", None)  # importing Faust clears it, and the command looks for it
    globals()[sys.argv.pop(1)]()
    sys.exit(main())
