"""Turns labelled conversations into the examples that `fit` learns from: one for each doubt of a fitted family."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from doubtline.connectors.logs import Conversation
from doubtline.ops.evaluation.labels import Labels
from doubtline.streams.detect.assess import run_checks
from doubtline.streams.detect.check import CheckInput, Signal
from doubtline.streams.detector import Detector
from doubtline.streams.steps import claims

# The other families have too few labelled examples anywhere.
FITTED = ("context", "long_context", "conversation", "history", "readout", "tokens")
_BORROWED = 0.4


@dataclass(frozen=True)
class Example:
    signal: Signal
    is_wrong: bool
    weight: float
    source: str
    group: str


@dataclass
class Examples:
    with_model: list[Example] = field(default_factory=list)
    without_model: list[Example] = field(default_factory=list)
    rows: Counter[str] = field(default_factory=Counter)  # by file

    def add(self, conversation: Conversation, labels: Labels, group: str, detector: Detector) -> None:
        source = conversation.place.rpartition(":")[0]
        case = _last_answer(conversation, detector)
        passes = [(case, self.with_model)] * bool(case.model) + [(replace(case, model=None), self.without_model)]
        self.rows[source] += 1
        for each, examples in passes:
            signals = [(check, signal) for check, result in run_checks(each).items() for signal in result.signals]
            examples += _label(each, signals, labels, source, group)


def _last_answer(conversation: Conversation, detector: Detector) -> CheckInput:
    case = next(claims.cases(conversation.last_only(), detector))
    # Every pair must run the whole model, or the later heads would learn only from hard claims.
    return replace(case, weights=msgspec.structs.replace(case.weights, probes={}))


def _label(
    case: CheckInput, signals: list[tuple[str, Signal]], labels: Labels, source: str, group: str
) -> Iterator[Example]:
    spans = labels.spans or [(start, end) for start, end, is_wrong in labels.sentences or () if is_wrong]
    explained = {signal.claim for _, signal in signals if signal.family not in FITTED and case.risk_of(signal) >= 0.5}
    for check, signal in signals:
        claim = signal.claim
        if signal.family not in FITTED or claim is None:
            continue
        is_wrong = labels.expect == "flag" and (not spans or any(a < claim.end and b > claim.start for a, b in spans))
        if is_wrong and (labels.check not in (None, check) or claim in explained):
            continue  # wrong for a reason that this family cannot see
        # With no spans, any of the claims may be the wrong one, so they share the blame.
        weight = 1 / len(case.claims) if is_wrong and not spans else 1.0
        yield Example(signal, is_wrong, weight, source, group)
        # Short answers have few labelled records and timetables, and learn from these.
        if signal.family == "long_context":
            yield Example(replace(signal, family="context"), is_wrong, weight * _BORROWED, source, group)
