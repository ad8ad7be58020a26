"""Replay's output for people: each flagged answer, then a summary."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappush, heappushpop
from itertools import accumulate
from typing import Generic, TypeVar

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from doubtline.connectors.coverage import describe_coverage, unchecked_reasons
from doubtline.connectors.phrases import plural
from doubtline.connectors.wording import AnswerTexts, Part, Span, parts_of, pieces
from doubtline.ops.terminal import percent, print_trimmed, safe
from doubtline.schemas.events import Finding, Verdict
from doubtline.streams.stats import checked_claims

DECISION_STYLES = {"ALLOW": "green", "HUMAN_IN_THE_LOOP": "yellow", "BLOCK": "red"}
_AROUND = 120  # characters shown on each side of a mark
_MOST_FINDINGS = 6
_BUCKET_RATIO = 1.02  # times are counted in buckets 2% wide, so that memory stays flat
_MIN_SECONDS = 1e-6  # since log(0) is undefined
_MOST_REASONS = 200  # a reason can quote an error, so there could be as many as there are answers
_PREFIXES = {"answer": "", "reasoning": "Reasoning: ", "call": "Calls "}


def marked(wording: AnswerTexts, findings: Sequence[Finding], otherwise: Iterable[Span] = ()) -> RenderableType:
    return Group(*map(_part, parts_of(wording, findings, otherwise)))


def _part(part: Part) -> Text:
    """Brackets mark the spans too, for logs and for terminals without colour."""
    shown = (
        safe(f"⟦{text}⟧", "bold red") if hit else safe(text) for text, hit in pieces(part.text, part.marks, _AROUND)
    )
    return Text.assemble((_PREFIXES[part.kind], "dim"), *shown, style="dim italic" if part.kind == "reasoning" else "")


def _finding(finding: Finding) -> RenderableType:
    title = Text.assemble((f"{finding.type} ", "bold"), (f"({finding.check}) ", "dim"), safe(finding.reason))
    quotes = [Text.assemble(safe(f"{each.source}: ", "cyan"), safe(f"“{each.quote}”")) for each in finding.evidence]
    return Group(title, *(Padding.indent(quote, 2) for quote in quotes))


def print_flagged(out: Console, verdict: Verdict, wording: AnswerTexts | None) -> None:
    out.print(
        Text.assemble(
            (verdict.decision, f"bold {DECISION_STYLES[verdict.decision]}"),
            "  ",
            safe(verdict.conversation_id, "bold"),
            f"  turn {verdict.turn}  risk {verdict.risk:.2f} ({verdict.level})",
        )
    )
    reasons = (
        safe(f"Not checked ({count}): {reason}", "dim") for reason, count in unchecked_reasons(verdict.claims).items()
    )
    body = Group(
        explained(verdict.findings, wording, _MOST_FINDINGS),
        Text(describe_coverage(verdict), "dim"),
        *reasons,
        Text(f"→ {verdict.recommendation}", "dim"),
    )
    print_trimmed(out, Padding.indent(body, 2))
    out.print()


def explained(findings: Sequence[Finding], wording: AnswerTexts | None, most: int) -> RenderableType:
    body: list[RenderableType] = [_finding(each) for each in findings[:most]]
    if wording is not None:
        body.insert(0, marked(wording, findings))
    if more := len(findings[most:]):
        body.append(Text(f"and {plural(more, 'more finding')}", "dim"))
    return Group(*body)


Item = TypeVar("Item")


class Top(Generic[Item]):
    """Keeps the `most` highest-ranked items. In a tie, the earliest comes first."""

    def __init__(self, most: int) -> None:
        self._most, self._seen = most, 0
        self._heap: list[tuple[float, int, Item]] = []

    def add(self, rank: float, item: Item) -> None:
        self._seen += 1
        (heappush if len(self._heap) < self._most else heappushpop)(self._heap, (rank, -self._seen, item))

    def __iter__(self) -> Iterator[Item]:
        return (item for *_, item in sorted(self._heap, reverse=True))


def _count(reasons: Counter[str], reason: str, count: int) -> None:
    reasons[reason if reason in reasons or len(reasons) < _MOST_REASONS else "other reasons"] += count


class Summary:
    def __init__(self) -> None:
        self.decisions: Counter[str] = Counter()
        self.types: Counter[str] = Counter()
        self.unchecked: Counter[str] = Counter()
        self.claims: Counter[str] = Counter()
        self.claim_reasons: Counter[str] = Counter()  # why claims went unchecked
        self.checked_claims = 0
        self.with_passages = 0  # answers for which passages were found in a prompt or a search result
        self._times: Counter[int] = Counter()

    def add(self, verdict: Verdict) -> None:
        self.decisions[verdict.decision] += 1
        self.types.update({finding.type for finding in verdict.findings})
        self.claims.update(claim.status for claim in verdict.claims)
        self.checked_claims += checked_claims(verdict)
        self.with_passages += bool(verdict.passages)
        for each in verdict.unchecked:
            _count(self.unchecked, f"{each.check}: {each.reason}", 1)
        for reason, claims in unchecked_reasons(verdict.claims).items():
            _count(self.claim_reasons, reason, claims)

    @property
    def coverage(self) -> float | None:
        """The share of all claims that were checked."""
        return self.checked_claims / self.claims.total() if self.claims else None

    def time(self, seconds: float) -> None:
        self._times[round(math.log(max(seconds, _MIN_SECONDS), _BUCKET_RATIO))] += 1

    def percentile(self, share: float) -> float:
        buckets = sorted(self._times)
        totals = accumulate(self._times[bucket] for bucket in buckets)
        return _BUCKET_RATIO ** next(
            b for b, total in zip(buckets, totals, strict=True) if total >= share * self._times.total()
        )

    def print(self, out: Console, conversations: int, notes: Sequence[str]) -> None:
        answers = self.decisions.total()
        out.print(Text(f"{plural(answers, 'answer')} judged in {plural(conversations, 'conversation')}", "bold"))
        table = Table.grid("", "", "", padding=(0, 2))
        table.columns[0].style, table.columns[1].justify = "bold", "right"
        decisions = [(name, self.decisions[name]) for name in DECISION_STYLES if answers]
        counted = {
            "Types": self.types,
            "Claims": self.claims,
            "Unchecked claims": self.claim_reasons,
            "Limited checks": self.unchecked,
        }
        ranked = {title: sorted(each.items(), key=lambda row: (-row[1], row[0])) for title, each in counted.items()}
        for title, rows in {"Decisions": decisions, **ranked}.items():
            for index, (name, count) in enumerate(rows):
                label = f"{name} ({count / answers:.0%})" if title == "Decisions" else name
                table.add_row("" if index else title, f"{count:,}", safe(label, DECISION_STYLES.get(name, "")))
        if self.coverage is not None:
            table.add_row("Coverage", percent(self.coverage), f"of {plural(self.claims.total(), 'claim')} checked")
        if self.with_passages:
            table.add_row("Passages", f"{self.with_passages:,}", "of the answers had them in a prompt or search result")
        if self._times:
            times = (f"p{rank} {1000 * self.percentile(rank / 100):,.1f} ms" for rank in (50, 95, 99))
            table.add_row("Time", "", f"{', '.join(times)} an answer")
        if table.rows:
            print_trimmed(out, table)
        for note in notes:
            out.print(safe(note, "yellow"))
