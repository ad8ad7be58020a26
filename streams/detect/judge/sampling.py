"""Runs the samples check on other answers to the same prompt, which were generated after the answer was given."""

from collections.abc import Sequence

from doubtline.schemas.events import Assessment, JudgeRequest, Message, subject_of
from doubtline.schemas.state import Turn
from doubtline.streams.detect.assess import assess
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks import samples
from doubtline.streams.detector import Detector


def prompt_of(request: JudgeRequest) -> list[dict[str, str]]:
    said = (shown for shown in request.exhibits if shown.kind in ("system", "user", "assistant"))
    return [{"role": shown.kind, "content": shown.text} for shown in said]


def compared(request: JudgeRequest, alternatives: Sequence[str], detector: Detector) -> Assessment:
    about = request.assessment
    answer = request.exhibits[-1].text
    message = Message(
        **subject_of(about), role="assistant", chain=about.chain, content=answer, alternatives=tuple(alternatives)
    )
    asked = [shown.text for shown in request.exhibits if shown.kind == "user"][-1:]
    earlier = tuple(Turn(about.turn - 1, "", "", "user", text) for text in asked)
    case = CheckInput(message, earlier, detector.policy.rules_for(about), detector.weights, detector.verifier)
    return assess(case, {"samples": samples.run(case)}, about.basis)
