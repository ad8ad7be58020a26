"""ASGI middleware that publishes what a vLLM server answers. An error in the tap never fails the request."""

import atexit
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from traceback import format_exception

from prometheus_client import Counter

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.publisher import Publisher
from doubtline.connectors.llm import routes
from doubtline.connectors.llm.chat import ConversationError, read_context, read_labels, read_name
from doubtline.connectors.llm.entries import UNREADABLE, Json
from doubtline.connectors.llm.exchange import Continuations, Exchange
from doubtline.connectors.llm.metadata import api_keys
from doubtline.connectors.llm.request import ApiRequest, request_of
from doubtline.connectors.llm.thinking import ReasoningModels
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.connectors.vllm import variables
from doubtline.connectors.vllm.callers import LONG_KEY_BYTES, ShortKeyPublisher
from doubtline.connectors.vllm.relay import Event, Relay, Send
from doubtline.connectors.vllm.watch import ResponseWatcher
from doubtline.schemas.errors import DoubtlineError

Receive = Callable[[], Awaitable[Event]]
App = Callable[[Event, Receive, Send], Awaitable[None]]

log = logging.getLogger("doubtline")

# The tap runs before the API key is checked, so anyone can make it parse this much. Past it, only the answer is read.
LARGEST_BODY = 64 * 2**20
_CLOSE_SECONDS = 3  # that a server's shutdown waits for Kafka
_UNREAD = Counter("doubtline_tap_unread", "Requests on routes that the tap does not read.", ["route", "generates"])
_MISSED = Counter("doubtline_tap_missed", "Requests that the tap could not follow whole, by cause.", ["cause"])


