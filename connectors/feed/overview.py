"""The figures of the overview."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from doubtline.connectors.database import Connection
from doubtline.connectors.feed import tallies
from doubtline.connectors.feed.latencies import Latency, percentiles
from doubtline.connectors.feed.queue import Filters
from doubtline.connectors.kafka.lag import Lag
from doubtline.streams.stats import wilson

_MOST_NAMES = 500  # callers can invent any number of models, and rules and the judge any number of types
_LABELLED_ITEMS = 5000  # the newest items, whose labels are offered as filters


class Tally(Struct):
    answers: int = 0
    flagged: int = 0
    confirmed: int = 0  # among the flagged answers
    dismissed: int = 0
    disputed: int = 0
    unchecked: int = 0

    def add(self, measures: Sequence[int]) -> None:
        for name, count in zip(self.__struct_fields__, measures, strict=True):
            setattr(self, name, getattr(self, name) + count)


class Estimate(Struct):
    """An estimated figure with its 95% interval."""

    value: float
    low: float
    high: float
    reviews: int


class Period(Struct):
    start: float
    tally: Tally
    latency: Latency | None


class Overview(Struct):
    total: Tally
    step: float  # seconds in each period
    periods: list[Period]
    models: dict[str, Tally]  # the highest flag rate first
    types: dict[str, Tally]  # the most flagged first
    more_models: int  # how many were left off the end
    more_types: int
    emotions: dict[str, int]
    precision: Estimate | None  # the share of reviewed flags that were confirmed
    misses: Estimate | None  # how many allowed answers were made up, judged by the random sample alone
    latency: Latency | None
    lag: dict[str, Lag] | None = None  # None while Kafka cannot be asked


class Choices(Struct):
    """Values to filter by: the models and types of the last 30 days, and the labels seen most lately."""

    model: list[str]
    type: list[str]
    label: list[str]


def overview(db: Connection, filters: Filters, seconds: float, now: float) -> Overview:
    step = seconds / tallies.PERIODS
    window = tallies.TallyWindow(db, filters, step, now)
    total, periods = Tally(), [Tally() for _ in range(tallies.PERIODS)]
    named = {facet: defaultdict[str, Tally](Tally) for facet in ("model", "type", "emotion")}
    samples_confirmed = samples_dismissed = 0
    for facet, name, (*measures, confirmed, dismissed) in window.counts():
        if facet == "period":
            total.add(measures)
            periods[window.index_of(int(name))].add(measures)
            samples_confirmed, samples_dismissed = samples_confirmed + confirmed, samples_dismissed + dismissed
        else:
            named[facet][name].add(measures)
    models, types, emotions = (_ranked(each) for each in named.values())
    histograms = window.histograms()
    return Overview(
        total,
        step,
        [Period((window.first + at) * step, tally, percentiles(histograms[at])) for at, tally in enumerate(periods)],
        dict(models[:_MOST_NAMES]),
        dict(types[:_MOST_NAMES]),
        len(models[_MOST_NAMES:]),
        len(types[_MOST_NAMES:]),
        {name: tally.answers for name, tally in sorted(emotions, key=lambda each: -each[1].answers)},
        _estimate(total.confirmed, total.dismissed, 1),
        _estimate(samples_confirmed, samples_dismissed, total.answers - total.flagged),
        percentiles(histograms.sum(axis=0)),
    )


def choices(db: Connection, now: float) -> Choices:
    month = overview(db, Filters(), max(tallies.HOURS) * 3600, now)
    labels = db.execute(
        "SELECT key || '=' || value "
        f"FROM (SELECT labels FROM items ORDER BY number DESC LIMIT {_LABELLED_ITEMS}), json_each(labels) "
        f"GROUP BY 1 ORDER BY count(*) DESC LIMIT {_MOST_NAMES}"
    )
    return Choices(sorted(filter(None, month.models)), sorted(month.types), sorted(each for (each,) in labels))


def _ranked(named: dict[str, Tally]) -> list[tuple[str, Tally]]:
    left = [(name, tally) for name, tally in named.items() if tally.answers]  # deletions can leave a count of 0
    return sorted(left, key=lambda each: (-each[1].flagged / each[1].answers, -each[1].answers, each[0]))


def _estimate(confirmed: int, dismissed: int, scale: int) -> Estimate | None:
    if not (reviews := confirmed + dismissed):
        return None
    low, high = wilson(confirmed / reviews, reviews)
    return Estimate(scale * confirmed / reviews, scale * low, scale * high, reviews)
