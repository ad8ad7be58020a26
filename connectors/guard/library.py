"""The guard for Python programs."""

import asyncio
import atexit
import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from doubtline.connectors.guard.checker import Checker, Trial
from doubtline.connectors.guard.conversations import Key
from doubtline.connectors.guard.settings import GuardSettings, HoldOn, OnFailure
from doubtline.connectors.llm import anthropic
from doubtline.connectors.llm.chat import ConversationError, plain, read_context, read_conversation, read_labels
from doubtline.connectors.llm.entries import joined_context, with_context
from doubtline.connectors.llm.metadata import caller_digest, current_traceparent
from doubtline.connectors.llm.prompt import documents_of, entries_of
from doubtline.schemas.events import Transcript, Verdict
from doubtline.streams import limits

File = str | os.PathLike[str] | None
_NAME_DIGITS = 24  # of the digest that names a conversation with no id
# Keys the digests of callers' API keys. It can be random, because the guard's state ends with its process.
SECRET = secrets.token_bytes(16)


class Guard(AbstractContextManager["Guard"]):
    """Loads the model, so share one instance between threads and tasks. Omitted arguments come from the settings."""

    def __init__(
        self,
        *,
        fast: bool | None = None,
        policy: File = None,
        knowledge: File = None,
        kafka: str | None = None,
        hold_on: HoldOn | None = None,
        budget: float | None = None,
        on_failure: OnFailure | None = None,
    ) -> None:
        own = {"guard_hold_on": hold_on, "guard_budget": budget, "guard_on_failure": on_failure}
        self._checker = Checker(GuardSettings.load(fast=fast, policy=policy, knowledge=knowledge, kafka=kafka, **own))
        if self._checker.settings.publishes or self._checker.settings.detection.knowledge:
            atexit.register(self.close)

    def check(
        self,
        messages: Sequence[Any],
        *,
        context: Sequence[Any] | None = None,
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        caller: str | None = None,
        system: Any = None,
        tools: Sequence[Any] | None = None,
    ) -> Verdict:
        """The verdict on the last assistant message. Raises `ValueError` if `messages` is not a conversation.

        `context` is what was retrieved for that message. With `conversation_id`, earlier context and bias are
        remembered, separately for each `caller`. `system` and `tools` are as the request had them.
        """
        trial = _trial(messages, context, conversation_id, labels, caller, system, tools)
        return self._checker.settle(self._checker.run(trial))[0]

    async def acheck(
        self,
        messages: Sequence[Any],
        *,
        context: Sequence[Any] | None = None,
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        caller: str | None = None,
        system: Any = None,
        tools: Sequence[Any] | None = None,
    ) -> Verdict:
        """`check`, without holding up the event loop."""
        trial = await asyncio.to_thread(_trial, messages, context, conversation_id, labels, caller, system, tools)
        return self._checker.settle(await self._checker.arun(trial))[0]

    def holds(self, verdict: Verdict) -> bool:
        """Whether the settings say to give the user `fallback` in place of this answer."""
        return self._checker.settings.holds(verdict)

    @property
    def fallback(self) -> str:
        return self._checker.settings.guard_fallback

    def fallback_for(self, verdict: Verdict) -> str:
        """`fallback`, or the text that the settings give for one of the verdict's labels."""
        return self._checker.settings.fallback_for(verdict.labels)

    def close(self) -> None:
        """Waits a few seconds for what is still on its way to Kafka and the knowledge store."""
        atexit.unregister(self.close)
        self._checker.close()

    def __exit__(self, *_: object) -> None:
        self.close()


def _trial(
    messages: Any,
    context: Any,
    name: Any,
    labels: Mapping[str, str] | None,
    caller: str | None,
    system: Any,
    tools: Any,
) -> Trial:
    if isinstance(messages, str | Mapping) or not isinstance(messages, Sequence):
        raise ConversationError("messages must be a list of messages in OpenAI's or Anthropic's format")
    context = list(context) if isinstance(context, Iterable) and not isinstance(context, str | dict) else context
    extras = {"context": context, "labels": dict(labels or {})}
    row = {"id": name, "messages": entries_of(plain(list(messages)), plain(system)), "tools": plain(list(tools or ()))}
    row["traceparent"] = current_traceparent()
    return trial_of(row, extras, caller_digest(repr(caller).encode(), SECRET) if caller else None)


def trial_of(row: Any, extras: Mapping[str, Any], caller: str | None, name: Any = None) -> Trial:
    """Builds the trial of a conversation's last answer. `name` is the conversation's id, if the row has none."""
    if isinstance(row, dict) and isinstance(row.get("messages"), list):
        if len(row["messages"]) > limits.GUARDED_TURNS:
            raise ConversationError(f"there are more than {limits.GUARDED_TURNS:,} messages")
        try:
            entries = entries_of(row["messages"], row.get("system") if anthropic.is_request(row) else None)
        except (AttributeError, LookupError, TypeError) as error:
            raise ConversationError(f"a message's content is in no known format: {error}") from None
        row = row | {"messages": list(with_context(entries)), "id": name if row.get("id") in (None, "") else row["id"]}
    read = read_conversation(row, "")
    answer = next((each for each in reversed(read) if each.role == "assistant"), None)
    if answer is None:
        raise ConversationError("there is no assistant message to check")
    context = read_context(joined_context(extras.get("context"), documents_of(row)), "context")
    labels = answer.labels | read_labels(extras.get("labels"))
    answer = replace(answer, labels=labels, context=answer.context if context is None else context)
    # The same words can come again with other evidence, or from another caller, and then need a new verdict.
    name = f"check-{hashlib.sha256(msgpack.encode([caller, read[: answer.turn], answer])).hexdigest()[:_NAME_DIGITS]}"
    conversation_id, now = answer.conversation_id or name, time.time()
    messages = [
        replace(
            each,
            conversation_id=conversation_id,
            origin="live",
            time=each.time or now,
            judged=each is answer,
            caller=caller,
        )
        for each in (*read[: answer.turn], answer)
    ]
    messages[-1] = replace(messages[-1], message_id=f"{name}:0")
    key = Key(caller, conversation_id) if answer.conversation_id else None
    return Trial(Transcript(conversation_id, tuple(messages)), key)
