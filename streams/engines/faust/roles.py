"""Runs each role's step on an event, and skips repeated or forgotten events. Like the steps, it does no I/O."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from msgspec import Struct

from doubtline.schemas.events import (
    GUARDED,
    Assessment,
    Forget,
    Judgement,
    JudgeRequest,
    Message,
    Review,
    Subject,
    TokenChunk,
    Transcript,
    Unchecked,
    answer_key,
)
from doubtline.schemas.state import Memory, Mood, Windows
from doubtline.streams.detector import Detector
from doubtline.streams.engines.faust.origins import Origin, as_stored, covers, is_new
from doubtline.streams.engines.faust.records import about
from doubtline.streams.engines.faust.rows import Row
from doubtline.streams.stats import BEHIND
from doubtline.streams.steps import claims, emotion, judgement, review, token_risk

_DAY = 86400
_ABANDONED = 600  # seconds without a token after which a stream is over
_SHED = Unchecked("meaning", f"{BEHIND}, so only the fast checks ran")

# Pairs of an updated row and the outputs to send before it is stored. One event may give many pairs, so that work on a
# long transcript can stop halfway.
Progress = Iterator[tuple[Row, Sequence[Struct]]]


@dataclass(frozen=True)
class Role:
    name: str
    source: str
    sink: str
    events: tuple[type[Transcript | Subject | Review | Judgement], ...]
    state: type[Struct]
    run: Callable[[Row, Any, Detector], Progress]

    def sinks_for(self, output: Struct) -> tuple[str, ...]:
        if isinstance(output, Forget) and self is CLAIMS:  # it must follow any requests on their way to the judge
            return self.sink, "judge-requests"
        return ("judge-requests" if isinstance(output, JudgeRequest) else self.sink,)

    def advance(
        self, row: Row, event: Struct, detector: Detector, timestamp: float, origin: Origin | None = None
    ) -> Progress:
        """`timestamp` is the record's own. An event with no `origin` counts as later than any order before it."""
        if isinstance(event, Forget):
            if is_new(order := as_stored(event, origin, timestamp), row.forgotten):
                idle = detector.policy.rules.idle_days * _DAY
                # The digests stay, or a resent history would be judged again, without its context.
                yield Row(self.state(), timestamp + idle, answers=row.answers, forgotten=order), [event]
            return
        subject = event.messages[-1] if isinstance(event, Transcript) else about(event)
        if not covers(row.forgotten, origin, subject.time):
            idle = _ABANDONED if isinstance(event, TokenChunk) else detector.policy.rules_for(subject).idle_days * _DAY
            yield from self.run(replace(row, expires=max(row.expires, timestamp + idle)), event, detector)


def _tokens(row: Row, chunk: TokenChunk, detector: Detector) -> Progress:
    state, warnings = token_risk.step(row.state, chunk, detector)
    yield replace(row, state=state), warnings


def _claims(row: Row, transcript: Transcript, detector: Detector) -> Progress:
    if transcript.messages[-1].origin == GUARDED:
        return
    answers = [each for each in transcript.messages if each.gets_verdict]
    known = [index for index, each in enumerate(answers) if row.has_passed_on(each)]
    if known and row.is_full:  # older answers were judged too, but no longer fit in the row's list
        known += range(known[0])
    judged = {answer_key(answers[index]) for index in known}

    def was_judged(message: Message) -> bool:
        return answer_key(message) in judged

    for assessed in claims.step(row.state, transcript.messages, detector, was_judged):
        yield (row := row.passing_on(assessed.answer, assessed.memory)), assessed.outputs
    yield row, ()


def _emotion(row: Row, event: Assessment | Review | Judgement, detector: Detector) -> Progress:
    if isinstance(event, Review):
        state, verdicts = review.step(row.state, event, detector)
        yield replace(row, state=state), verdicts
    elif isinstance(event, Judgement):
        row, first = next(_emotion(row, event.assessment, detector), (row, ()))  # it may arrive before its assessment
        state, verdicts = judgement.step(row.state, event, detector)
        yield replace(row, state=state), [*first, *verdicts]
    elif not row.has_passed_on(event):
        state, verdicts = emotion.step(row.state, event, detector)
        yield row.passing_on(event, state), verdicts


def may_shed(event: Struct) -> bool:
    """Only live answers may skip the model.

    Replayed traffic must get the verdicts that it would get at any other time.
    """
    return isinstance(event, Transcript) and all(each.origin == "live" for each in event.messages)


def as_shed(output: Struct) -> Struct:
    if isinstance(output, JudgeRequest):
        return msgspec.structs.replace(output, assessment=as_shed(output.assessment))
    assert isinstance(output, Assessment)
    return msgspec.structs.replace(output, unchecked=(_SHED, *output.unchecked))


TOKENS = Role("tokens", "tokens", "verdicts", (TokenChunk,), Windows, _tokens)
CLAIMS = Role("claims", "messages", "assessments", (Transcript,), Memory, _claims)
EMOTION = Role("emotion", "assessments", "verdicts", (Assessment, Review, Judgement), Mood, _emotion)
ROLES = {role.name: role for role in (TOKENS, CLAIMS, EMOTION)}
