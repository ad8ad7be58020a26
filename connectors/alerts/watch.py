"""Decides when each alert fires and resolves. It reads no clock, so a restart can replay the time that it missed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from doubtline.connectors.alerts.rules import (
    ConsumerLag,
    Counting,
    Duration,
    Fact,
    Group,
    NoTraffic,
    Rate,
    Rule,
    SinkKind,
)
from doubtline.connectors.kafka.lag import GROUPS, Lag

_ID_DIGITS = 24
_TYPES_SHOWN = 3  # of an example, so that a notice stays short
_BUCKETS = 60  # in a window
_MOST_EXAMPLES = 3


class AlertExample(Struct, frozen=True):
    id: str
    conversation_id: str
    risk: float
    types: tuple[str, ...]
    quote: str | None = None  # looked up at sending, so that `forget` also clears it from queued notices


class Alert(Struct, frozen=True, kw_only=True):
    rule: str
    kind: str
    group: Group = ()
    severity: str
    summary: str
    started: float
    ended: float | None = None
    when: dict[str, str] = {}
    examples: tuple[AlertExample, ...] = ()
    quotes: bool = False
    sinks: tuple[SinkKind, ...] | None = None

    @property
    def id(self) -> str:
        return hashlib.sha256(repr((self.rule, self.group, self.started)).encode()).hexdigest()[:_ID_DIGITS]

    @property
    def status(self) -> str:
        return "firing" if self.ended is None else "resolved"


class _Window:
    """One rule's counts by group. Memory grows with the groups, not with the traffic."""

    def __init__(self, rule: Counting) -> None:
        self.rule, self._width = rule, rule.window / _BUCKETS
        self._buckets: defaultdict[int, Counter[tuple[Group, bool]]] = defaultdict(Counter)
        self._oldest = 0
        self._totals = Counter[tuple[Group, bool]]()
        self.examples: dict[Group, dict[bytes, AlertExample]] = {}
        self.changed: set[Group] = set()

    def totals(self, group: Group) -> tuple[int, int]:
        return self._totals[group, True] + self._totals[group, False], self._totals[group, True]

    def count(self, fact: Fact, at: float, change: int) -> None:
        if (bucket := int(at // self._width)) < self._oldest or not self.rule.applies_to(fact):
            return
        group, is_hit = self.rule.group_of(fact), self.rule.is_hit(fact)
        self._buckets[bucket][group, is_hit] += change
        self._add(group, is_hit, change)
        if is_hit and change < 0:
            self.examples.get(group, {}).pop(fact.key, None)
        elif is_hit:
            latest = [*self.examples.get(group, {}).items()][1 - _MOST_EXAMPLES :]
            self.examples[group] = dict(
                [*latest, (fact.key, AlertExample(fact.id, fact.conversation_id, fact.risk, fact.types[:_TYPES_SHOWN]))]
            )

    def expire(self, now: float) -> None:
        self._oldest = int((now - self.rule.window) // self._width)
        for bucket in [each for each in self._buckets if each < self._oldest]:
            for (group, is_hit), count in self._buckets.pop(bucket).items():
                self._add(group, is_hit, -count)

    def _add(self, group: Group, is_hit: bool, change: int) -> None:
        self._totals[group, is_hit] += change
        self.changed.add(group)
        if not self._totals[group, is_hit]:
            del self._totals[group, is_hit]
            if is_hit:
                self.examples.pop(group, None)


class RuleEvaluator:
    def __init__(
        self, rules: Sequence[Rule], firing: Iterable[Alert], last_seen: Mapping[str, float], now: float
    ) -> None:
        self._rules = {rule.name: rule for rule in rules}
        self._windows = [_Window(rule) for rule in rules if isinstance(rule, Counting)]
        self._firing: defaultdict[str, dict[Group, Alert]] = defaultdict(dict)
        self._orphans: list[Alert] = []  # firing alerts whose rule was removed
        for alert in firing:
            if alert.rule in self._rules and self._rules[alert.rule].kind == alert.kind:
                self._firing[alert.rule][alert.group] = alert
            else:
                self._orphans.append(alert)
        self._lag_unknown_since: float | None = None
        self._clear_since: dict[tuple[str, Group], float] = {}
        self.last_seen = {rule.name: last_seen.get(rule.name, now) for rule in rules if isinstance(rule, NoTraffic)}

    def count(self, fact: Fact, at: float, replacing: Fact | None = None) -> None:
        """A revision takes the place, and the time, of the verdict that it revises."""
        for window in self._windows:
            if replacing:
                window.count(replacing, at, -1)
            window.count(fact, at, 1)
        for name, seen in self.last_seen.items():
            rule = self._rules[name]
            if at > seen and isinstance(rule, NoTraffic) and rule.applies_to(fact):
                self.last_seen[name] = at

    def tick(self, now: float) -> Iterator[Alert]:
        """Yields the alerts that fire or resolve. Call it once every verdict up to `now` has been counted."""
        while self._orphans:
            alert = self._orphans.pop()
            yield replace(alert, ended=max(now, alert.started))
        for window in self._windows:
            window.expire(now)
            rule, firing, groups = window.rule, self._firing[window.rule.name], window.changed
            window.changed = set()
            for group in sorted(groups | firing.keys()):
                answers, hits = window.totals(group)
                summary = rule.summary(answers, hits) if rule.holds(answers, hits, group in firing) else None
                examples = tuple(reversed(window.examples.get(group, {}).values()))
                for alert in self._fire_or_resolve(rule, group, summary, now, examples):
                    is_idle = alert.ended and not answers and isinstance(rule, Rate)
                    yield replace(alert, summary=f"{alert.summary}. It ended for want of answers") if is_idle else alert
        yield from self._check_no_traffic(now, "")

    def check_consumers(self, now: float, lags: Mapping[str, Lag] | None, unreachable: float) -> Iterator[Alert]:
        """Evaluates the lag rules.

        `lags` is None when unknown, and `unreachable` is the seconds since Kafka answered.
        """
        self._lag_unknown_since = None if lags is not None else min(self._lag_unknown_since or now, now - unreachable)
        for rule in self._rules.values():
            if isinstance(rule, ConsumerLag):
                unknown_for = now - (self._lag_unknown_since or now)
                cause = "Kafka has not answered" if unreachable else "Lag could not be measured"
                if lags is not None or unknown_for > rule.above:
                    outage = f"{cause} for {_rounded(unknown_for)}" if unknown_for else None
                    yield from self._fire_or_resolve(rule, (("group", "kafka"),), outage, now)
                for name in GROUPS if lags is not None else ():
                    lag = (lags or {}).get(name, Lag(0, 0))
                    late = f"A live record has waited {_rounded(lag.seconds)}, among {lag.records:,}"
                    is_late = name in rule.groups and lag.seconds > rule.above
                    yield from self._fire_or_resolve(rule, (("group", name),), late if is_late else None, now)
        if unreachable:
            yield from self._check_no_traffic(now, "; Kafka is not answering")

    def _check_no_traffic(self, now: float, cause: str) -> Iterator[Alert]:
        for name, seen in self.last_seen.items():
            rule, firing = self._rules[name], self._firing[name].get(())
            assert isinstance(rule, NoTraffic)
            # An alert that fired during a Kafka outage started later than `now`. Only new traffic may resolve it.
            is_silent = max(now, firing.started if firing else now) - seen >= rule.window
            yield from self._fire_or_resolve(
                rule, (), f"No live verdict for {rule.window}{cause}" if is_silent else None, now
            )

    def _fire_or_resolve(
        self, rule: Rule, group: Group, summary: str | None, now: float, examples: tuple[AlertExample, ...] = ()
    ) -> Iterator[Alert]:
        """Yields the alert if its status changes. `summary` is None when the rule's condition is not met."""
        firing, key = self._firing[rule.name], (rule.name, group)
        if summary is not None:
            self._clear_since.pop(key, None)
            if group not in firing:
                firing[group] = Alert(
                    rule=rule.name,
                    kind=rule.kind,
                    group=group,
                    severity=rule.severity,
                    summary=summary,
                    started=now,
                    when=getattr(rule, "when", {}),
                    examples=examples,
                    quotes=getattr(rule, "quotes", False),
                    sinks=rule.sinks,
                )
                yield firing[group]
        elif group in firing and now - self._clear_since.setdefault(key, now) >= rule.hold:
            del self._clear_since[key]
            alert = firing.pop(group)
            yield replace(alert, ended=max(now, alert.started))


def _rounded(seconds: float) -> Duration:
    return Duration(round(seconds) if seconds < 120 else 60 * round(seconds / 60))
