"""The risk model: a small logistic model (a head) for each family of signals, and how their risks combine."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.ports.verifier import Prediction

Features = Mapping[str, float]
FORMAT = 2
_ONLY_IN_FORMAT_1 = "probes", "probe_model", "exit_below", "long_exit_below"
# The suffix of an offset's name, and the feature that the offset is multiplied by.
_WORDS_OFFSETS = {"_after_tools": "looked_up"}
_MODEL_OFFSETS = {"_on_partial_view": "partial_view", "_on_whole_view": "whole_view"}
_ODDS_SCALE = 4  # log odds are divided by this, to match the scale of the features that run from 0 to 1
_MAX_ODDS = 8
_MIN_PROBABILITY = 1e-4  # keeps log odds finite
_MIN_ADDED_RISK = 0.25  # a smaller risk is not added, or a long answer would be risky only for its length
_MAX_ADDED_SIGNALS = 3


class Weights(Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    accumulation: float  # how much each signal but the greatest counts: 0 not at all, 1 as if independent
    heads: dict[str, dict[str, dict[str, float]]]  # family, then "words" or a tier of the model, then feature
    offsets: dict[str, float] = {}  # added to a family's bias, where its labelled rows mislead about whole answers
    exits: dict[str, float] = {}  # by family: a claim whose early risk is under this skips the rest of the model

    def score(self, family: str, features: Features, prediction: Prediction | None = None) -> float:
        tier = _tier(self.heads[family], prediction)
        odds = _odds(self.heads[family][tier], self.inputs(family, features, prediction))
        suffix, by_feature = ("", _WORDS_OFFSETS) if tier == "words" else ("_with_model", _MODEL_OFFSETS)
        odds += self.offsets.get(family + suffix, 0.0)
        for ending, feature in by_feature.items():
            odds += features.get(feature, 0.0) * self.offsets.get(family + ending, 0.0)
        return sigmoid(odds)

    def inputs(self, family: str, features: Features, prediction: Prediction | None) -> Features:
        """A head's inputs. With a prediction, they include the model's odds and the odds from the `words` head."""
        if prediction is None:
            return features
        words = _odds(self.heads[family]["words"], features)
        return {
            **features,
            **label_features(prediction),
            "words_odds": min(max(words, -_MAX_ODDS), _MAX_ODDS) / _ODDS_SCALE,
        }

    def combine(self, risks: Iterable[float]) -> float:
        greatest, *others = sorted(risks, reverse=True) or [0.0]
        added = (risk for risk in others[:_MAX_ADDED_SIGNALS] if risk >= _MIN_ADDED_RISK)
        return 1 - (1 - greatest) * math.prod((1 - risk) ** self.accumulation for risk in added)


def _odds(head: Features, features: Features) -> float:
    return sum(weight * (1.0 if name == "bias" else features.get(name, 0.0)) for name, weight in head.items())


def label_features(prediction: Prediction) -> dict[str, float]:
    entailment, _, contradiction = prediction.labels
    return {
        "entailment": entailment,
        "contradiction": contradiction,
        "entailment_odds": logit(entailment) / _ODDS_SCALE,
        "contradiction_odds": logit(contradiction) / _ODDS_SCALE,
        "marked_odds": logit(max((each.probability for each in prediction.marks), default=0.5)) / _ODDS_SCALE,
    }


def _tier(heads: Mapping[str, Features], prediction: Prediction | None) -> str:
    """A family may have one head, `nli`, for the verifier and for a plain NLI model alike."""
    wanted = (prediction.tier, "nli") if prediction else ()
    return next((tier for tier in wanted if tier in heads), "words")


def sigmoid(value: float) -> float:
    return 0.5 + 0.5 * math.tanh(value / 2)


def logit(probability: float) -> float:
    clipped = min(max(probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    return math.log(clipped / (1 - clipped))


def parse_weights(text: str) -> Weights:
    """Heads that the file lacks, such as those added in a later release, come from the shipped weights."""
    own, shipped = _parse(text), shipped_weights()
    heads = {family: shipped.heads.get(family, {}) | own.heads.get(family, {}) for family in shipped.heads | own.heads}
    if own.version == FORMAT:
        return replace(own, heads=heads)
    # Format 1 was fitted to the untrained model, so only its `words` heads, which do not use the model, still apply.
    kept = {family: {"words": own.heads[family]["words"]} for family in own.heads}
    kept.setdefault("long_context", kept.get("context", {}))
    heads = {family: shipped.heads.get(family, {}) | kept.get(family, {}) for family in heads}
    with_model = {
        name: offset for name, offset in shipped.offsets.items() if name.endswith(("_with_model", *_MODEL_OFFSETS))
    }
    return replace(own, heads=heads, offsets=own.offsets | with_model, exits=shipped.exits)


def _parse(text: str) -> Weights:
    try:
        table = tomllib.loads(text)
        if isinstance(version := table.get("version"), int) and version > FORMAT:
            raise DoubtlineError(f"version {version} is from a later release")
        weights = msgspec.convert({key: value for key, value in table.items() if key not in _ONLY_IN_FORMAT_1}, Weights)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise DoubtlineError(str(error)) from error
    if lacking := [family for family, heads in weights.heads.items() if "words" not in heads]:
        raise DoubtlineError(f"there is no [heads.{lacking[0]}.words], which scores what the model did not read")
    return weights


@cache
def shipped_weights() -> Weights:
    return _parse((files("doubtline.streams.detect") / "weights.toml").read_text(encoding="utf-8"))
