"""Publishes any application's conversations for the workers to check."""

import atexit
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.publisher import BUFFER_BYTES, Publisher
from doubtline.connectors.llm.answers import Answers
from doubtline.connectors.llm.chat import ConversationError, plain, read_conversation, role_of
from doubtline.connectors.llm.entries import REMEMBERED, Json, with_context
from doubtline.connectors.llm.exchange import Continuations
from doubtline.connectors.llm.metadata import current_traceparent
from doubtline.connectors.llm.prompt import conversation_of, entries_of
from doubtline.connectors.llm.request import ApiRequest
from doubtline.connectors.llm.responses import is_response
from doubtline.schemas.events import Transcript


class Producer(AbstractContextManager["Producer"]):
    """No method waits for Kafka but `flush` and `close`. Safe across threads and forks.

    `kafka` and `prefix` default to `DOUBTLINE_KAFKA` and `DOUBTLINE_PREFIX`.
    """

    def __init__(self, kafka: str | None = None, *, prefix: str | None = None, buffer_bytes: int = BUFFER_BYTES):
        self._publisher = Publisher(Cluster.load(kafka=kafka, prefix=prefix), buffer_bytes)
        self._continuations = Continuations()
        atexit.register(self.close)

    def publish(
        self,
        messages: Sequence[Any] | str,
        response: Any = None,
        *,
        conversation_id: str | None = None,
        context: Sequence[Any] | None = None,
        labels: Mapping[str, str] | None = None,
        system: Any = None,
        tools: Sequence[Any] | None = None,
        traceparent: str | None = None,
    ) -> bool:
        """Publishes a conversation so far. Returns False if it was dropped, and raises `ValueError` if it is invalid.

        `response` is an OpenAI or Anthropic response, or a list of its stream's events. If it is given, it is judged,
        and `messages` is its history. Otherwise each assistant message is judged once, however often it is sent.
        `context` is what was retrieved for the last answer. `system` and `tools` are those of the request.
        `traceparent` defaults to the current OpenTelemetry span.
        """
        history = [{"role": "user", "content": messages}] if isinstance(messages, str) else plain(list(messages))
        context = context if context is None or isinstance(context, str | dict) else list(context)
        fields = {"messages": history, "system": plain(system), "tools": plain(list(tools or ()))}
        extras = {"context": context, "labels": dict(labels or {})}
        request = ApiRequest("chat", fields, extras, conversation_id, traceparent or current_traceparent())
        transcripts = [_of_messages(request)] if response is None else self._of_response(request, response)
        return all([self._publisher.publish("messages", each) for each in transcripts])  # noqa: C419

    def _of_response(self, request: ApiRequest, response: Any) -> list[Transcript]:
        answers, body = Answers(), plain(response)
        try:
            for event in body if isinstance(body, Iterable) and not isinstance(body, dict) else [body]:
                for update in answers.add(plain(event)):
                    if is_response(update.holder):
                        request = _with_echoed_settings(request, update.holder)
            transcripts = self._continuations.exchange(request).transcripts(answers)
        except (AttributeError, LookupError, TypeError) as error:
            raise ConversationError(f"the response is not in OpenAI's or Anthropic's format: {error}") from error
        if not transcripts:
            raise ConversationError("the response holds no answer")
        self._continuations.add(request, transcripts[-1].messages[-1])
        return transcripts

    @property
    def dropped(self) -> int:
        return self._publisher.dropped

    def flush(self, timeout: float | None = 30) -> bool:
        """Whether Kafka stored all that was waiting within `timeout` seconds."""
        return self._publisher.flush(timeout)

    def close(self, timeout: float = 10) -> None:
        atexit.unregister(self.close)
        self._publisher.close(timeout)

    def __exit__(self, *_: object) -> None:
        self.close()


def _of_messages(request: ApiRequest) -> Transcript:
    entries = entries_of(request.fields["messages"], request.fields["system"])
    answers = [i for i, each in enumerate(entries) if isinstance(each, dict) and role_of(each) == "assistant"]
    if answers:  # the context, trace and tools belong to the last answer, and may be wrong for earlier ones
        given = {"context": request.extras["context"], "traceparent": request.traceparent}
        given["tools"] = request.fields["tools"] or None
        entries[answers[-1]] = entries[answers[-1]] | {key: each for key, each in given.items() if each is not None}
    entries = list(with_context(entries))
    row = {"id": request.conversation_id, "messages": entries, "labels": request.extras["labels"], "time": time.time()}
    messages = tuple(
        replace(each, origin="live", judged=not entries[each.turn].get(REMEMBERED))
        for each in read_conversation(row, uuid.uuid4().hex)
    )
    return Transcript(messages[0].conversation_id, messages)


def _with_echoed_settings(request: ApiRequest, response: Json) -> ApiRequest:
    """Fills in the settings that a Responses server repeats in its response, so the caller need not pass them."""
    given = request.fields
    entries = [each for each in entries_of(given["messages"]) if isinstance(each, dict)]
    fields = given | {"tools": given["tools"] or response.get("tools"), "prompt": response.get("prompt")}
    if not given["system"] and isinstance(response.get("instructions"), str):
        fields["system"] = None if any(role_of(each) == "system" for each in entries) else response["instructions"]
    if not any(role_of(each) == "assistant" for each in entries):  # or else the caller gave the whole history
        fields |= {key: response.get(key) for key in ("previous_response_id", "conversation")}
    conversation_id = request.conversation_id or conversation_of(response)
    return ApiRequest("responses", fields, request.extras, conversation_id, request.traceparent)
