"""One request for an answer: what goes to the upstream, and the verdicts on what comes back."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import httpx
from prometheus_client import Counter

from doubtline.connectors.guard import prompts
from doubtline.connectors.guard.checker import Checker, Trial
from doubtline.connectors.guard.conversations import Key
from doubtline.connectors.guard.upstream import Upstream
from doubtline.connectors.guard.wire import MALFORMED, Client, Headers, encode
from doubtline.connectors.llm.answers import Answers
from doubtline.connectors.llm.chat import read_context, read_labels, read_messages, read_name
from doubtline.connectors.llm.entries import UNREADABLE, Json
from doubtline.connectors.llm.exchange import Exchange
from doubtline.connectors.llm.request import ApiRequest
from doubtline.schemas.events import Transcript, Verdict
from doubtline.streams import limits
from doubtline.streams.stats import has_fault

Result = TypeVar("Result")
_ANSWERS = Counter("doubtline_guard_answers", "Answers, by what became of them.", ["action", "decision"])
# A Responses server returns what these tools found only if it is asked to.
_INCLUDE_BY_TOOL = {"file_search": "file_search_call.results", "code_interpreter": "code_interpreter_call.outputs"}
_SMALL_BODY_BYTES = 32_000
_detached: set[asyncio.Task[Any]] = set()


class ProxyCall:
    def __init__(self, client: Client, request: ApiRequest, body: bytes, checker: Checker, upstream: Upstream) -> None:
        self.client, self.request, self.checker, self.settings = client, request, checker, checker.settings
        self._body, self._upstream = body, upstream
        self._context = read_context(request.extras.get("context"), "doubtline.context")
        self._labels = read_labels(request.extras.get("labels"))
        self.fallback_text = self.settings.fallback_for(self._labels)
        read_name(request.conversation_id, "the conversation's id")
        self._detector = checker.detector  # one policy for all the checks of a stream
        self._answers = Answers()  # those that were last checked
        self._instruction = ""
        with suppress(*MALFORMED):  # the upstream will reject a malformed request with its own error
            self._instruction = self._grounding() if self.settings.guard_instruct else ""

    @cached_property
    def _exchange(self) -> Exchange:
        exchange = self._unreadable
        with suppress(*MALFORMED):
            exchange = self.checker.conversations.continuations.exchange(self.request)
        if max(map(len, exchange.prompts)) > limits.GUARDED_TURNS:  # the first may be the system prompt
            prompts = [each[:1] + each[1:][1 - limits.GUARDED_TURNS :] for each in exchange.prompts]
            return replace(exchange, prompts=prompts, incomplete=True)
        return exchange

    @cached_property
    def _unreadable(self) -> Exchange:
        """A placeholder for a history that we cannot parse, so that the answer can still be checked alone."""
        request, history = self.request, [{"role": "user", "content": [UNREADABLE]}]
        attached = request.extras.get("context"), request.extras.get("labels")
        return Exchange([history], request.conversation_id, *attached, caller=request.caller, incomplete=True)

    def ask(self, correction: str = "") -> AbstractAsyncContextManager[httpx.Response]:
        request, fields = self.request, self.request.fields
        with suppress(*MALFORMED):  # the upstream will reject a malformed request with its own error
            fields = _asking_for_results(fields) if request.api == "responses" else fields
            if text := "\n\n".join(filter(None, (self._instruction, correction))):
                fields = prompts.instructed(request.api, fields, text)
        is_same = fields is request.fields and b"doubtline" not in self._body and not request.extras
        return self._upstream.ask(self.client, self._body if is_same else encode(fields), is_api=True)

    def _grounding(self) -> str:
        history, context = self._exchange.history()
        about = {"model": self.request.fields.get("model"), "labels": self._labels, "context": context}
        [answer] = read_messages({"messages": [{"role": "assistant"} | about]}, "")
        mode = self._detector.policy.rules_for(answer).retrieval
        return prompts.grounding(history, answer, self._context or (), mode, self.settings)

    async def check(self, answers: Answers, beginning: str | None = None) -> list[Trial]:
        """Returns a trial for each prompt, or none if no answer is readable. `beginning` replaces the answer's text."""
        self._answers = answers
        try:
            checked = answers if beginning is None else answers.beginning(beginning)
            transcripts = await reading(self._body, lambda: self._read(checked))
        except MALFORMED:
            return []
        is_named = self.request.conversation_id is not None or self.request.api == "responses"
        keys = [Key(self.request.caller, each.conversation_id) if is_named else None for each in transcripts]
        trials = [
            Trial(each, key, self._detector, beginning is None) for each, key in zip(transcripts, keys, strict=True)
        ]
        return list(await asyncio.gather(*map(self.checker.arun, trials)))

    def _read(self, answers: Answers) -> list[Transcript]:
        try:
            return self._exchange.transcripts(answers)
        except MALFORMED:
            return self._unreadable.transcripts(answers)

    def settle(self, trials: Sequence[Trial], passing: str, holding: str | None = None) -> dict[int, Json]:
        """Returns the client's note for each choice. Its action is `holding` if the answer is held, else `passing`."""
        notes, conversations = {}, self.checker.conversations
        for trial in trials:
            held = [each.message_id for each in trial.verdicts if holding and self.settings.holds(each)]
            for verdict in self.checker.settle(trial, held):
                action = holding if verdict.message_id in held else "unchecked" if has_fault(verdict) else passing
                notes[int(verdict.message_id.rpartition(":")[2])] = note_of(verdict, str(action))
            conversations.continuations.add(self.request, trial.answers[-1])
        if not trials:
            return {0: self.unchecked("the upstream's answer is in no known shape")}
        conversations.reasoning_models.learn(self.request, self._answers)
        if holding and (self.request.api == "responses" or self.request.fields.get("store")):
            if withheld := {index: each for index, each in notes.items() if each["action"] == holding}:
                conversations.stored.add_held(self._answers, self.fallback_text, withheld)
            else:
                conversations.stored.add_passed(self._answers)
        return notes

    def unchecked(self, cause: str) -> Json:
        self.checker.health.unchecked(cause)
        return note_of(None, "unchecked")


