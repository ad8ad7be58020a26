"""Holds an answer until it has passed, and gives the fallback if it does not."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress

import httpx

from doubtline.connectors.guard.call import ProxyCall, as_headers, detach, note_of, worst
from doubtline.connectors.guard.checker import Trial
from doubtline.connectors.guard.holding import Holding
from doubtline.connectors.guard.prompts import correction
from doubtline.connectors.guard.sentences import excerpt, next_check_at
from doubtline.connectors.guard.shapes import Fallback
from doubtline.connectors.guard.upstream import LARGEST_ANSWER, failure_of, headers_of, relay, too_large, whole_body
from doubtline.connectors.guard.wire import MALFORMED, Frames, Headers, HttpError, decode, encode
from doubtline.connectors.llm.answers import Answers
from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.prompt import conversation_of
from doubtline.connectors.llm.sse import is_event_stream
from doubtline.schemas.events import Verdict
from doubtline.streams import limits
from doubtline.streams.detect.text.reasoning import blanked
from doubtline.streams.stats import has_fault

_PAUSE = 1.0  # seconds of silence from the upstream, after which the sentences that wait are checked at once
_STALL = 10.0  # seconds of silence, after which a failed sentence stops waiting for an end-of-reasoning mark
_LONGEST_READ_DELAY = (
    0.2  # seconds, at most, for which the upstream's events gather in the socket while no check is near
)
_CAUGHT_UP = 0.001  # seconds; a read that took longer had to wait, so the socket was empty
_SALVAGE_CHECKS = 4  # checks that may be spent on finding the sentences that can go out before a fallback
_KEEP_ALIVE = 15.0  # seconds between comments to a client that is kept waiting, so that no proxy drops it


async def enforce(call: ProxyCall) -> None:
    withdrawn: _Attempt | None = None
    # The upstream would add the question and each draft to a conversation that it keeps.
    drafts = 0 if conversation_of(call.request.fields) else call.settings.guard_regenerate
    for left in range(drafts, -1, -1):
        try:
            async with call.ask(correction(withdrawn.draft) if withdrawn else "") as response:
                if response.status_code != 200:
                    return await (withdrawn.fall_back() if withdrawn else relay(response, call.client))
                is_streamed = is_event_stream(response.headers.get("content-type", ""))
                attempt = (_StreamAttempt if is_streamed else _Attempt)(call, response, left > 0, withdrawn is not None)
                if await attempt.run() is None:
                    return None
        except HttpError:
            if withdrawn is None or call.client.is_started:
                raise
            return await withdrawn.fall_back()
        withdrawn = attempt
    return None


class _Attempt:
    def __init__(self, call: ProxyCall, response: httpx.Response, may_retry: bool, is_retry: bool) -> None:
        self.call, self.client, self.response, self.settings = call, call.client, response, call.settings
        self.may_retry, self.passing = may_retry, "regenerated" if is_retry else "passed"
        self.fallback = Fallback(call.request, call.fallback_text)

    async def run(self) -> Verdict | None:
        """Answers the client and returns None, or returns the verdict on a draft that must be regenerated."""
        raw, answers = await whole_body(self.response), Answers()
        self.body = body = decode(raw) or {}
        try:
            answers.add(body)
        except MALFORMED:
            answers = Answers()
        trials = await self.call.check(answers)
        if draft := self.withdrawn(trials):
            return draft
        notes = self.settle(trials)
        if held := [index for index, each in notes.items() if each["action"] == "fallback"]:
            body = self.fallback.in_body(body, held)
        for choice in body["choices"] if len(notes) > 1 else ():
            choice["doubtline"] = notes.get(choice.get("index") or 0)
        note = worst(notes)
        raw = encode(body | {"doubtline": note}) if trials else raw
        await self.client.reply(200, raw, [*headers_of(self.response), *as_headers(note)])
        return None

    async def fall_back(self) -> None:
        """Sends the fallback in place of a withdrawn draft, when the upstream gives no other."""
        note = note_of(self.draft, "fallback")
        body = self.fallback.in_body(self.body, [0]) | {"doubtline": note}
        await self.client.reply(200, encode(body), [*headers_of(self.response), *as_headers(note)])

    def withdrawn(self, trials: Sequence[Trial]) -> Verdict | None:
        """Withdraws a held draft so that it can be regenerated, unless it is held only because a check broke."""
        verdicts = [each for trial in trials for each in trial.verdicts]
        if not (self.may_retry and len(verdicts) == 1 and self.settings.doubts(verdicts[0])):
            return None
        self.call.settle(trials, self.passing, "withdrawn")
        self.draft: Verdict = verdicts[0]
        return self.draft

    def settle(self, trials: Sequence[Trial]) -> dict[int, Json]:
        if not trials and self.settings.guard_on_failure == "fallback":
            raise HttpError(502, "unchecked", "the request or its answer is in no form that can be checked")
        return self.call.settle(trials, self.passing, "fallback")


class _StreamAttempt(_Attempt):
    async def run(self) -> Verdict | None:
        self.holding, self.has_events = Holding(self.fallback), asyncio.Event()
        self.upstream_error: HttpError | None = None
        self.failed: list[Trial] = []  # failed checks of the text so far, which may still turn out to be reasoning
        self.has_passages = False  # whether a check has found any in the prompt
        self.next_check_length = 0
        self.received_at = self.written_at = time.monotonic()
        holding, reading = self.holding, asyncio.create_task(self._read())
        try:
            try:
                trials = await self._until_one_fails(reading)
            finally:
                reading.cancel()
            await asyncio.wait([reading])
            await self.response.aclose()
            trials = trials or await self._check_whole()
            if not self.client.is_started and (draft := self.withdrawn(trials)):
                return draft
            await self._release_what_came_before(trials)
        except asyncio.CancelledError:
            if holding.sent:
                detach(self._settle_what_was_seen())
            raise
        if not trials and self.upstream_error:
            raise self.upstream_error
        notes = self.settle(trials) if trials or not holding.tells_of_error else {}
        held = {index: each for index, each in notes.items() if each["action"] == "fallback"}
        rest = holding.finish({index: each for index, each in notes.items() if index not in held}, held)
        await self._write(rest, as_headers(worst(notes)) if notes else [])
        if self.upstream_error and not held:
            raise self.upstream_error
        await self.client.write(b"", more=False)
        return None

    async def fall_back(self) -> None:
        note = note_of(self.draft, "fallback")
        await self._write(self.holding.finish({}, {0: note}), as_headers(note))
        await self.client.write(b"", more=False)

    async def _read(self) -> None:
        """Reads the upstream's stream. It runs apart from the checks, so the upstream never waits for one."""
        frames, began = Frames(), time.monotonic()
        try:
            async for piece in self.response.aiter_bytes():
                has_waited = time.monotonic() - self.received_at > _CAUGHT_UP
                for each in frames.add(piece):
                    self.holding.add(each)
                if self.holding.size > LARGEST_ANSWER:
                    raise too_large()
                length = self.holding.length
                if length >= self.next_check_length or self.holding.has_due:
                    self.has_events.set()
                elif has_waited:  # waking for each token would cost more than all the checks
                    until_check = (time.monotonic() - began) * (self.next_check_length - length) / length
                    await asyncio.sleep(min(_LONGEST_READ_DELAY, until_check / 2))
                self.received_at = time.monotonic()
            for each in frames.end():
                self.holding.add(each)
        except (httpx.HTTPError, HttpError) as error:
            self.upstream_error = error if isinstance(error, HttpError) else failure_of(error)
        finally:
            self.has_events.set()

    async def _until_one_fails(self, reading: asyncio.Task[None]) -> list[Trial]:
        """Sends sentences as they pass. Returns the trials that failed, or none if the stream ended."""
        holding, tried = self.holding, 0
        while await self._wait_for_events(reading):
            silence = time.monotonic() - self.received_at
            if self.failed and not holding.reasoning.spans:
                if silence >= _STALL or holding.length > limits.ANSWER_CHARACTERS:
                    return self.failed
                continue
            if holding.length < self.next_check_length and silence < _PAUSE:
                continue
            if not (cuts := holding.cuts()) or (cut := cuts[-1]) <= tried:
                continue
            tried, self.failed = cut, await self._try(cuts[:])
            if self.failed and not self._may_be_reasoning():
                return [] if reading.done() else self.failed
        return []

    async def _check_whole(self) -> list[Trial]:
        """Checks the finished answer. If that check cannot run, an earlier failed check of its start still counts."""
        trials = await self.call.check(self.holding.answers) if self.holding.is_readable else []
        is_checked = bool(trials) and not has_fault(trials[0].verdicts[0])
        return trials if is_checked or self.holding.reasoning.spans else self.failed or trials

    async def _wait_for_events(self, reading: asyncio.Task[None]) -> bool:
        """Waits for the upstream, or for a pause to pass. False at the end of the stream."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PAUSE):
                await self.has_events.wait()
        if reading.done():
            return False
        self.has_events.clear()
        if self.holding.sent or not self.may_retry:  # once anything has gone out, no other draft can follow
            await self._write(self.holding.release(self.holding.sent))
            if time.monotonic() - self.written_at > _KEEP_ALIVE and self.client.is_started:
                await self._write(b":\n\n")
        return True

    async def _try(self, cuts: list[int]) -> list[Trial]:
        """Checks the text up to the last cut, and sends it if it passes. Returns the trials if it fails."""
        holding, cut, spans = self.holding, cuts[-1], self.holding.reasoning.spans
        text = holding.text
        spoken = blanked(text, spans)[:cut]
        if not spoken[holding.sent :].strip():  # only reasoning
            await self._write(holding.release(cut) if holding.sent or not self.may_retry else b"")
            return []
        start = len(spoken) - len(spoken.lstrip())
        cuts = cuts[bisect_right(cuts, start) :]
        self.next_check_length = next_check_at(cuts, start)
        # An excerpt is quicker to check, but may score differently, so only the whole text can fail an answer.
        short = excerpt(spoken, cuts[: bisect_right(cuts, holding.sent)])
        for each in filter(None, (short, text[:cut])):
            if not (trials := await self.call.check(holding.answers, each)):
                return []
            verdict = trials[0].verdicts[0]
            if each is short and not self._is_clear(verdict):
                continue
            self.has_passages |= bool(verdict.passages)
            if self._has_passed(verdict):
                if has_fault(verdict):
                    self.call.checker.note_health(verdict)
                await self._write(holding.release(cut))
                return []
        return trials if self.settings.holds(verdict) and not _may_pass_later(verdict) else []

    def _is_clear(self, verdict: Verdict) -> bool:
        """Whether an excerpt is safe. Passages are found partly by overlap, so a made-up excerpt can lose them."""
        has_lost_passages = self.has_passages and not verdict.passages
        return not has_lost_passages and all(each.severity != "high" for each in verdict.findings)

    def _may_be_reasoning(self) -> bool:
        """Whether the text may be reasoning whose opening mark was in the chat template, and is not closed yet."""
        answers = self.holding.answers
        has_reasoning_field = answers.by_index[0].entries()[-1].get("reasoning")
        starts_in_reasoning = self.call.checker.conversations.reasoning_models.starts_in_reasoning(
            self.call.request, answers
        )
        return not (has_reasoning_field or self.holding.reasoning.spans) and starts_in_reasoning is not False

    def _has_passed(self, verdict: Verdict) -> bool:
        """Names after an empty search wait too: they do not block, but dates and prices that do often follow."""
        return not self.settings.holds(verdict) and all(each.type != "empty_retrieval" for each in verdict.findings)

    async def _release_what_came_before(self, trials: Sequence[Trial]) -> None:
        """Sends the good sentences that came before the failed sentence, but were checked together with it."""
        verdict = trials[0].verdicts[0] if trials and self.settings.holds(trials[0].verdicts[0]) else None
        holding = self.holding
        cuts = [each for each in holding.cuts() if each > holding.sent]
        if verdict and (closed := [end for start, end in holding.reasoning.spans if start < holding.sent < end]):
            await self._write(holding.release(closed[0]) if closed[0] in cuts else b"")  # with its closing mark
        for _ in range(_SALVAGE_CHECKS):
            if not (verdict and (cuts := [each for each in cuts if each <= _worst_finding_start(verdict)])):
                break
            [trial] = await self.call.check(holding.answers, holding.text[: cuts[-1]])
            if self._has_passed(verdict := trial.verdicts[0]):
                return await self._write(holding.release(cuts[-1]))
            cuts.pop()
        return None

    async def _settle_what_was_seen(self) -> None:
        self.call.settle(await self.call.check(self.holding.answers, self.holding.text[: self.holding.sent]), "passed")

    async def _write(self, body: bytes, notes: Headers | None = None) -> None:
        if not self.client.is_started and (body or notes is not None):
            await self.client.start(200, [*headers_of(self.response), *(notes or ())])
        if body:
            self.written_at = time.monotonic()
            await self.client.write(body)


def _worst_finding_start(verdict: Verdict) -> int:
    """Where the earliest of the most severe findings starts."""
    findings = verdict.findings
    return min((each.start for each in findings if each.severity == findings[0].severity), default=0)


def _may_pass_later(verdict: Verdict) -> bool:
    """Whether the rest of the answer may clear the finding. Agent rules depend on omissions and on later tool calls."""
    return bool(verdict.findings) and verdict.findings[0].check == "actions"
