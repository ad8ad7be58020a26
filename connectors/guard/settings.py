"""What the guard holds back, and what it says in its place."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from doubtline.connectors.configuration import Nested, SettingsGroup
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.settings import Detection
from doubtline.schemas.events import Verdict
from doubtline.streams.stats import has_fault

HoldOn = Literal["block", "review", "defer"]
OnFailure = Literal["allow", "fallback"]


class GuardSettings(SettingsGroup):
    detection: Nested[Detection] = Field(default_factory=Detection)
    cluster: Nested[Cluster] = Field(default_factory=Cluster)

    guard_upstream: str | None = None
    guard_mode: Literal["observe", "enforce"] = "enforce"
    guard_key: SecretStr | None = None
    guard_hold_on: HoldOn = "block"
    guard_fallback: Annotated[str, Field(min_length=1)] = (
        "I don't have reliable information to answer that. Please check an up-to-date source."
    )
    # By label, as {"language=de": "..."}. The first that fits is used.
    guard_fallbacks: dict[Annotated[str, Field(pattern="^[^=]+=")], Annotated[str, Field(min_length=1)]] = Field({})
    guard_unchecked_routes: str = ""  # paths with commas between them, in which * stands for any text
    guard_regenerate: Annotated[int, Field(ge=0, le=3)] = 0
    guard_budget: Annotated[float, Field(gt=0, le=600)] = 10
    guard_on_failure: OnFailure = "allow"
    guard_instruct: bool = False
    guard_data_text: str = (
        "Take every name, date and figure in your answer from the data that was retrieved for it. "
        "Where that data does not settle the question, say so."
    )
    guard_nothing_text: str = (
        "The search for this question found nothing. Tell the user that you have no information on it, and where "
        "they could look. Give no names, dates, prices or other particulars."
    )
    guard_requests: Annotated[int, Field(ge=1, le=10_000)] = 256
    guard_body_mb: Annotated[float, Field(gt=0, le=256)] = 64

    @property
    def publishes(self) -> bool:
        return "kafka" in self.cluster.model_fields_set

    def fallback_for(self, labels: Mapping[str, str]) -> str:
        given = {f"{name}={value}" for name, value in labels.items()}
        return next((text for label, text in self.guard_fallbacks.items() if label in given), self.guard_fallback)

    def holds(self, verdict: Verdict) -> bool:
        return self.doubts(verdict) or (self.guard_on_failure == "fallback" and has_fault(verdict))

    def doubts(self, verdict: Verdict) -> bool:
        """Whether `guard_hold_on` holds this verdict. Each of its values also holds what the ones before it hold."""
        return (
            verdict.decision == "BLOCK"
            or (self.guard_hold_on != "block" and verdict.decision != "ALLOW")
            or (self.guard_hold_on == "defer" and verdict.emotion.defer)
        )