def _asking_for_results(fields: Json) -> Json:
    given, kinds = fields.get("include") or [], [each.get("type") for each in fields.get("tools") or ()]
    missing = [name for kind, name in _INCLUDE_BY_TOOL.items() if kind in kinds and name not in given]
    return fields | {"include": given + missing} if missing else fields


def note_of(verdict: Verdict | None, action: str) -> Json:
    _ANSWERS.labels(action, verdict.decision if verdict else "").inc()
    if verdict is None:
        return {"verdict_id": None, "decision": None, "risk": None, "coverage": None, "action": action}
    return {
        "verdict_id": verdict.id,
        "decision": verdict.decision,
        "risk": verdict.risk,
        "coverage": verdict.scores.coverage,
        "action": action,
    }


def worst(notes: dict[int, Json]) -> Json:
    return max(notes.values(), key=lambda each: (each["action"] == "fallback", each["risk"] or 0))


def as_headers(note: Json) -> Headers:
    named = {f"x-doubtline-{name.replace('_', '-')}": value for name, value in note.items() if value is not None}
    return [(name.encode(), str(value).encode()) for name, value in named.items()]


async def reading(body: bytes, read: Callable[[], Result]) -> Result:
    """Parses a large body in a thread, so that it blocks no stream. A small body is quicker to parse in place."""
    return read() if len(body) < _SMALL_BODY_BYTES else await asyncio.to_thread(read)


def detach(work: Coroutine[Any, Any, Result]) -> asyncio.Future[Result]:
    """Runs `work` even if the client disconnects, since text that a user has seen still needs a verdict."""
    _detached.add(task := asyncio.create_task(work))
    task.add_done_callback(_detached.discard)
    return asyncio.shield(task)


async def finish_detached() -> None:
    await asyncio.gather(*_detached, return_exceptions=True)
