"""A claim about weekly hours against the evidence's, day by day. The model cannot tell that Wednesday is a weekday."""

from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import backs
from doubtline.streams.detect.text.hours import DAYS, Times, Week, read_weeks
from doubtline.streams.detect.text.values import Kind
from doubtline.streams.detect.text.words import terms

_OPENING = phrases(r"\b(?:open\w*|operat\w+|hours|clos(?:e[sd]?|ing)|shut)\b")
# Comparing the timetables settles these words, whether or not the evidence has them.
HOURS_TERMS = frozenset(terms(f"{' '.join(DAYS)} open closed operates hours daily every day week weekday weekend"))
_FEWEST_DAYS = 3  # with fewer days, the evidence is a remark and not a timetable

Timetable = dict[int, tuple[Times, EvidenceSpan]]


@dataclass(frozen=True, slots=True)
class Mismatch:
    text: str
    excerpt: EvidenceSpan
    is_certain: bool  # false if the timetable only omits the day, or leaves it blank


@dataclass(frozen=True, slots=True)
class Schedule:
    mismatch: Mismatch | None
    excerpts: list[EvidenceSpan]  # the evidence for the days that the claim names


def compare_hours(claim: Statement, pool: EvidenceIndex) -> Schedule | None:
    """None unless the claim and the evidence both give weekly hours, and the evidence has just one timetable."""
    weeks = read_weeks(claim.text, claim.values) if _OPENING.search(f"{claim.heading} {claim.text}") else []
    known = _timetable(pool) if weeks else {}
    rows = dict.fromkeys(excerpt for _, excerpt in known.values())
    # A time that is in other prose but not in the timetable may be for a holiday or the kitchen, for example.
    holders = [[pool.excerpts[i] for i in pool.backing(each)] for each in claim.values if each.kind == Kind.TIME]
    if len(known) < _FEWEST_DAYS or any(
        held and not any(each in rows or each.passage.key for each in held) for held in holders
    ):
        return None
    mismatches = min((list(_mismatches(week, known)) for week in weeks), key=len)
    excerpts = list(dict.fromkeys(known[day][1] for day in weeks[0] if day in known))
    return Schedule(max(mismatches, key=lambda each: each.is_certain, default=None), excerpts)


def _timetable(pool: EvidenceIndex) -> Timetable:
    """Each day's hours, preferring fields to prose. Empty if a day has two sets, as when two places are described."""
    found: Timetable = {}
    for each in sorted(pool.excerpts, key=lambda each: not each.passage.key):
        weeks = read_weeks(each.passage.text, each.passage.values) if each.role not in ("user", "call") else []
        whole = [{day: times for day, times in week.items() if times.is_whole} for week in weeks]
        for day, times in max(whole, key=len, default={}).items():
            first, source = found.setdefault(day, (times, each))
            if first != times and bool(source.passage.key) == bool(each.passage.key):
                return {}
    return found


def _mismatches(week: Week, known: Timetable) -> Iterator[Mismatch]:
    for day, stated in week.items():
        times, excerpt = known.get(day) or (Times(), next(iter(known.values()))[1])
        pairs = [(a, b) for a, b in ((stated.opens, times.opens), (stated.closes, times.closes)) if a and b]
        differing = [(own, other) for own, other in pairs if not backs(other, own)]
        # From midnight to midnight means closed in some records, and always open in others.
        if not times.is_whole or (times.opens and times.opens == times.closes):
            if not stated.is_shut and (differing or not pairs):
                yield Mismatch(f"The evidence gives no hours for {DAYS[day]}.", excerpt, False)
        elif stated.is_shut != times.is_shut:
            state = "closed" if times.is_shut else "open"
            yield Mismatch(f"The evidence says that it is {state} on {DAYS[day]}.", excerpt, True)
        elif differing:
            own, other = differing[0]
            text = f"For {DAYS[day]}, the answer says “{own.text}” where the evidence says “{other.text}”."
            yield Mismatch(text, excerpt, True)
