"""Replay's output for people: each flagged answer, then a summary."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from doubtline.ops.terminal import plural, print_trimmed, safe
from doubtline.schemas.events import Finding, Verdict

DECISION_STYLES = {"ALLOW": "green", "HUMAN_IN_THE_LOOP": "yellow", "BLOCK": "red"}
_AROUND = 120  # characters shown on each side of a mark
_MOST_FINDINGS = 6
_BUCKET = 1.02  # times are counted in buckets 2% wide, so that memory stays flat
_MOST_REASONS = 200


def marked(text: str, spans: Iterable[tuple[int, int]]) -> Text:
    """The text near the spans. Brackets mark them too, for logs and for terminals without colour."""
    result, position = Text(), 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > position:
            start = max(start, position)
            result += _between(text[position:start], keep_start=position > 0, keep_end=True)
            result += safe(f"⟦{text[start:end]}⟧", "bold red")
            position = end
    return result + _between(text[position:], keep_start=True, keep_end=False)


def _between(text: str, keep_start: bool, keep_end: bool) -> Text:
    if len(text) > _AROUND * (keep_start + keep_end) + 40:
        head, tail = text[:_AROUND].rpartition(" ")[0], text[-_AROUND:].partition(" ")[2]
        text = f"{head * keep_start} … {tail * keep_end}"
    return safe(text)


def _finding(finding: Finding) -> RenderableType:
    title = Text.assemble((f"{finding.type} ", "bold"), (f"({finding.check}) ", "dim"), safe(finding.reason))
    quotes = [Text.assemble(safe(f"{each.source}: ", "cyan"), safe(f"“{each.quote}”")) for each in finding.evidence]
    return Group(title, *(Padding.indent(quote, 2) for quote in quotes))


def print_flagged(out: Console, verdict: Verdict, text: str | None) -> None:
    out.print(
        Text.assemble(
            (verdict.decision, f"bold {DECISION_STYLES[verdict.decision]}"),
            "  ",
            safe(verdict.conversation_id, "bold"),
            f"  turn {verdict.turn}  risk {verdict.risk:.2f} ({verdict.level})",
        )
    )
    body: list[RenderableType] = [_finding(each) for each in verdict.findings[:_MOST_FINDINGS]]
    if text is not None:
        body.insert(0, marked(text, ((each.start, each.end) for each in verdict.findings)))
    if more := len(verdict.findings[_MOST_FINDINGS:]):
        body.append(Text(f"and {plural(more, 'more finding')}", "dim"))
    print_trimmed(out, Padding.indent(Group(*body, Text(f"→ {verdict.recommendation}", "dim")), 2))
    out.print()


class Summary:
    def __init__(self) -> None:
        self.decisions: Counter[str] = Counter()
        self.types: Counter[str] = Counter()
        self.unchecked: Counter[str] = Counter()
        self.claims: Counter[str] = Counter()
        self._times: Counter[int] = Counter()

    def add(self, verdict: Verdict) -> None:
        self.decisions[verdict.decision] += 1
        self.types.update({finding.type for finding in verdict.findings})
        self.claims.update(claim.status for claim in verdict.claims)
        for each in verdict.unchecked:
            reason = f"{each.check}: {each.reason}"
            has_room = reason in self.unchecked or len(self.unchecked) < _MOST_REASONS
            self.unchecked[reason if has_room else f"{each.check}: other reasons"] += 1

    def time(self, seconds: float) -> None:
        self._times[round(math.log(max(seconds, 1e-6), _BUCKET))] += 1

    def percentile(self, share: float) -> float:
        buckets = sorted(self._times)
        totals = accumulate(self._times[bucket] for bucket in buckets)
        return _BUCKET ** next(
            b for b, total in zip(buckets, totals, strict=True) if total >= share * self._times.total()
        )

    def print(self, out: Console, conversations: int, notes: Sequence[str]) -> None:
        answers = self.decisions.total()
        out.print(Text(f"{plural(answers, 'answer')} judged in {plural(conversations, 'conversation')}", "bold"))
        table = Table.grid("", "", "", padding=(0, 2))
        table.columns[0].style, table.columns[1].justify = "bold", "right"
        decisions = [(name, self.decisions[name]) for name in DECISION_STYLES if answers]
        counted = {"Types": self.types, "Claims": self.claims, "Unchecked": self.unchecked}
        ranked = {title: sorted(each.items(), key=lambda row: (-row[1], row[0])) for title, each in counted.items()}
        for title, rows in {"Decisions": decisions, **ranked}.items():
            for index, (name, count) in enumerate(rows):
                label = f"{name} ({count / answers:.0%})" if title == "Decisions" else name
                table.add_row("" if index else title, f"{count:,}", safe(label, DECISION_STYLES.get(name, "")))
        if self._times:
            times = (f"p{rank} {1000 * self.percentile(rank / 100):,.1f} ms" for rank in (50, 95, 99))
            table.add_row("Time", "", f"{', '.join(times)} an answer")
        if table.rows:
            print_trimmed(out, table)
        for note in notes:
            out.print(safe(note, "yellow"))
