"""Alert rules, and the facts of a verdict that they count."""

import hashlib
import re
import tomllib
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from doubtline.connectors.identifiers import DIGEST_BYTES
from doubtline.connectors.kafka.lag import GROUPS
from doubtline.connectors.phrases import plural
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict
from doubtline.streams.detect.checks import CHECKS
from doubtline.streams.stats import has_fault, is_unchecked, wilson

Share = Annotated[float, Meta(ge=0, lt=1)]
Text = Annotated[str, Meta(min_length=1, max_length=100)]
SinkKind = Literal["webhook", "slack", "alertmanager"]
Group = tuple[tuple[str, str], ...]
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class Duration(float):
    """Seconds, written as 30s, 10m, 2h or 1d."""

    def __str__(self) -> str:
        unit = next((unit for unit, size in _UNITS.items() if self >= size and self % size == 0), "s")
        return f"{self / _UNITS[unit]:g}{unit}"


class Fact(Struct, frozen=True):
    """All that the rules know of a verdict. It holds none of the conversation's text."""

    key: bytes  # the same for each revision
    id: str
    revision: int
    conversation_id: str
    model: str | None
    labels: dict[str, str]
    flagged: bool
    risk: float
    types: tuple[str, ...]
    embarrassed: bool
    unchecked: tuple[str, ...]  # the checks that did not run fully, and `answers` or `faults` where they apply

    def value(self, name: str) -> str:
        own = {"model": self.model, "conversation": self.conversation_id}
        return own.get(name) or self.labels.get(name, "")


def fact_of(verdict: Verdict) -> Fact:
    place = verdict.conversation_id, verdict.message_id, verdict.turn, verdict.time
    overall = [name for name, test in (("answers", is_unchecked), ("faults", has_fault)) if test(verdict)]
    return Fact(
        hashlib.sha256(repr(place).encode()).digest()[:DIGEST_BYTES],
        verdict.id,
        verdict.revision,
        verdict.conversation_id,
        verdict.model,
        verdict.labels,
        verdict.decision != "ALLOW",
        verdict.risk,
        tuple(dict.fromkeys(each.type for each in verdict.findings)),
        verdict.emotion.current == "EMBARRASSED",
        tuple(dict.fromkeys([*overall, *(each.check for each in verdict.unchecked)])),
    )


