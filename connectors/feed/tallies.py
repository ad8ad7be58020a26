"""Running counts for the overview, so that its time does not grow with the number of answers.

Triggers write each change of an item to `uncounted`: the old row with a weight of -1, and the new one with +1.
`fold` adds those rows to `tallies` and `latencies`. A reader adds what is still uncounted, so it is never behind.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from doubtline.connectors.database import Connection
from doubtline.connectors.feed import latencies
from doubtline.connectors.feed.queue import Filters

PERIODS = 60  # in one overview
HOURS = (1, 6, 24, 168, 720)  # the page's choices. A change here needs a new format, which counts everything again.
_STEPS = tuple(hours * 3600 // PERIODS for hours in HOURS)
_KEPT_PERIODS = PERIODS + 10  # the extra ones allow for a clock that is set back
_FOLDED = 20_000  # rows at once, after which others get a turn to write
_COUNTED_FILTERS = {"model", "origin"}  # labels and texts have too many values to keep counts for each
_MEASURES = {
    "answers": "1",
    "flagged": "flagged",
    "confirmed": "flagged AND status = 'confirmed'",
    "dismissed": "flagged AND status = 'dismissed'",
    "disputed": "disputed",
    "unchecked": "unchecked",
    "samples_confirmed": "sampled AND NOT flagged AND status = 'confirmed'",
    "samples_dismissed": "sampled AND NOT flagged AND status = 'dismissed'",
}
_STORED_FILTER = "step = ? AND scope = ? AND period >= ? AND origin = coalesce(?, origin)"
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in _MEASURES)


class Count(NamedTuple):
    """Answers of one model, type of finding, emotion or period. Several counts can have the same name."""

    facet: Literal["model", "type", "emotion", "period"]
    name: str  # of a period, its number
    measures: tuple[int, ...]  # in the order of `_MEASURES`


class TallyWindow:
    """The answers of the last `PERIODS` steps that match the filters."""

    def __init__(self, db: Connection, filters: Filters, step: float, now: float) -> None:
        self._db, self._step = db, step
        self.first = int(now // step) + 1 - PERIODS  # whole steps since 1970, so that bars keep still on a refresh
        used = filters.model_dump(include=set(Filters.model_fields), exclude_defaults=True)
        is_counted = step in _STEPS and used.keys() <= _COUNTED_FILTERS
        where, self._values = filters.where()
        table = "uncounted" if is_counted else "(SELECT 1 AS weight, * FROM items WHERE NOT warning)"
        self._rows = f"{table} WHERE received >= {self.first * step!r} AND {where}"
        self._key = [step, filters.model or "", self.first, filters.origin or None] if is_counted else None

    def counts(self) -> Iterator[Count]:
        sources = [(f"({_facets(self._rows, self._step)}) WHERE 1", self._values)]
        sources += [(f"tallies WHERE {_STORED_FILTER}", self._key)] if self._key else []
        for source, values in sources:
            query = f"SELECT facet, name, {_SUMS} FROM {source} GROUP BY facet, name"
            yield from (Count(row[0], str(row[1]), row[2:]) for row in self._db.execute(query, values))

    def index_of(self, period: int) -> int:
        """The period's index, capped because an answer can be stored after `now` was read."""
        return min(period - self.first, PERIODS - 1)

    def histograms(self) -> latencies.Histogram:
        """One row for each period."""
        found = np.zeros((PERIODS, latencies.BINS), np.int64)
        query = f"SELECT {_period(self._step)}, weight, latency FROM {self._rows} AND latency NOT NULL"
        periods, weights, seconds = np.fromiter(map(tuple, self._db.execute(query, self._values)), (float, 3)).T
        places = np.clip(periods.astype(int) - self.first, 0, PERIODS - 1), latencies.bins_of(seconds)
        np.add.at(found, places, weights.astype(int))
        if self._key:
            for period, packed in self._db.execute(
                f"SELECT period, histogram FROM latencies WHERE {_STORED_FILTER}", self._key
            ):
                latencies.add_packed(found[self.index_of(period)], packed)
        return found


def fold(db: Connection, now: float) -> bool:
    """Adds a batch of new rows to the running counts. Returns whether more may be waiting."""
    [end] = db.execute(f"SELECT coalesce(min(rowid), 0) + {_FOLDED} FROM uncounted").fetchone()
    additions = ", ".join(f"{name} = {name} + excluded.{name}" for name in _MEASURES)
    for step in _STEPS:
        recent = f"uncounted WHERE rowid < {end} AND received >= {_oldest_kept(step, now) * step}"
        for rows, scope in ((recent, "''"), (f"{recent} AND model != ''", "model")):
            facets = f"SELECT {step}, * FROM ({_facets(rows, step, scope)}) WHERE 1"
            db.execute(f"INSERT INTO tallies {facets} ON CONFLICT DO UPDATE SET {additions}")
            _fold_latencies(db, rows, step, scope)
    db.execute("DELETE FROM tallies INDEXED BY empty_tallies WHERE answers <= 0")  # a forgotten model's name goes too
    return db.execute("DELETE FROM uncounted WHERE rowid < ?", [end]).rowcount == _FOLDED


def _fold_latencies(db: Connection, rows: str, step: int, scope: str) -> None:
    changes = defaultdict(list)
    for row in db.execute(f"SELECT {scope}, {_period(step)}, origin, weight, latency FROM {rows} AND latency NOT NULL"):
        changes[step, *row[:3]].append(row[3:])
    for key, changed in changes.items():
        weights, seconds = np.array(changed).T
        histogram = np.bincount(latencies.bins_of(seconds), weights, latencies.BINS).astype(np.int64)
        taken = "DELETE FROM latencies WHERE (step, scope, period, origin) = (?, ?, ?, ?) RETURNING histogram"
        for (packed,) in db.execute(taken, key).fetchall():
            latencies.add_packed(histogram, packed)
        if packed := latencies.pack(histogram):
            db.execute("INSERT INTO latencies VALUES (?, ?, ?, ?, ?)", [*key, packed])


def drop_old(db: Connection, now: float) -> None:
    for table in ("tallies", "latencies"):
        oldest = [(step, _oldest_kept(step, now)) for step in _STEPS]
        db.executemany(f"DELETE FROM {table} WHERE step = ? AND period < ?", oldest)


def _oldest_kept(step: int, now: float) -> int:
    return int(now // step) + 1 - _KEPT_PERIODS


def _period(step: float) -> str:
    return f"CAST(received / {step!r} AS INTEGER)"


def _facets(rows: str, step: float, scope: str = "''") -> str:
    """A query for what these rows add to `tallies`."""
    weighted = ", ".join(f"sum(weight * ({test})) AS {name}" for name, test in _MEASURES.items())
    grouped = (
        f"SELECT {scope} AS scope, {_period(step)} AS period, origin, coalesce(model, '') AS named, "
        f"iif(flagged, types, '[]') AS found, emotion, {weighted} FROM {rows} GROUP BY 1, 2, 3, 4, 5, 6"
    )
    selects = (
        f"SELECT scope, period, origin, '{facet}' AS facet, {name} AS name, {_SUMS} FROM {source} GROUP BY 1, 2, 3, 5"
        for facet, name, source in (
            ("model", "named", "grouped"),
            ("type", "value", "grouped, json_each(found)"),
            ("emotion", "emotion", "grouped"),
            ("period", "period", "grouped"),
        )
    )
    return f"WITH grouped AS ({grouped}) {' UNION ALL '.join(selects)}"
