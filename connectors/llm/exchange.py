"""One live request and its answers, as events."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache
from msgspec.structs import replace

from doubtline.connectors.llm.answers import STEM_CHARACTERS, Answers, GeneratedAnswer
from doubtline.connectors.llm.chat import read_labels, read_messages, read_name, role_of
from doubtline.connectors.llm.entries import Json, joined_context, with_context
from doubtline.connectors.llm.metadata import trace_ids
from doubtline.connectors.llm.prompt import (
    continued,
    conversation_of,
    documents_of,
    has_hidden_evidence,
    prompts_of,
    tools_of,
)
from doubtline.connectors.llm.request import ApiRequest
from doubtline.schemas.events import Message, Transcript
from doubtline.streams import limits

_MESSAGE_KEYS = ("content", "refusal", "tool_calls", "function_call", "tool_call_id", "context", "incomplete")
_CACHED_RESPONSES = 50_000  # each takes about 500 bytes


@dataclass(frozen=True)
class Exchange:
    prompts: Sequence[list[Any]]  # each a history in the chat format; a completions request may have several
    conversation_id: Any = None
    context: Any = None
    labels: Any = None
    after: Message | None = None  # the answer that a Responses request continues
    choices: int = 1  # for each prompt
    tools: Json = field(default_factory=dict)
    traceparent: str | None = None
    caller: str | None = None
    incomplete: bool = False  # the model saw more than the request shows
    _histories: dict[tuple[int, str], tuple[list[Message], Any]] = field(default_factory=dict, init=False)

    def subject(self, answers: Answers, index: int) -> Json:
        """The fields that identify one answer, such as its conversation, turn and model."""
        prompt = self._prompt_of(index)
        given = read_name(self.conversation_id, "conversation_id") or (self.after and self.after.conversation_id)
        conversation_id = given or answers.name
        if len(self.prompts) > 1:
            conversation_id = f"{conversation_id[:STEM_CHARACTERS]}/{prompt}"
        return {
            "conversation_id": conversation_id,
            "message_id": f"{answers.name}:{index}",
            "turn": len(self.prompts[prompt]) + (self.after.turn + 1 if self.after else 0),
            "origin": "live",
            "time": time.time(),
            "model": read_name(answers.model, "model"),
            "labels": read_labels(self.labels),
        } | trace_ids({"traceparent": self.traceparent, "response_id": answers.id})

    def transcripts(self, answers: Answers) -> list[Transcript]:
        by_prompt: dict[int, list[GeneratedAnswer]] = {}
        for index, answer in sorted(answers.by_index.items()):
            if answer.is_finished or answer.text or answer.calls:  # the user saw an unfinished answer too
                by_prompt.setdefault(self._prompt_of(index), []).append(answer)
        return [self._transcript(prompt, answers, each) for prompt, each in by_prompt.items()]

    def history(self, prompt: int = 0, conversation_id: str = "") -> tuple[list[Message], Any]:
        """A prompt's messages, and the context for its answer. Cached, because a stream needs them many times."""
        if (prompt, conversation_id) not in self._histories:
            answer = {"role": "assistant", "content": "?", "context": self.context}
            *entries, answer = with_context([*map(_standard_entry, self.prompts[prompt]), answer])
            messages = read_messages({"messages": entries}, conversation_id, self.after)
            self._histories[prompt, conversation_id] = messages, answer["context"]
        return self._histories[prompt, conversation_id]

    def _prompt_of(self, index: int) -> int:
        return min(index // self.choices, len(self.prompts) - 1)

    def _transcript(self, prompt: int, answers: Answers, siblings: list[GeneratedAnswer]) -> Transcript:
        first = self.subject(answers, siblings[0].index)
        conversation_id = first["conversation_id"]
        shared = {name: first[name] for name in ("origin", "time", "model", "labels")} | {"caller": self.caller}
        ids = {name: first.get(name) for name in ("trace_id", "span_id", "response_id")}
        history, context = self.history(prompt, conversation_id)
        messages = [replace(each, **shared, judged=False) for each in history]
        for answer in siblings:
            *served, entry = with_context(answer.entries())
            alternatives = ["".join(each.text) for each in siblings if each is not answer]
            entry |= self.tools | {
                "context": joined_context(context, entry.get("context")),
                "alternatives": alternatives[: limits.ALTERNATIVES + 1],
                "incomplete": self.incomplete or entry.get("incomplete"),
            }
            after = history[-1] if history else self.after
            *evidence, message = read_messages({"messages": [*served, entry]}, conversation_id, after)
            messages += [replace(each, **shared, judged=False) for each in evidence]
            message_id = f"{answers.name}:{answer.index}"
            messages.append(replace(message, **shared, **ids, message_id=message_id, logprobs=tuple(answer.tokens)))
        return Transcript(conversation_id, tuple(messages))


def _standard_entry(entry: Any) -> Any:
    """Drops custom keys and reads a custom role as `user`. Servers accept both, so neither may prevent a verdict."""
    if not isinstance(entry, dict):
        return entry
    return {key: entry.get(key) for key in _MESSAGE_KEYS} | {"role": role_of(entry) or "user"}


class Continuations:
    """The last message of each response or conversation that a Responses server stores. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: LRUCache[tuple[str | None, str], Message | None] = LRUCache(_CACHED_RESPONSES)

    def exchange(self, request: ApiRequest) -> Exchange:
        fields, name = request.fields, continued(request.fields)
        with self._lock:
            after = self._last.get((request.caller, str(name)))
            is_known = name is None or (request.caller, name) in self._last
        if after and read_name(request.conversation_id, "conversation_id") not in (None, after.conversation_id):
            after, is_known = None, False
        return Exchange(
            prompts_of(fields),
            request.conversation_id,
            joined_context(request.extras.get("context"), documents_of(fields)),
            request.extras.get("labels"),
            after,
            request.choices,
            tools_of(fields),
            request.traceparent,
            request.caller,
            incomplete=not is_known or has_hidden_evidence(fields),
        )

    def add(self, request: ApiRequest, answer: Message) -> None:
        if request.api == "responses":
            kept = {name: getattr(answer, name) for name in ("conversation_id", "turn", "role", "chain")}
            with self._lock:
                for name in filter(None, (answer.response_id, conversation_of(request.fields))):
                    self._last[request.caller, name[: limits.NAME_CHARACTERS]] = Message(message_id="", **kept)

    def forget(self, conversation_id: str) -> None:
        with self._lock:
            for key in [key for key, last in self._last.items() if last and last.conversation_id == conversation_id]:
                del self._last[key]

    def begin(self, caller: str | None, conversation: str) -> None:
        """Notes a conversation that was created empty, so that its first answer is not marked `incomplete`."""
        with self._lock:
            self._last[caller, conversation] = None
