"""What an LLM judge is asked, and how its reply is read. The client for its endpoint is in `connectors/judge/`."""

from typing import TYPE_CHECKING, Protocol

from doubtline.schemas.events import Judgement, JudgeRequest

if TYPE_CHECKING:
    from doubtline.streams.detector import Detector


class Judge(Protocol):
    @property
    def identity(self) -> str:
        """Names its model and its prompt."""

    def evaluate(self, request: JudgeRequest, detector: "Detector") -> Judgement:
        """Whatever goes wrong with the endpoint comes back as `unchecked`."""
