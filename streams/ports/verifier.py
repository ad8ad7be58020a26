"""How the steps see the NLI model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Pair = tuple[str, str]  # premise, hypothesis
EARLY_LAYER = 6
LATE_LAYER = 10


class Probabilities(NamedTuple):
    entailment: float
    neutral: float
    contradiction: float


@dataclass(frozen=True, slots=True)
class Prediction:
    labels: Probabilities | None  # None if the pair stopped at the early layer
    hidden: Mapping[int, NDArray[np.float32]] = field(default_factory=dict)  # the hypothesis's mean state, by layer
    truncated: bool = False


class Verifier(Protocol):
    @property
    def identity(self) -> str:
        """A digest of the weights, then a slash and the arithmetic if that is not exact."""

    def read(self, pairs: Sequence[Pair]) -> list[Prediction]:
        """Runs the whole model. A reading never depends on the other pairs."""

    def skim(self, pairs: Sequence[Pair]) -> list[Prediction]:
        """Runs no further than `EARLY_LAYER`, for a model that can stop there."""


def digest_of(model: Verifier) -> str:
    """What a probe belongs to: the weights, however they are run."""
    return model.identity.partition("/")[0]