class Tap:
    def __init__(self, app: App) -> None:
        _enable_warnings()
        self._app = app
        self._logged_causes: set[str] = set()
        self._gives_logprobs: set[str] = set()  # the APIs on which the server has accepted added logprobs
        self._continuations, self._reasoning_models = Continuations(), ReasoningModels()
        self._unread = routes.UnreadRoutes("tap", _UNREAD)
        self._publisher: Publisher | None = None
        if not variables.is_on():
            log.warning("Doubtline's tap is off; set %s=1 to turn it on", variables.SWITCH)
            return
        self._settings = variables.token_settings()
        try:
            cluster = Cluster.load()
            self._publisher = Publisher(cluster)
        except DoubtlineError as error:
            log.error("Doubtline's tap is off: %s", error)
            return
        self._secret = cluster.storage.state_key.get_secret_value().encode() if cluster.storage.state_key else b""
        self._short_keys = ShortKeyPublisher(partial(self._publisher.publish, "messages"))
        logging.getLogger("kafka").setLevel(logging.CRITICAL)  # it would log every attempt to reconnect
        atexit.register(self._publisher.close, _CLOSE_SECONDS)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        publisher = self._publisher
        if publisher and scope["type"] == "lifespan":
            return await self._app(scope, receive, partial(self._close_at_shutdown, publisher, send))
        if publisher is None or scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        path = routes.normal_path(scope["path"])
        api = routes.api_of(path)
        if api is None and not routes.is_invocation(path):
            return await self._pass(path, routes.may_generate("POST", path), scope, receive, send)

        received, body = await _read(receive)
        untouched = scope, _replaying(received, receive)
        if body is None and received[-1]["type"] == "http.request":
            self._miss("too_large", f"a request is over {LARGEST_BODY // 2**20} MB, so its answer is checked alone")
            unread = {"messages": [{"role": "user", "content": [UNREADABLE], "incomplete": True}]}
            request = request_of("chat", unread, dict(scope["headers"]), self._secret)
            await self._follow(publisher, request, False, *untouched, send)
            return None
        if (fields := _object_in(body)) is None:  # vLLM will reject the body with its own error
            return await self._app(*untouched, send)
        if (api := api or routes.api_of_invocation(fields)) is None:
            return await self._pass(path, not routes.is_pooling_invocation(fields), *untouched, send)
        return await self._answer(
            publisher, request_of(api, fields, dict(scope["headers"]), self._secret), scope, receive, send
        )

    async def _pass(self, path: str, generates: bool, scope: Event, receive: Receive, send: Send) -> None:
        async def counting(event: Event) -> None:
            if event["type"] == "http.response.start" and event["status"] < 400:
                self._unread.add("POST", path, generates)
            await send(event)

        await self._app(scope, receive, counting)

    async def _answer(
        self, publisher: Publisher, request: ApiRequest, scope: Event, receive: Receive, send: Send
    ) -> None:
        async def follow(adds_logprobs: bool) -> bool:
            return await self._follow(
                publisher, request, adds_logprobs, *_with_body(scope, receive, request.body(adds_logprobs)), send
            )

        if not request.can_be_tapped:
            self._miss("unsupported", "echo requests, and background requests that are not streamed, are not checked")
            await self._app(*_with_body(scope, receive, request.body(False)), send)
        elif not await follow(request.may_add_logprobs):
            self._miss("no_logprobs", "the server refuses logprobs, so answers are checked without them")
            await follow(False)

    def flush(self, timeout: float = 30) -> bool:
        """Whether Kafka stored all that was waiting within `timeout` seconds."""
        if self._publisher is None:
            return True
        self._short_keys.flush()
        return self._publisher.flush(timeout)

    async def _close_at_shutdown(self, publisher: Publisher, send: Send, event: Event) -> None:
        if event["type"] == "lifespan.shutdown.complete":  # a server that ends by a signal runs no exit handlers
            self._short_keys.flush()
            publisher.close(_CLOSE_SECONDS)
        await send(event)

    async def _follow(
        self, publisher: Publisher, request: ApiRequest, adds_logprobs: bool, scope: Event, receive: Receive, send: Send
    ) -> bool:
        """False if the server refused the added logprobs, in which case the client has been sent nothing."""
        watch: ResponseWatcher | None = None

        def see(event: Json) -> None:
            nonlocal watch
            try:
                # Made only now: the middleware runs before the API key is checked.
                watch = watch or ResponseWatcher(
                    request, self._exchange(request), self._settings, self._reasoning_models, on_chunk
                )
                watch.see(event)
            except Exception as error:
                self._miss("unreadable", f"{type(error).__name__}: {error}")
            if adds_logprobs:
                with suppress(AttributeError, TypeError):  # an event of no known shape
                    request.hide_logprobs(event)

        on_chunk = partial(publisher.publish, "tokens")
        # A streamed refusal comes with status 200, so until the first success the headers wait for the first event.
        relay = Relay(send, see, may_retry=adds_logprobs, eager=request.api in self._gives_logprobs)
        try:
            await self._app(scope, receive, relay)
        except Exception as error:  # in a Responses stream, vLLM raises its refusal
            if not (
                adds_logprobs
                and relay.has_sent_nothing
                and "logprob" in "".join(format_exception(error, limit=0)).lower()
            ):
                raise
            return False
        finally:
            if watch and self._publish(publisher, request, watch, scope) and adds_logprobs:
                self._gives_logprobs.add(request.api)
        if relay.status == 200 and not (relay.was_refused or (watch and watch.has_read)):
            self._miss("unreadable", "a response ended with no answer in a known shape")
        return not relay.was_refused

    def _exchange(self, request: ApiRequest) -> Exchange:
        name = self._if_valid(request.conversation_id, partial(read_name, place="conversation_id"))
        context = self._if_valid(request.extras.get("context"), partial(read_context, place="context"))
        labels = self._if_valid(request.extras.get("labels"), read_labels)
        valid = replace(request, conversation_id=name, extras={"context": context, "labels": labels})
        return self._continuations.exchange(valid)

    def _if_valid(self, attachment: object, read: Callable[[object], object]) -> object:
        try:
            read(attachment)
        except ConversationError as error:
            self._miss("bad_attachment", f"{error}, so it is left out")
            return None
        return attachment

    def _publish(self, publisher: Publisher, request: ApiRequest, watch: ResponseWatcher, scope: Event) -> bool:
        is_guessable = not self._secret and any(len(key) < LONG_KEY_BYTES for key in api_keys(dict(scope["headers"])))
        try:
            transcripts = watch.transcripts()
            for transcript in transcripts:
                if request.caller and is_guessable:
                    self._short_keys.publish(request.caller, transcript)
                else:
                    publisher.publish("messages", transcript)
                self._continuations.add(request, transcript.messages[-1])
        except Exception as error:
            self._miss("unreadable", f"{type(error).__name__}: {error}")
            return False
        return bool(transcripts)

    def _miss(self, cause: str, why: str) -> None:
        _MISSED.labels(cause).inc()
        if cause not in self._logged_causes:
            self._logged_causes.add(cause)
            log.warning(
                "Doubtline's tap: %a (said once; doubtline_tap_missed_total counts the rest)", why[:CAUSE_CHARACTERS]
            )


def _enable_warnings() -> None:
    """One of vLLM's dependencies raises the root logger, and its handlers, to ERROR."""
    log.setLevel(log.level or min(logging.WARNING, log.getEffectiveLevel()))
    if not log.handlers and all(each.level > logging.WARNING for each in logging.root.handlers):
        log.addHandler(logging.StreamHandler())
        log.propagate = False


def _object_in(body: bytes | None) -> Json | None:
    try:
        fields = json.loads(body or b"")
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


async def _read(receive: Receive) -> tuple[list[Event], bytes | None]:
    """What was received, and the body unless it is cut off or past the limit."""
    received, size = [], 0
    while size <= LARGEST_BODY:
        received.append(event := await receive())
        size += len(event.get("body", b""))
        if not event.get("more_body"):
            break
    is_whole = size <= LARGEST_BODY and received[-1]["type"] == "http.request"
    return received, b"".join(each.get("body", b"") for each in received) if is_whole else None


def _with_body(scope: Event, receive: Receive, body: bytes) -> tuple[Event, Receive]:
    headers = [each for each in scope["headers"] if each[0] not in (b"content-length", b"accept-encoding")]
    scope = {**scope, "headers": [*headers, (b"content-length", b"%d" % len(body))]}
    return scope, _replaying([{"type": "http.request", "body": body}], receive)


def _replaying(received: list[Event], receive: Receive) -> Receive:
    waiting = received[::-1]

    async def replay() -> Event:
        return waiting.pop() if waiting else await receive()

    return replay
