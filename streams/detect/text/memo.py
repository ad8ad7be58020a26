"""Remembers how texts were read, so that a long conversation reads each turn once."""

from collections.abc import Callable
from threading import Lock
from typing import TypeVar

from cachetools import LRUCache

Result = TypeVar("Result")
_CHARACTERS = 1_400_000  # a little more than the checks read of one request
_ENTRY = 60  # Each entry also counts this many characters, so that tiny texts cannot fill the memory.


def by_text(read: Callable[[str], Result]) -> Callable[[str], Result]:
    """Bounded by the length of the texts and not their number, since one text can be a megabyte."""
    cache: LRUCache[str, tuple[Result, int]] = LRUCache(_CHARACTERS, getsizeof=lambda entry: entry[1])
    lock = Lock()

    def remembered(text: str) -> Result:
        with lock:
            entry = cache.get(text)
        if entry is None:
            entry = read(text), len(text) + _ENTRY
            if entry[1] <= _CHARACTERS:
                with lock:
                    cache[text] = entry
        return entry[0]

    return remembered
