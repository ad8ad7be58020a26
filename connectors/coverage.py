"""Says how much of an answer was checked, and against which passages."""

from collections import Counter
from collections.abc import Iterable, Sequence

from doubtline.connectors.phrases import plural
from doubtline.schemas.events import Claim, FoundPassage, Verdict
from doubtline.streams.stats import checked_claims

_NO_REASON = "no reason was recorded"


def coverage_of(verdict: Verdict) -> float | None:
    """The share of claims that were checked. Older verdicts lack `scores.coverage`, so it is computed for them."""
    if verdict.scores.coverage is None and verdict.claims:
        return round(checked_claims(verdict) / len(verdict.claims), 4)
    return verdict.scores.coverage


def unchecked_reasons(claims: Iterable[Claim]) -> Counter[str]:
    return Counter(each.reason or _NO_REASON for each in claims if each.status == "unchecked")


def describe_coverage(verdict: Verdict) -> str:
    total = len(verdict.claims)
    checked = f"{checked_claims(verdict)} of {plural(total, 'claim')} checked" if total else "No claims"
    return f"{checked}; {describe_passages(verdict.passages)}" if verdict.passages else checked


def describe_passages(passages: Sequence[FoundPassage]) -> str:
    turns = sorted({each.turn for each in passages})
    places = f"{'turn' if len(turns) == 1 else 'turns'} {', '.join(map(str, turns))}"
    return f"{plural(len(passages), 'passage')} found in {places}"
