"""The checks' interface to the verifier: the model that compares a claim with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

Pair = tuple[str, str]  # the premise (evidence) and the hypothesis (a claim)
# What made a prediction. "early" is the first half of the verifier's layers, which is cheaper and less sure.
# "verifier" is all of them, and "nli" is a plain NLI model with no adapter.
Tier = Literal["early", "verifier", "nli"]


class Probabilities(NamedTuple):
    entailment: float  # the evidence supports the claim
    neutral: float  # the evidence neither supports nor contradicts it
    contradiction: float


class Mark(NamedTuple):
    """A token of the hypothesis, and the probability that it is at fault."""

    start: int
    end: int
    probability: float


@dataclass(frozen=True, slots=True)
class Prediction:
    labels: Probabilities
    tier: Tier
    marks: tuple[Mark, ...] = ()  # empty for an early prediction, or if the model has no adapter
    truncated: bool = False  # the pair was cut to fit the model


class Verifier(Protocol):
    @property
    def identity(self) -> str:
        """A digest of the weights and of the arithmetic that runs them."""

    @property
    def is_trained(self) -> bool:
        """Whether it has an adapter. Without one it is a plain NLI model."""

    def read(self, pairs: Sequence[Pair]) -> list[Prediction]:
        """Runs the whole model. A prediction never depends on the other pairs."""

    def skim(self, pairs: Sequence[Pair]) -> list[Prediction]:
        """Gives early predictions if the model can, and otherwise what `read` gives."""

    def multilingual(self) -> "Verifier | None":
        """The verifier for languages other than English, or None if there is none.

        Raises `DoubtlineError` if that model exists but cannot be loaded now.
        """
