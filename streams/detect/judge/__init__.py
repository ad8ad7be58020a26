"""What an LLM judge is asked, and how its reply is read. The client for its endpoint is in `connectors/judge/`."""

from typing import TYPE_CHECKING, Protocol

from doubtline.schemas.events import Judgement, JudgeRequest

if TYPE_CHECKING:
    from doubtline.streams.detector import Detector


class Judge(Protocol):
    @property
    def identity(self) -> str:
        """Identifies the judge's model and prompt."""

    def evaluate(self, request: JudgeRequest, detector: "Detector") -> Judgement:
        """Any failure of the endpoint is returned as `unchecked`, and is not raised."""