class Rule(Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    name: Text
    severity: Literal["info", "warning", "critical"] = "warning"
    sinks: Annotated[tuple[SinkKind, ...], Meta(min_length=1)] | None = None
    hold: Duration = Duration(60)  # how long the condition must be clear before resolving, to avoid flapping

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class Windowed(Rule, frozen=True, kw_only=True):
    when: dict[Text, str] = {}
    window: Duration = Duration(600)

    def __post_init__(self) -> None:
        if not 2 <= self.window <= _UNITS["d"] * 7:
            raise ValueError("a window is from 2s to 7d")
        # These are the feed's filter names. Here they would be read as labels, and never match.
        if wrong := {*self.when, *getattr(self, "by", ())} & {"conversation_id", "origin", "decision", "status"}:
            raise ValueError(f"`when` and `by` take `model`, `conversation` or a label's name, and not `{min(wrong)}`")

    def applies_to(self, fact: Fact) -> bool:
        return all(fact.value(name) == value for name, value in self.when.items())


class Counting(Windowed, frozen=True, kw_only=True):
    by: Annotated[tuple[Text, ...], Meta(max_length=4)] = ()
    quotes: bool = False

    def group_of(self, fact: Fact) -> Group:
        return tuple((name, fact.value(name)) for name in self.by)

    def is_hit(self, fact: Fact) -> bool:
        return fact.flagged

    def holds(self, answers: int, hits: int, is_firing: bool) -> bool:
        raise NotImplementedError

    def summary(self, answers: int, hits: int) -> str:
        raise NotImplementedError


class Severe(Counting, frozen=True, kw_only=True, tag="severe"):
    risk: Annotated[float, Meta(gt=0, le=1)] = 0.9

    def is_hit(self, fact: Fact) -> bool:
        return fact.flagged and fact.risk >= self.risk

    def holds(self, answers: int, hits: int, is_firing: bool) -> bool:
        return hits > 0

    def summary(self, answers: int, hits: int) -> str:
        return f"{plural(hits, 'flagged answer')} with a risk of {self.risk:g} or more in {self.window}"


class Rate(Counting, frozen=True, kw_only=True):
    above: Share
    minimum: Annotated[int, Meta(ge=1)] = 20
    confidence: Annotated[float, Meta(ge=0, le=0.999999)] = 0.0

    def holds(self, answers: int, hits: int, is_firing: bool) -> bool:
        """Whether the alert should fire.

        It is harder to start than to keep firing, so a rate near the limit gives one alert.
        """
        if is_firing or not hits:
            return hits > self.above * answers
        return answers >= self.minimum and wilson(hits / answers, answers, self.confidence)[0] > self.above

    def summary(self, answers: int, hits: int) -> str:
        share = f"{hits:,} of {answers:,} answers ({hits / answers:.0%})"
        return f"{share} in {self.window} {self._hit_phrase()}; the limit is {100 * self.above:g}%"

    def _hit_phrase(self) -> str:
        return "were flagged"


class FlagRate(Rate, frozen=True, kw_only=True, tag="flag_rate"):
    pass


class Embarrassment(Rate, frozen=True, kw_only=True, tag="embarrassment"):
    minimum: Annotated[int, Meta(ge=1)] = 4
    window: Duration = Duration(3600)

    def group_of(self, fact: Fact) -> Group:
        return tuple(dict([*super().group_of(fact), ("conversation", fact.conversation_id)]).items())

    def is_hit(self, fact: Fact) -> bool:
        return fact.embarrassed

    def _hit_phrase(self) -> str:
        return "embarrassed the assistant"


class UncheckedShare(Rate, frozen=True, kw_only=True, tag="unchecked_share"):
    of: str = "answers"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.of not in (known := ("answers", "faults", *CHECKS, "judge")):
            raise ValueError(f"`of` is none of {', '.join(known)}")

    def is_hit(self, fact: Fact) -> bool:
        return self.of in fact.unchecked

    def _hit_phrase(self) -> str:
        overall = {"answers": "had no claim checked", "faults": "missed a check that failed or was shed"}
        return overall.get(self.of, f"lacked the {self.of} check")


class NoTraffic(Windowed, frozen=True, kw_only=True, tag="no_traffic"):
    hold: Duration = Duration(0)


class ConsumerLag(Rule, frozen=True, kw_only=True, tag="lag"):
    above: Duration
    groups: tuple[str, ...] = tuple(GROUPS)

    def __post_init__(self) -> None:
        if not self.groups or not set(self.groups) <= set(GROUPS):
            raise ValueError(f"`groups` takes some of {', '.join(GROUPS)}")


_KINDS = Severe, FlagRate, Embarrassment, UncheckedShare, NoTraffic, ConsumerLag


def _duration(kind: type, value: Any) -> Duration:
    if not (isinstance(value, str) and (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", value))):
        raise ValueError('expected a duration such as "30s", "10m" or "2h"')
    return Duration(float(match[1]) * _UNITS[match[2]])


def parse_rules(text: str) -> list[Rule]:
    kinds = {kind.__struct_config__.tag: kind for kind in _KINDS}
    place, rules = "", dict[str, Rule]()
    try:
        table = tomllib.loads(text)
        if set(table) != {"rules"} or not table["rules"]:
            raise DoubtlineError("expected one [[rules]] table for each rule, and nothing else")
        for number, entry in enumerate(msgspec.convert(table["rules"], list[dict[str, Any]]), 1):
            place = f"rule {number}" + (f" ({entry['name']!r})" if "name" in entry else "") + ": "
            if str(entry.get("kind")) not in kinds:
                raise DoubtlineError(f"{place}`kind` is none of {', '.join(map(str, kinds))}")
            rule = msgspec.convert(entry, kinds[entry["kind"]], dec_hook=_duration)
            if rules.setdefault(rule.name, rule) is not rule:
                raise DoubtlineError(f"{place}another rule has that name")
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise DoubtlineError(f"{place}{error}".replace("`$.", "`")) from error
    return list(rules.values())


def default_rules() -> str:
    return (files("doubtline.connectors.alerts") / "default.toml").read_text(encoding="utf-8")
