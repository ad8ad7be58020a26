"""Handles one judge request: asks for an opinion and samples alternative answers, as the request says."""

import hashlib
from dataclasses import dataclass

from doubtline.connectors.judge.endpoint import Endpoint, JudgeError, answer_in, has_answer
from doubtline.schemas.events import Assessment, Judgement, JudgeRequest, Opinion, Unchecked
from doubtline.streams.detect.judge import opinion, sampling
from doubtline.streams.detector import Detector
from doubtline.streams.stats import FAILED

_VERSION_DIGITS = 8  # of the digest that tells one version of the instructions from another
_OPINION_TOKENS = 2000  # room for a reasoning model to think
_SAMPLE_TOKENS, _MOST_SAMPLE_TOKENS = 100, 1000  # a sample's limit starts at the first, and grows with the answer


@dataclass(frozen=True)
class EndpointJudge:
    endpoint: Endpoint

    @property
    def identity(self) -> str:
        return f"{self.endpoint.model} {hashlib.sha256(opinion.INSTRUCTIONS.encode()).hexdigest()[:_VERSION_DIGITS]}"

    def evaluate(self, request: JudgeRequest, detector: Detector) -> Judgement:
        given_opinion, sampled, unchecked = None, None, []
        try:
            given_opinion = self._opinion(request) if request.asks else None
            if given_opinion and not request.is_whole:
                unchecked.append(Unchecked("judge", "it was shown only part of the conversation"))
        except (JudgeError, opinion.NonsenseError) as error:
            unchecked.append(Unchecked("judge", f"{FAILED}: {error}"))
        try:
            sampled = self._sampled(request, detector) if request.draws else None
        except JudgeError as error:
            unchecked.append(Unchecked("samples", f"{FAILED}: no alternatives were drawn: {error}"))
        return Judgement(request.conversation_id, request.assessment, given_opinion, sampled, tuple(unchecked))

    def _opinion(self, request: JudgeRequest) -> Opinion:
        form = {"type": "json_schema", "json_schema": {"name": "opinion", "strict": True, "schema": opinion.schema()}}
        options = {"response_format": form, "temperature": 0, "max_tokens": _OPINION_TOKENS}

        def is_usable(reply: str) -> bool:
            try:
                opinion.read_opinion(reply, request)
            except opinion.NonsenseError:
                return False
            return True

        reply = self.endpoint.ask(request.conversation_id, opinion.question(request), is_usable, **options)
        return opinion.read_opinion(reply, request)

    def _sampled(self, request: JudgeRequest, detector: Detector) -> Assessment:
        """Draws alternative answers one at a time, since not every server takes `n`."""
        tokens = min(_MOST_SAMPLE_TOKENS, _SAMPLE_TOKENS + len(request.exhibits[-1].text) // 2)
        options = {"temperature": 1, "max_tokens": tokens}
        prompt = sampling.prompt_of(request)
        drawn = [
            self.endpoint.ask(request.conversation_id, prompt, has_answer, **options, seed=each)
            for each in range(request.draws)
        ]
        if not any(map(has_answer, drawn)):
            raise JudgeError("its replies were empty")
        return sampling.compared(request, [answer_in(each) for each in drawn if has_answer(each)], detector)
