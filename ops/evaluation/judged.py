"""The part of `eval` that is about the judge, and about types of finding that Doubtline does not ship."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from doubtline.ops.terminal import print_trimmed, safe
from doubtline.schemas.events import Judgement, JudgeRequest, Message, Opinion, Verdict
from doubtline.streams.detect.judge import Judge
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of
from doubtline.streams.stats import wilson
from doubtline.streams.verdicts import RECOMMENDATIONS

_ROWS_SHOWN = 30  # about one screen
_CONFIDENCE_BANDS = (0.9, 0.8, 0.7, 0.5, 0.0)  # the lower bound of each


@dataclass
class _RecordingJudge:
    judge: Judge
    opinions: dict[int, Opinion | None] = field(default_factory=dict)  # by turn

    @property
    def identity(self) -> str:
        return self.judge.identity

    def evaluate(self, request: JudgeRequest, detector: Detector) -> Judgement:
        judgement = self.judge.evaluate(request, detector)
        self.opinions[request.assessment.turn] = judgement.opinion
        return judgement


def last_words(messages: Sequence[Message], detector: Detector) -> Iterator[tuple[Verdict, Opinion | None]]:
    """Each answer's latest verdict, and what the judge thought of it."""
    if detector.judge is None:
        yield from ((verdict, None) for verdict in verdicts_of(messages, detector))
        return
    judge = _RecordingJudge(detector.judge)
    for turn, verdict in {each.turn: each for each in verdicts_of(messages, replace(detector, judge=judge))}.items():
        yield verdict, judge.opinions.get(turn)


def new_types(rows: Iterable[tuple[str | None, Verdict]]) -> list[dict[str, Any]]:
    counts: dict[tuple[str, str], Counter[str | None]] = {}
    for expect, verdict in rows:
        own = {(each.check, each.type) for each in verdict.findings if each.check in ("judge", "actions")}
        for each in sorted(each for each in own if each[1] not in RECOMMENDATIONS):
            counts.setdefault(each, Counter())[expect] += 1
    return [
        {
            "type": name,
            "check": check,
            "answers": seen.total(),
            "labelled_flag": seen["flag"],
            "labelled_allow": seen["allow"],
        }
        for (check, name), seen in sorted(counts.items(), key=lambda each: -each[1].total())
    ]


def agreement(rows: Iterable[tuple[str | None, Opinion | None]]) -> list[dict[str, Any]]:
    agreed: dict[tuple[str, float], list[bool]] = {}
    for expect, opinion in rows:
        if opinion and expect in ("flag", "allow"):
            said, band = (
                "flag" if opinion.findings else "allow",
                next(each for each in _CONFIDENCE_BANDS if opinion.confidence >= each),
            )
            agreed.setdefault((said, band), []).append(said == expect)
    return [
        {"said": said, "confidence_from": band, "answers": len(each), "agreement": (share := sum(each) / len(each))}
        | dict(zip(("low", "high"), wilson(share, len(each)), strict=True))
        for (said, band), each in sorted(agreed.items(), reverse=True)
    ]


def print_judged(out: Console, new_types: list[dict[str, Any]], judge: list[dict[str, Any]]) -> None:
    if new_types:
        table = Table(
            "New type", "From", "Answers", "Labelled flag", "Labelled allow", box=box.SIMPLE_HEAD, pad_edge=False
        )
        for row in new_types[:_ROWS_SHOWN]:
            table.add_row(*(safe(str(each)) for each in row.values()))
        print_trimmed(out, table)
    if judge:
        table = Table(
            "The judge said", "Confidence from", "Answers", "Labels agree", box=box.SIMPLE_HEAD, pad_edge=False
        )
        for row in judge:
            agrees = f"{row['agreement']:.0%} ({row['low']:.0%}–{row['high']:.0%})"
            table.add_row(row["said"], f"{row['confidence_from']:g}", str(row["answers"]), agrees)
        print_trimmed(out, table)
