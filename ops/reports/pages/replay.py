"""`replay --report`: counts verdicts as they arrive, in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from doubtline.connectors.verdict_sheet import moment_of
from doubtline.connectors.wording import AnswerTexts
from doubtline.ops.reports.compare import Comparison
from doubtline.ops.reports.pages.render import Card, write_page
from doubtline.ops.reports.summary import Summary, Top
from doubtline.ops.settings import Settings
from doubtline.schemas.events import Verdict
from doubtline.streams.stats import is_unchecked, wilson

_WORST_ANSWERS_SHOWN = 25
_MAX_MODELS = 1000  # counted separately; a log can name a new model in every row
_MAX_CHART_COLUMNS = 100
_OTHER_MODELS = f"(models past the first {_MAX_MODELS:,})"
_PERIODS: dict[str, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: (day - timedelta(day.weekday())).isoformat(),
    "month": lambda day: day.isoformat()[:7],
    "year": lambda day: day.isoformat()[:4],
    "century": lambda day: f"{day.isoformat()[:2]}00s",  # needed only when a timestamp is wrong
}


@dataclass
class PeriodTally:
    answers: int = 0
    flagged: int = 0
    blocked: int = 0
    unchecked: int = 0

    def add(self, verdict: Verdict) -> None:
        self.answers += 1
        self.flagged += verdict.decision != "ALLOW"
        self.blocked += verdict.decision == "BLOCK"
        self.unchecked += verdict.decision == "ALLOW" and is_unchecked(verdict)

    def __add__(self, other: "PeriodTally") -> "PeriodTally":
        return PeriodTally(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def rate(self) -> float:
        return self.flagged / self.answers if self.answers else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.rate, self.answers)


class ReplayPage:
    def __init__(self) -> None:
        self._all = PeriodTally()
        self._models: defaultdict[str, PeriodTally] = defaultdict(PeriodTally)
        self._days: defaultdict[date, PeriodTally] = defaultdict(PeriodTally)
        self._types: Counter[str] = Counter()
        self._worst: Top[Card] = Top(_WORST_ANSWERS_SHOWN)

    def add(self, verdict: Verdict, wording: AnswerTexts | None) -> None:
        model = verdict.model or "(not named)"
        self._all.add(verdict)
        self._models[model if model in self._models or len(self._models) < _MAX_MODELS else _OTHER_MODELS].add(verdict)
        if moment := moment_of(verdict):
            self._days[moment.date()].add(verdict)
        if verdict.decision != "ALLOW":
            self._types.update({each.type for each in verdict.findings})
            self._worst.add((verdict.decision == "BLOCK") + verdict.risk, Card(verdict, wording, verdict.findings))

    def _periods(self) -> tuple[str, dict[str, PeriodTally]]:
        """Groups the days by the shortest period that fits the chart. A period with no answers keeps its place."""
        if not self._days:
            return "day", {}
        first, last = min(self._days), max(self._days)
        unit = next(
            (unit for unit in _PERIODS if len(_period_names(unit, first, last)) <= _MAX_CHART_COLUMNS), "century"
        )
        periods = {name: PeriodTally() for name in _period_names(unit, first, last)}
        for day, tally in self._days.items():
            periods[_PERIODS[unit](day)] += tally
        return unit, periods

    def write(
        self,
        path: Path,
        source: str,
        conversations: int,
        summary: Summary,
        comparison: Comparison | None,
        notes: Sequence[str],
        settings: Settings,
    ) -> None:
        unit, periods = self._periods()
        examples = {
            name: [Card(each.new, each.wording, each.findings, before=each.old) for each in change.examples]
            for name, change in (comparison.happened if comparison else {}).items()
        }
        write_page(
            path,
            "replay.html",
            source,
            settings,
            total=self._all,
            conversations=conversations,
            dates=sorted({min(self._days), max(self._days)}) if self._days else [],
            undated=self._all.answers - sum(each.answers for each in self._days.values()),
            unit=unit,
            periods=periods,
            models=sorted(self._models.items(), key=lambda each: (-each[1].rate, -each[1].answers, each[0])),
            types=_ranked(self._types),
            claims=_ranked(summary.claims),
            claim_reasons=_ranked(summary.claim_reasons),
            summary=summary,
            unchecked=_ranked(summary.unchecked),
            worst=list(self._worst),
            comparison=comparison,
            examples=examples,
            notes=notes,
        )


def _period_names(unit: str, first: date, last: date) -> list[str]:
    """The name of each period from the first day to the last. It stops once there are too many to draw."""
    names: dict[str, None] = {}
    for number in range(first.toordinal(), last.toordinal(), 365 if unit == "century" else 1):
        names[_PERIODS[unit](date.fromordinal(number))] = None
        if len(names) > _MAX_CHART_COLUMNS:
            break
    return list(names | {_PERIODS[unit](last): None})


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda each: (-each[1], each[0]))
