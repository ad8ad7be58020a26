"""Limits that fail a CI job: a ceiling on the flagged share, floors for `eval`, and a floor on coverage."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from doubtline.connectors.phrases import plural
from doubtline.ops.terminal import console, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict
from doubtline.streams.stats import checked_claims

GATE_FAILED = 3  # the exit status


@dataclass
class Totals:
    answers: int = 0
    flagged: int = 0
    claims: int = 0
    checked: int = 0

    def add(self, verdict: Verdict) -> None:
        self.answers += 1
        self.flagged += verdict.decision != "ALLOW"
        self.claims += len(verdict.claims)
        self.checked += checked_claims(verdict)


@dataclass(frozen=True)
class Gate:
    most_flagged: float | None = None
    least_coverage: float | None = None
    floors: Mapping[str, float] = field(default_factory=dict)  # like `ceilings`, keyed by `eval` figure name
    ceilings: Mapping[str, float] = field(default_factory=dict)

    def check_eval(self, verdicts: Iterable[Verdict], figures: Mapping[str, Any]) -> int:
        totals = Totals()
        for verdict in verdicts:
            totals.add(verdict)
        return self.check(totals, {name: getattr(figure, "value", None) for name, figure in figures.items()})

    def check(self, totals: Totals, figures: Mapping[str, float | None] = {}) -> int:
        """Prints one line on stderr, and gives the exit status. With no limit set, it does nothing."""
        if self == Gate():
            return 0
        results = list(self._results(totals, figures))
        failures = [text for passes, text in results if not passes]
        line = f"Gate {'failed' if failures else 'passed'}: {'; '.join(failures or [text for _, text in results])}."
        console(stderr=True).print(safe(line, "bold red" if failures else "green"), soft_wrap=True)
        return GATE_FAILED if failures else 0

    def _results(self, totals: Totals, figures: Mapping[str, float | None]) -> Iterator[tuple[bool, str]]:
        if not totals.answers:
            yield False, "no answer was judged in this run"
            return
        if self.most_flagged is not None:
            passes, text = _compare(totals.flagged / totals.answers, self.most_flagged, is_floor=False)
            yield passes, f"{totals.flagged:,} of {plural(totals.answers, 'answer')} flagged, so the share {text}"
        for limits, is_floor in ((self.floors, True), (self.ceilings, False)):
            for name, limit in limits.items():
                passes, text = _compare(figures.get(name), limit, is_floor)
                yield passes, f"{name} {text}"
        counted = f"{totals.checked:,} of {plural(totals.claims, 'claim')} checked"
        if self.least_coverage is not None:
            passes, text = _compare(totals.checked / max(totals.claims, 1), self.least_coverage, is_floor=True)
            yield passes, f"{counted}, so coverage {text}"
        elif totals.claims and not totals.checked:
            yield False, f"{counted}, so this run proves nothing (--min-coverage 0 accepts that)"
        else:
            yield True, counted


def _compare(value: float | None, limit: float, is_floor: bool) -> tuple[bool, str]:
    if value is None:
        return False, "cannot be measured with these labels"
    value = round(value, 12)  # so that a floating-point error cannot cross the limit
    passes = value >= limit if is_floor else value <= limit
    # Enough digits to tell the value from the limit.
    shown = next(text for digits in range(3, 18) if float(text := f"{value:.{digits}g}") != limit or value == limit)
    relation = ("at least" if passes else "below") if is_floor else ("at most" if passes else "above")
    return passes, f"is {shown}, which is {relation} {limit:g}"


def read_share(flag: str, text: str) -> float:
    try:
        share = float(text)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise DoubtlineError(f"{flag}: expected a share from 0 to 1, such as 0.05 for 5%, and not {text!r}")
    return share


def read_limits(flag: str, given: Iterable[str], names: Iterable[str]) -> dict[str, float]:
    """Reads values such as `recall=0.6,auroc=0.8`."""
    limits, known = {}, list(names)
    for pair in (each for text in given for each in text.split(",")):
        name, _, value = (each.strip() for each in pair.partition("="))
        if name not in known:
            raise DoubtlineError(f"{flag} {pair}: expected FIGURE=SHARE, where FIGURE is one of {', '.join(known)}")
        limits[name] = read_share(f"{flag} {name}", value)
    return limits
