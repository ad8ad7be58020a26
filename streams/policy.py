"""The policy: thresholds and checks, with overrides by label."""

import json
import tomllib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Assessment, Subject
from doubtline.streams.detect.risk import logit, sigmoid

Probability = Annotated[float, Meta(gt=0, le=1)]


class Checks(Struct, frozen=True, forbid_unknown_fields=True):
    history: bool = True
    grounding: bool = True
    actions: bool = True
    samples: bool = True
    tokens: bool = True
    patterns: bool = True
    judge: bool = True  # where an endpoint is set


class Tokens(Struct, frozen=True, forbid_unknown_fields=True):
    method: Literal["normalized", "min"] = "normalized"
    window: Annotated[int, Meta(ge=1, le=1000)] = 50
    warn_below: Probability = 0.5


class Actions(Struct, frozen=True, forbid_unknown_fields=True):
    rules: tuple[str, ...] = ()  # files, by their names in `Policy.rule_files`
    off: tuple[str, ...] = ()  # types of violation


class Stored(Struct, frozen=True, forbid_unknown_fields=True):
    chunks: Annotated[int, Meta(ge=0, le=10)] = 3  # for each claim
    complete: bool = False  # whether a claim counts as a fault when the store does not support it


class Judging(Struct, frozen=True, forbid_unknown_fields=True):
    doubt_from: Probability = 0.2
    sample: Annotated[float, Meta(ge=0, le=1)] = 0.0
    clears: bool = True
    clears_from: Annotated[float, Meta(gt=0.5, le=1)] = 0.8
    alternatives: Annotated[int, Meta(ge=0, le=10)] = 0
    characters: Annotated[int, Meta(ge=1000, le=150_000)] = 24_000


class Calibration(Struct, frozen=True, forbid_unknown_fields=True):
    """A linear map of the log odds of risk. It keeps the order of answers, and a risk of 0 stays 0."""

    slope: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    bias: Annotated[float, Meta(ge=-100, le=100)] = 0.0

    def apply(self, risk: float) -> float:
        risk = round(risk, 4)
        # Never 1, so that no slope can make a risk reach a threshold of 1.
        return min(max(round(sigmoid(self.slope * logit(risk) + self.bias), 4), 0.0001), 0.9999) if risk else 0.0

    def undo(self, risk: float) -> float:
        return sigmoid((logit(risk) - self.bias) / self.slope)


class Rules(Struct, frozen=True, forbid_unknown_fields=True):
    """What applies to one message."""

    review_at: Probability = 0.5
    block_at: Probability = 0.9
    block: bool = True
    idle_days: Annotated[float, Meta(gt=0)] = 30.0
    retrieval: Literal["auto", "always", "never"] = "auto"  # whether text in prompts and tools' results is retrieval
    checks: Checks = Checks()
    tokens: Tokens = Tokens()
    actions: Actions = Actions()
    knowledge: Stored = Stored()
    judge: Judging = Judging()
    calibration: Calibration | UnsetType = UNSET  # what is unset stays out of the digest

    def __post_init__(self) -> None:
        if self.block and self.block_at < self.review_at:
            raise ValueError(f"block_at ({self.block_at}) is below review_at ({self.review_at})")

    def calibrated(self, risk: float) -> float:
        """Converts a raw risk from the weights to the scale of the thresholds."""
        return risk if self.calibration is UNSET else self.calibration.apply(risk)

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":"))  # msgspec would write `inf` as null

    def has_lapsed(self, then: float | None, now: float | None) -> bool:
        return then is not None and now is not None and now - then > self.idle_days * 86400


class Override(Struct, frozen=True):
    when: dict[str, str]
    settings: dict[str, Any]

    def matches(self, subject: Subject) -> bool:
        return self.when.items() <= {"model": subject.model, **subject.labels}.items()


class Policy(Struct, frozen=True):
    rules: Rules = Rules()
    overrides: tuple[Override, ...] = ()
    rule_files: dict[str, str] = {}  # each file's text, by name

    @property
    def draws_alternatives(self) -> bool:
        overridden = (each.settings.get("judge", {}).get("alternatives") for each in self.overrides)
        return bool(self.rules.judge.alternatives or any(overridden))

    def rules_for(self, subject: Subject) -> Rules:
        """Applies every override that matches, in order. An assessment keeps the rules that it was made under."""
        if isinstance(subject, Assessment) and subject.rules:
            return msgspec.convert(json.loads(subject.rules), Rules)
        rules = self.rules
        for override in self.overrides:
            if override.matches(subject):
                rules = _apply(rules, override.settings)
        return rules


def _apply(rules: Rules, settings: Mapping[str, Any]) -> Rules:
    merged = msgspec.to_builtins(rules)
    for key, value in settings.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    # Setting only one threshold moves the other if needed, so that overrides cannot combine into invalid rules.
    if isinstance(merged["review_at"], int | float) and isinstance(merged["block_at"], int | float):
        if "block_at" not in settings:
            merged["block_at"] = max(merged["block_at"], min(1, merged["review_at"]))
        elif "review_at" not in settings:
            merged["review_at"] = min(merged["review_at"], merged["block_at"]) or merged["review_at"]
    return msgspec.convert(merged, Rules)


def parse_policy(text: str, read_rules: Callable[[str], str] = str) -> Policy:
    """`read_rules` gives the text of a file of rules that the policy names."""
    place = ""
    try:
        table = tomllib.loads(text)
        entries = msgspec.convert(table.pop("overrides", []), list[dict[str, Any]])
        rules = _apply(Rules(), table)
        overrides, names = [], list(rules.actions.rules)
        for number, entry in enumerate(entries, 1):
            place = f"override {number}: "
            if not entry.get("when"):
                raise DoubtlineError(f'{place}it needs labels to match, such as when = {{ tenant = "acme" }}')
            overrides.append(Override(msgspec.convert(entry.pop("when"), dict[str, str]), entry))
            names += _apply(rules, entry).actions.rules
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise DoubtlineError(f"{place}{error}".replace("`$.", "`")) from error
    return Policy(rules, tuple(overrides), {name: read_rules(name) for name in names})
