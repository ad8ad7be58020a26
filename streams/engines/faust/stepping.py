"""Runs a role's work on a thread of its own, so that no record can hold up the event loop that all roles share."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from doubtline.streams.engines.faust.records import RecordError
from doubtline.streams.engines.faust.roles import Progress
from doubtline.streams.engines.faust.rows import Row

Result = TypeVar("Result")
Made = tuple[Row, Sequence[Struct]]

# The event loop blocks this long for a result. Most work ends sooner, and so does not compete with it for the GIL.
_BRIEF_SECONDS = 0.01


class StepThread:
    def __init__(self, name: str) -> None:
        self._pool = ThreadPoolExecutor(1, f"doubtline-{name}")

    async def call(self, function: Callable[[], Result]) -> Result:
        future = self._pool.submit(function)
        with suppress(TimeoutError):
            future.exception(_BRIEF_SECONDS)
        return future.result() if future.done() else await asyncio.wrap_future(future)

    async def follow(self, progress: Progress, is_light: bool) -> AsyncIterator[Made]:
        """Yields a step's results. Light work, whose time is bounded by its record's size, runs on the event loop."""
        end: StopIteration | RecordError | None = None
        while end is None:
            results, end = _run_briefly(progress) if is_light else await self.call(lambda: _run_briefly(progress))
            for each in results:
                yield each
        if isinstance(end, RecordError):
            raise end


def _run_briefly(progress: Progress) -> tuple[list[Made], StopIteration | RecordError | None]:
    """Runs a step briefly. Returns its results so far, and why it ended, if it did."""
    results: list[Made] = []
    deadline = time.monotonic() + _BRIEF_SECONDS
    try:
        while not results or time.monotonic() < deadline:
            results.append(next(progress))
    except StopIteration as end:
        return results, end
    except MemoryError:
        raise
    except Exception as error:  # steps do no I/O, so the record is at fault, and would fail again
        return results, RecordError(f"the step failed: {type(error).__name__}: {error}")
    return results, None
