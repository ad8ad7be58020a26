"""Caches the results of parsing texts, so that each turn of a long conversation is parsed once."""

from collections.abc import Callable
from threading import Lock
from typing import TypeVar

from cachetools import LRUCache

Result = TypeVar("Result")
_CACHE_CHARACTERS = 1_400_000  # a little more than the checks read of one request
_ENTRY_OVERHEAD = 60  # characters added to each entry's size, so that tiny texts cannot fill the memory.


def by_text(read: Callable[[str], Result]) -> Callable[[str], Result]:
    """Caches `read`. The cache is bounded by total text length, not by entries, since one text can be a megabyte."""
    cache: LRUCache[str, tuple[Result, int]] = LRUCache(_CACHE_CHARACTERS, getsizeof=lambda entry: entry[1])
    lock = Lock()

    def remembered(text: str) -> Result:
        with lock:
            entry = cache.get(text)
        if entry is None:
            entry = read(text), len(text) + _ENTRY_OVERHEAD
            if entry[1] <= _CACHE_CHARACTERS:
                with lock:
                    cache[text] = entry
        return entry[0]

    return remembered
