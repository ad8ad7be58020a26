"""Runs the stream's steps on one request, within the time budget. No state changes until `settle` is called."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from functools import partial

from msgspec.structs import replace

from doubtline.connectors.guard.budget import SharedVerifier, Workers, check_time
from doubtline.connectors.guard.conversations import Conversations, Key
from doubtline.connectors.guard.health import Health
from doubtline.connectors.guard.reports import Reports
from doubtline.connectors.guard.settings import GuardSettings
from doubtline.connectors.reloading import follow_policy
from doubtline.schemas.events import (
    Assessment,
    Claim,
    Judgement,
    JudgeRequest,
    Message,
    Transcript,
    Unchecked,
    Verdict,
    subject_of,
)
from doubtline.schemas.state import Memory, Mood
from doubtline.streams.detector import Detector
from doubtline.streams.engines.metrics import VERDICTS
from doubtline.streams.policy import Policy
from doubtline.streams.stats import FAILED
from doubtline.streams.steps import claims, emotion, judgement
from doubtline.streams.verdicts import latest

log = logging.getLogger("doubtline")

_MODEL_CHECK_SECONDS, _FAST_CHECK_SECONDS = 0.5, 0.02  # first estimates, until real checks have been timed


@dataclass
class Trial:
    """One check of a transcript: its input, and the results as they arrive."""

    transcript: Transcript
    key: Key | None  # None if the conversation has no id, so that no state is kept
    detector: Detector | None = None  # None means the checker's detector at the time when the check begins
    is_whole: bool = True  # False for the beginning of an answer, which is not sent to the judge
    memory: Memory | None = None
    assessments: dict[str, Assessment] = field(default_factory=dict)  # these three are by message id
    requests: dict[str, JudgeRequest] = field(default_factory=dict)
    judgements: dict[str, Judgement] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)  # one for each answer, once it has run

    @property
    def answers(self) -> list[Message]:
        return [each for each in self.transcript.messages if each.gets_verdict]


class Checker:
    def __init__(self, settings: GuardSettings) -> None:
        self.settings, self.conversations = settings, Conversations()
        detector = settings.detection.detector()
        self.detector = with_fields(detector, verifier=detector.verifier and SharedVerifier(detector.verifier))
        with detector.snapshot() as snapshot:  # so that the first check does not pay for loading the index
            snapshot.search([], 0) if snapshot else None
        self._checks = Workers(_MODEL_CHECK_SECONDS if detector.verifier else _FAST_CHECK_SECONDS)
        self._judge_workers = Workers(0, settings.detection.judge_concurrency)
        fails_open = settings.guard_on_failure == "allow" or settings.guard_mode == "observe"
        self.health = Health("let it through unchecked" if fails_open else "held it back")
        self._reports = Reports(settings, partial(self.conversations.follow, detector=self.detector))

    @property
    def is_overloaded(self) -> bool:
        return self._checks.backlog > self.settings.guard_budget / 2

    @property
    def is_stuck(self) -> bool:
        return self._checks.is_stuck

    def follow_policy(self) -> None:
        """From now on, a change to the policy's file applies to the requests that begin after it."""

        def use(policy: Policy) -> None:
            self.detector = with_fields(self.detector, policy=policy)

        follow_policy(self.settings.detection.policy, self.detector.policy, use)

    def run(self, trial: Trial) -> Trial:
        for futures, seconds in self._stages(trial):
            wait(futures, seconds)
        return self._concluded(trial)

    async def arun(self, trial: Trial) -> Trial:
        for futures, seconds in self._stages(trial):
            waits = list(map(asyncio.wrap_future, futures))
            try:
                await asyncio.wait(waits, timeout=seconds)
            finally:
                for each in waits:
                    each.cancel() or each.cancelled() or each.exception()  # or asyncio logs the unread error
        return self._concluded(trial)

    def settle(self, trial: Trial, held: Sequence[str] = ()) -> list[Verdict]:
        """Saves the trial in its conversation and reports it. `held` has the ids of answers that were held back."""
        conversations = self.conversations
        with conversations.lock:
            mood, revisions = self._issue(trial)
            if trial.key:
                conversations.moods[trial.key] = mood
                if trial.memory:
                    conversations.memories[trial.key] = claims.withhold(trial.memory, held)
        marked = [
            replace(each, labels=each.labels | {"guard": "held"}) if each.message_id in held else each
            for each in revisions
        ]
        self._reports.add(trial.transcript, marked)
        for verdict in marked:
            VERDICTS.count(verdict)
        for verdict in (verdicts := latest(marked)):
            self.note_health(verdict)
        return verdicts

    def note_health(self, verdict: Verdict) -> None:
        faults = [each for each in verdict.unchecked if each.reason.startswith(FAILED)]
        if faults:  # the rest of a reason may quote the answer, which does not belong in the log
            cause = ": ".join([faults[0].check, *faults[0].reason.split(": ")[1:2]])
            self.health.unchecked(cause, is_partial=all(each.check == "judge" for each in faults))
        else:
            self.health.checked()

    def close(self) -> None:
        self._checks.close()
        self._judge_workers.close()
        self._reports.close()

    def _stages(self, trial: Trial) -> Iterator[tuple[list[Future[None]], float]]:
        """Yields futures to wait for, with a timeout. Threads write to a copy, so a late thread changes nothing."""
        budget = self.settings.guard_budget
        deadline, copy = time.monotonic() + budget, Trial(trial.transcript, trial.key)
        checking = self._checks.submit(partial(self._assess, copy, trial.detector or self.detector), deadline)
        yield [checking], budget
        trial.memory, trial.assessments = copy.memory, dict(copy.assessments)
        for answer in trial.answers:
            if answer.message_id not in trial.assessments:
                trial.assessments[answer.message_id] = self._unchecked(answer, self._fault(checking))
        requests = {name: each for name, each in dict(copy.requests).items() if trial.is_whole}
        judge_calls = {
            name: self._judge_workers.submit(partial(self._ask_judge, copy, each), deadline)
            for name, each in requests.items()
        }
        if judge_calls:
            yield list(judge_calls.values()), max(0, deadline - time.monotonic())
        for name, judge_call in judge_calls.items():
            trial.judgements[name] = copy.judgements.get(name) or Judgement(
                requests[name].conversation_id,
                requests[name].assessment,
                None,
                None,
                (Unchecked("judge", self._fault(judge_call)),),
            )

    def _assess(self, trial: Trial, detector: Detector) -> None:
        with self.conversations.lock:
            memory = (trial.key and self.conversations.memories.get(trial.key)) or Memory()
        # If the time runs out, what was retrieved is still remembered.
        trial.memory = claims.remember(memory, trial.transcript.messages)
        for assessed in claims.step(memory, trial.transcript.messages, with_fields(detector, interrupt=check_time)):
            check_time()
            for output in assessed.outputs:
                if isinstance(output, Assessment):
                    trial.memory, trial.assessments[assessed.answer.message_id] = assessed.memory, output
                else:
                    trial.requests[assessed.answer.message_id] = output

    def _ask_judge(self, trial: Trial, request: JudgeRequest) -> None:
        assert self.detector.judge
        trial.judgements[request.assessment.message_id] = self.detector.judge.evaluate(request, self.detector)

    def _fault(self, future: Future[None]) -> str:
        error = None if future.cancel() or not future.done() else future.exception()
        if error is None or isinstance(error, TimeoutError):
            return f"{FAILED}: it took longer than the guard's {self.settings.guard_budget:g} s"
        log.error("A check failed", exc_info=error)
        return f"{FAILED}: {type(error).__name__}"

    def _unchecked(self, answer: Message, reason: str) -> Assessment:
        whole = (Claim(0, len(answer.content), 0.0, "unchecked"),) if answer.content else ()
        unchecked = (Unchecked("guard", reason),)
        return Assessment(
            **subject_of(answer), chain=answer.chain, basis="unchecked", risk=0.0, claims=whole, unchecked=unchecked
        )

    def _concluded(self, trial: Trial) -> Trial:
        with self.conversations.lock:
            trial.verdicts = latest(self._issue(trial)[1])
        return trial

    def _issue(self, trial: Trial) -> tuple[Mood, list[Verdict]]:
        mood, verdicts = (trial.key and self.conversations.moods.get(trial.key)) or Mood(), []
        for answer in trial.answers:
            mood, issued = emotion.step(mood, trial.assessments[answer.message_id], self.detector)
            verdicts += issued
            if judged := trial.judgements.get(answer.message_id):
                mood, issued = judgement.step(mood, judged, self.detector)
                verdicts += issued
        return mood, verdicts
