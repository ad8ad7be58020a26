"""What a check gives back: possible faults, and what it could not check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from doubtline.schemas.events import CallSpan, Evidence, Status
from doubtline.streams.detect.risk import Features
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.ports.verifier import Pair, Prediction, Verifier

ScoreName = Literal["token_confidence", "support", "consistency", "uncertainty", "indicators"]


@dataclass(frozen=True, slots=True)
class FindingDraft:
    """What a finding will say, if its signal's risk is high enough to show it."""

    type: str
    span: Span
    text: str
    evidence: tuple[Evidence, ...] = ()
    call: CallSpan | None = None


@dataclass(frozen=True, slots=True)
class Signal:
    """A possible fault that a check has found. The weights turn its features into a risk."""

    family: str  # names its heads in the weights file
    claim: Statement | None  # None for a signal about the whole answer
    features: Features
    reasons: tuple[FindingDraft, ...]
    status: Status  # the claim's status if the signal is flagged
    otherwise: Status = "unchecked"  # the claim's status if the signal is not flagged
    prediction: Prediction | None = None
    may_block: bool = False
    chunks: tuple[str, ...] = ()  # the knowledge store's chunks that the claim was compared with
    against: tuple[str, ...] = ()  # the chunks that contradict the claim
    is_firm: bool = False  # the answer conflicts with a source's or a tool's own words, so fiction is no excuse
    is_excused: bool = False
    pair: Pair | None = None  # what the verifier read, which `doubtline train` learns from
    long_pair: Pair | None = None  # the same claim with more evidence, if the verifier read that too

    def as_excused(self) -> "Signal":
        return replace(self, is_excused=True, may_block=False, otherwise="unchecked")

    def as_restated(self) -> "Signal":
        """An extra signal for the most obvious errors, which are too rare in labelled rows for a head to learn."""
        return replace(self, family="restated", may_block=False)


@dataclass(slots=True)
class CheckResult:
    signals: list[Signal] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    unsettled: dict[Statement, str] = field(default_factory=dict)  # why the check could not decide each claim
    scores: dict[ScoreName, float] = field(default_factory=dict)

    def predict(
        self, verifier: Verifier, pairs: Sequence[Pair], is_settled: Callable[[int, Prediction], bool]
    ) -> list[Prediction]:
        """Runs the first half of the model on each pair, and the whole model only on pairs that are still unsettled."""
        predictions = self.read(verifier.skim, pairs)
        unsettled = [
            place for place, each in enumerate(predictions) if each.tier == "early" and not is_settled(place, each)
        ]
        for place, prediction in zip(
            unsettled, self.read(verifier.read, [pairs[each] for each in unsettled]), strict=True
        ):
            predictions[place] = prediction
        return predictions

    def read(self, run: Callable[[Sequence[Pair]], list[Prediction]], pairs: Sequence[Pair]) -> list[Prediction]:
        predictions = run(pairs) if pairs else []
        if any(each.truncated for each in predictions):
            self.unchecked.append("a claim and its evidence overran the model's window")
        return predictions
