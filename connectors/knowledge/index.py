"""Finds the chunks that are most relevant to a query, by its words and by its meaning."""

import math
import re
import threading
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from doubtline.connectors.database import Connection
from doubtline.streams.detect.text.words import FUNCTION_WORDS, UNSPACED

_WORD = re.compile(rf"([{UNSPACED}]+)|[^\W_{UNSPACED}]+")
_QUERY_WORDS = 48
_SHORTLIST = 24
_CANDIDATES = 3000  # the chunks that hold the query's rarest words; its common words only rank them
_POSTINGS_BYTES = 64 * 2**20
_ENTRY_BYTES = 200  # counted for each cached word, in addition to its postings
_CACHED_QUERIES = 2000  # a streamed answer repeats its queries with each new sentence
_QUERIES_AT_ONCE = 16

Numbers = NDArray[np.int64]


class Embedder(Protocol):
    identity: str

    def embed(self, text: str) -> NDArray[np.int8]: ...


def searchable(text: str) -> list[str]:
    """The words to give FTS5. Scripts without spaces give character pairs. Stored indexes break if this changes."""
    return [
        each
        for word in _WORD.finditer(text.lower())
        for each in ([word[1][i : i + 2] for i in range(max(1, len(word[1]) - 1))] if word[1] else [word.group()])
    ]


class Index:
    """Searches one state of the chunks. FTS5 only finds matches: its ranking reads every match of every word."""

    def __init__(self, db: Connection, embedder: Embedder | None) -> None:
        self._embedder, self._lock = embedder, threading.Lock()
        self._postings: LRUCache[str, Numbers] = LRUCache(_POSTINGS_BYTES, lambda each: each.nbytes + _ENTRY_BYTES)
        self._shortlists: LRUCache[str, dict[int, float]] = LRUCache(_CACHED_QUERIES)
        [self._count] = db.execute("SELECT coalesce(sum(chunks), 0) FROM files").fetchone()
        query = "SELECT chunk, vector FROM vectors WHERE model = ? ORDER BY chunk"
        rows = db.execute(query, [embedder.identity]).fetchall() if embedder else []
        self._numbers = np.array([row[0] for row in rows], np.int64)
        packed = np.frombuffer(b"".join(row[1] for row in rows), np.int8)
        self._vectors = packed.reshape(len(rows), -1 if rows else 0).astype(np.float32)
        self._lengths = np.sqrt(np.einsum("ij,ij->i", self._vectors, self._vectors))

    def shortlists(self, db: Connection, queries: Sequence[str]) -> list[dict[int, float]]:
        """For each query, the best chunks' numbers, each with its relevance from 0 to 1."""
        with self._lock:
            found = {query: self._shortlists.get(query) for query in queries}
            waiting = [query for query, known in found.items() if known is None]
            for first in range(0, len(waiting), _QUERIES_AT_ONCE):
                batch = waiting[first : first + _QUERIES_AT_ONCE]
                found |= zip(batch, map(partial(self._shortlist, db), batch, self._cosines(batch)), strict=True)
            self._shortlists.update({query: found[query] or {} for query in waiting})
        return [found[query] or {} for query in queries]

    def _cosines(self, queries: Sequence[str]) -> Sequence[NDArray[np.float32] | None]:
        if self._embedder is None or not len(self._numbers):
            return [None] * len(queries)
        query_vectors = np.array([self._embedder.embed(each) for each in queries], np.float32)
        products = (self._vectors @ query_vectors.T).T
        return [
            row / (self._lengths * np.linalg.norm(vector)) for row, vector in zip(products, query_vectors, strict=True)
        ]

    def _shortlist(self, db: Connection, query: str, cosines: NDArray[np.float32] | None) -> dict[int, float]:
        words = [each for each in dict.fromkeys(searchable(query)) if each not in FUNCTION_WORDS][:_QUERY_WORDS]
        postings = sorted((self._chunks_with(db, word) for word in words), key=len)
        sizes = np.cumsum([len(each) for each in postings])
        rare = [each for each, size in zip(postings, sizes, strict=True) if size <= _CANDIDATES or size == len(each)]
        close = self._numbers[_best(cosines)] if cosines is not None else self._numbers[:0]
        numbers = np.unique(np.concatenate([close, *rare]))
        weights = [math.log(1 + (self._count + 1) / (len(each) + 1)) for each in postings]
        relevance = np.zeros(len(numbers))
        for holders, weight in zip(postings, weights, strict=True):
            relevance += _places(holders, numbers)[1] * (weight / sum(weights))
        if cosines is not None:
            places, has_vector = _places(self._numbers, numbers)
            relevance = np.where(has_vector, (relevance + np.maximum(cosines[places], 0)) / 2, relevance)
        return {int(numbers[each]): float(relevance[each]) for each in _best(relevance) if relevance[each] > 0}

    def _chunks_with(self, db: Connection, word: str) -> Numbers:
        if (known := self._postings.get(word)) is None:
            query = "SELECT group_concat(rowid, ' ') FROM words WHERE words MATCH ?"
            [listed] = db.execute(query, [f'"{word}"']).fetchone()
            known = self._postings[word] = np.sort(np.fromstring(listed or "", np.int64, sep=" "))
        return known


def _places(ordered: Numbers, numbers: Numbers) -> tuple[Numbers, NDArray[np.bool_]]:
    """The index of each number in `ordered`, and whether it is there at all."""
    places = np.minimum(np.searchsorted(ordered, numbers), max(0, len(ordered) - 1))
    return places, ordered[places] == numbers if len(ordered) else np.zeros(len(numbers), bool)


def _best(scores: NDArray[np.floating]) -> Numbers:
    """The indexes of the highest scores. Ties go to the first, on every processor."""
    cut = np.partition(scores, -_SHORTLIST)[-_SHORTLIST] if len(scores) > _SHORTLIST else -np.inf
    places = np.flatnonzero(scores >= cut)
    return places[np.argsort(-scores[places], kind="stable")[:_SHORTLIST]]
