"""Turns labelled conversations into the examples that `fit` learns from: one for each signal of a fitted family."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from doubtline.connectors.logs import Conversation
from doubtline.ops.evaluation.labels import Labels
from doubtline.streams.detect.assess import run_checks
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.grounding.readings import as_scored
from doubtline.streams.detect.checks.tool_use.second_opinion import ACTION
from doubtline.streams.detect.signals import Signal
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import Prediction
from doubtline.streams.steps import claims

# The other families have too few labelled examples anywhere.
FITTED = ("context", "long_context", "conversation", "multilingual", "history", "readout", "tokens")
_BORROWED = 0.4  # the weight of a long answer's claim among the short answers'


class LabelledSignal(NamedTuple):
    signal: Signal
    is_wrong: bool
    weight: float


@dataclass(frozen=True)
class FitExample:
    signal: Signal
    is_wrong: bool
    weight: float
    source: str
    early: Prediction | None = None  # what the verifier made of it halfway through


@dataclass
class FitExamples:
    with_model: list[FitExample] = field(default_factory=list)
    without_model: list[FitExample] = field(default_factory=list)
    rows: Counter[str] = field(default_factory=Counter)  # by file

    def add(self, conversation: Conversation, labels: Labels, detector: Detector) -> None:
        source = source_of(conversation)
        self.rows[source] += 1
        # Every pair must run the whole model, or the last head would learn only from hard claims.
        case = replace(last_answer(conversation, detector), weights=msgspec.structs.replace(detector.weights, exits={}))
        for signal, is_wrong, weight in labelled_signals(replace(case, model=None), labels):
            self.without_model.append(FitExample(signal, is_wrong, weight, source))
            # Short answers have few labelled records and timetables, and learn from these.
            if signal.family == "long_context":
                self.without_model.append(
                    FitExample(replace(signal, family="context"), is_wrong, weight * _BORROWED, source)
                )
        for signal, is_wrong, weight in labelled_signals(case, labels) if case.model else ():
            if signal.pair and case.model:
                may_leave_early = case.language.is_english and signal.family != ACTION
                early = case.model.skim([signal.pair])[0] if may_leave_early else None
                if early and signal.family != "history":
                    early = as_scored(early, signal.features)
                self.with_model.append(FitExample(signal, is_wrong, weight, source, early))


def source_of(conversation: Conversation) -> str:
    return conversation.place.rpartition(":")[0]


def last_answer(conversation: Conversation, detector: Detector) -> CheckInput:
    return next(claims.cases(conversation.last_only(), detector))


def labelled_signals(case: CheckInput, labels: Labels) -> Iterator[LabelledSignal]:
    signals = [(check, signal) for check, result in run_checks(case).items() for signal in result.signals]
    spans = labels.spans or [(start, end) for start, end, is_wrong in labels.sentences or () if is_wrong]
    first_action = next((each for _, each in signals if each.family == ACTION), None)
    explained = {each.claim for _, each in signals if each.family not in FITTED and case.risk_of(each) >= 0.5}
    sourced = {each.claim for check, each in signals if check == "grounding" and each.features.get("looked_up")}
    for check, signal in signals:
        claim = signal.claim
        if signal is first_action and labels.check in (None, check):  # one example, about the whole message
            yield LabelledSignal(signal, labels.expect == "flag", 1.0)
        if signal.family not in FITTED or claim is None:
            continue
        is_wrong = labels.expect == "flag" and (not spans or any(a < claim.end and b > claim.start for a, b in spans))
        blamed = labels.check or ("grounding" if check == "history" and claim in sourced else check)
        if is_wrong and (blamed != check or (claim in explained and not signal.pair)):
            continue  # wrong for a reason that this family cannot see
        # With no spans, any of the claims may be the wrong one, so they share the blame.
        yield LabelledSignal(signal, is_wrong, 1 / max(1, len(case.claims)) if is_wrong and not spans else 1.0)
