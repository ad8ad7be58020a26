"""The risk model: a small logistic model for each kind of doubt, and the way that doubts add up."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

import msgspec
import numpy as np
from msgspec import Struct

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.ports.verifier import Prediction

Features = Mapping[str, float]


class Probe(Struct, frozen=True, forbid_unknown_fields=True):
    """A direction in the NLI model's hidden states along which unsupported claims lie."""

    layer: int
    bias: float
    weights: tuple[float, ...]


class Weights(Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    probe_model: str  # the identity of the NLI model that the probes belong to
    accumulation: float  # how much each doubt but the greatest counts: 0 not at all, 1 as if independent
    exit_below: float  # a claim that scores under this at the early layer goes no further
    heads: dict[str, dict[str, dict[str, float]]]  # family, then what the model supplied, then feature
    offsets: dict[str, float] = {}  # added to a family's bias, where its labelled rows mislead about whole answers
    probes: dict[str, Probe] = {}
    long_exit_below: float | None = None  # `exit_below` for `long_context`, where that has heads of its own

    def score(self, family: str, features: Features, prediction: Prediction | None = None) -> float:
        features = {**features, **self.features_of(prediction), "bias": 1.0}
        head = _best_head(self.heads[family], features)
        odds = sum(weight * features.get(name, 0.0) for name, weight in head.items())
        cases = {"": 1.0, "_after_tools": features.get("looked_up", 0.0), "_with_model": float(prediction is not None)}
        return sigmoid(odds + sum(holds * self.offsets.get(family + case, 0.0) for case, holds in cases.items()))

    def leaves_early(self, family: str, features: Features, prediction: Prediction) -> bool:
        own = self.long_exit_below if family == "long_context" else None
        return self.score(family, features, prediction) < (self.exit_below if own is None else own)

    def features_of(self, prediction: Prediction | None) -> dict[str, float]:
        if prediction is None:
            return {}
        features = {
            name: float(probe.bias + np.dot(probe.weights, prediction.hidden[probe.layer]))
            for name, probe in self.probes.items()
            if probe.layer in prediction.hidden
        }
        return features | label_features(prediction)

    def combine(self, risks: Iterable[float]) -> float:
        greatest, *others = sorted(risks, reverse=True) or [0.0]
        return 1 - (1 - greatest) * math.prod((1 - risk) ** self.accumulation for risk in others)


def label_features(prediction: Prediction) -> dict[str, float]:
    if prediction.labels is None:
        return {}
    entailment, _, contradiction = prediction.labels
    return {
        "entailment": entailment,
        "contradiction": contradiction,
        "entailment_odds": logit(entailment) / 4,
        "contradiction_odds": logit(contradiction) / 4,
    }


def _best_head(heads: Mapping[str, Features], features: Features) -> Features:
    """The one that uses the most of what the model supplied, and has all the probes that it was fitted with."""
    for tier in ("probe", "nli", "early") if "contradiction" in features else ("early",):
        if tier in heads and all(name in features for name in heads[tier] if name.endswith("_probe")):
            return heads[tier]
    return heads["words"]


def sigmoid(value: float) -> float:
    return 0.5 + 0.5 * math.tanh(value / 2)


def logit(probability: float) -> float:
    clipped = min(max(probability, 1e-4), 1 - 1e-4)
    return math.log(clipped / (1 - clipped))


def parse_weights(text: str) -> Weights:
    """Families that the file lacks, such as those of a later release, keep their shipped heads."""
    weights = _parse(text)
    heads = shipped_weights().heads | weights.heads
    heads["long_context"] = weights.heads.get("long_context", heads["context"])  # the shipped one needs its own probes
    return msgspec.structs.replace(weights, heads=heads)


def _parse(text: str) -> Weights:
    try:
        weights = msgspec.convert(tomllib.loads(text), Weights)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise DoubtlineError(str(error)) from error
    if weights.version != 1:
        raise DoubtlineError(f"version {weights.version} is from a later release")
    if lacking := [family for family, heads in weights.heads.items() if "words" not in heads]:
        raise DoubtlineError(f"there is no [heads.{lacking[0]}.words], which scores what the model did not read")
    return weights


@cache
def shipped_weights() -> Weights:
    return _parse((files("doubtline.streams.detect") / "weights.toml").read_text(encoding="utf-8"))
