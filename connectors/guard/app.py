"""The guard's ASGI application: authentication, load limits and routing."""

import asyncio
import hmac
import logging
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest

from doubtline.connectors.decoding import without_mark
from doubtline.connectors.guard.call import ProxyCall, as_headers, finish_detached, note_of, reading
from doubtline.connectors.guard.checker import Checker, Trial
from doubtline.connectors.guard.enforce import enforce
from doubtline.connectors.guard.library import SECRET, trial_of
from doubtline.connectors.guard.observe import observe
from doubtline.connectors.guard.passing import PassThrough
from doubtline.connectors.guard.upstream import Upstream
from doubtline.connectors.guard.wire import Client, Event, HttpError, HungUpError, Receive, Send, decode, encode
from doubtline.connectors.llm.chat import ConversationError, read_json
from doubtline.connectors.llm.metadata import caller_in
from doubtline.connectors.llm.request import request_of
from doubtline.connectors.llm.routes import Api, api_of, api_of_invocation, is_invocation, is_pooling_invocation
from doubtline.streams.stats import has_fault

log = logging.getLogger("doubtline")

_REFUSED = Counter("doubtline_guard_errors", "Requests that the guard itself answered with an error.", ["code"])
_LARGEST_BODIES_IN_MEMORY = 4
_LEAST_BODY_ALLOWANCE = 64 * 2**20  # bytes; a lower limit on one body does not lower the limit on all of them
_ATTACHMENTS = "conversation_id", "context", "labels"
_BODY_SECONDS = 60


class App:
    def __init__(self, checker: Checker, upstream: Upstream | None) -> None:
        self._checker, self._upstream, self._settings = checker, upstream, checker.settings
        key = self._settings.guard_key
        self._key = key.get_secret_value().strip().encode() if key else None
        self._body_limit = int(self._settings.guard_body_mb * 2**20)
        self._passing = PassThrough(checker, upstream) if upstream else None
        self._open: dict[Client, int] = {}  # the body bytes received from each open request
        self._buffered_bytes = 0

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        client = Client(scope, receive, send)
        serving, leaving = asyncio.create_task(self._serve(client)), asyncio.create_task(client.until_gone())
        try:
            await asyncio.wait([serving, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            serving.cancel()
            leaving.cancel()
            await asyncio.wait([serving])
            self._buffered_bytes -= self._open.pop(client, 0)
        return None

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await finish_detached()
        self._checker.close()
        if self._upstream:
            await self._upstream.close()
        await send({"type": "lifespan.shutdown.complete"})

    async def _serve(self, client: Client) -> None:
        try:
            return await self._route(client)
        except HungUpError:
            return None
        except HttpError as error:
            refusal = error
        except ConversationError as error:
            refusal = HttpError(400, "invalid_request", str(error))
        except Exception:
            log.exception("A request failed")
            refusal = HttpError(500, "internal_error", "it failed; its log says why")
        _REFUSED.labels(refusal.code).inc()
        return await client.refuse(refusal)

    async def _route(self, client: Client) -> None:
        method, path = client.scope["method"], client.path
        if path == "/healthz":
            health = self._checker.health.report(self._checker.is_stuck)
            return await client.reply(503 if health["status"] == "failing" else 200, encode(health))
        self._admit(client)
        if path == "/metrics":
            return await client.reply(200, generate_latest(), [(b"content-type", CONTENT_TYPE_LATEST.encode())])
        if {".", ".."} & {*path.split("/")} or not client.scope["raw_path"].startswith(b"/"):
            raise HttpError(400, "invalid_path", "a path starts with / and has no . or .. in it")
        if len(self._open) >= self._settings.guard_requests:
            raise _busy(f"{len(self._open)} requests are open")
        self._open[client] = 0
        if path == "/v1/check":
            if method != "POST":
                raise HttpError(405, "method_not_allowed", "/v1/check takes POST")
            return await self._check(client)
        if self._upstream is None or self._passing is None:
            raise HttpError(404, "not_found", "it has no upstream, so it serves only POST /v1/check")
        if method == "POST" and (api_of(path) or is_invocation(path)):
            return await self._answer(client, api_of(path), self._upstream, self._passing)
        if method == "POST" and path.endswith("/conversations"):
            return await self._passing.create_conversation(
                client, await self._body(client), caller_in(client.headers, SECRET)
            )
        return await self._passing.serve(client, path)

    def _admit(self, client: Client) -> None:
        """Checks the guard's own key, and removes it so that the upstream never sees it."""
        if self._key is None:
            return
        scheme, _, token = client.headers.get(b"authorization", b"").partition(b" ")
        given = {b"authorization": token.strip() if scheme.lower() == b"bearer" else b""}
        given |= {name: client.headers.get(name, b"") for name in (b"x-api-key", b"x-doubtline-key")}
        if not (ours := {name for name, value in given.items() if hmac.compare_digest(value, self._key)}):
            raise HttpError(401, "invalid_api_key", "it needs its key, as X-Doubtline-Key or as the client's API key")
        client.scope["headers"] = [each for each in client.scope["headers"] if each[0] not in ours]
        client.headers = dict(client.scope["headers"])

    async def _check(self, client: Client) -> None:
        body = await self._body(client)
        self._refuse_if_behind()

        def read() -> Trial:
            fields = _object_in(body)
            request = request_of("chat", fields, client.headers, SECRET)
            row, extras = {"traceparent": request.traceparent} | fields, {"context": fields.get("context")}
            return trial_of(row, extras | request.extras, request.caller, request.conversation_id)

        trial = await reading(body, read)
        [verdict] = self._checker.settle(await self._checker.arun(trial))
        action = "fallback" if self._settings.holds(verdict) else "unchecked" if has_fault(verdict) else "passed"
        await client.reply(200, encode(verdict), as_headers(note_of(verdict, action)))

    async def _answer(self, client: Client, api: Api | None, upstream: Upstream, passing: PassThrough) -> None:
        body, is_enforced = await self._body(client), self._settings.guard_mode == "enforce"
        fields = await reading(body, lambda: _object_in(body) if api or decode(body) else {})
        if (api := api or api_of_invocation(fields)) is None:
            return await passing.forward(client, client.path, body, not is_pooling_invocation(fields))
        request = request_of(api, fields, client.headers, SECRET)
        if api == "responses" and fields.get("background") and not fields.get("stream"):
            return await passing.forward_background(client, client.path, encode(fields))
        if is_enforced:
            self._refuse_if_behind()
        call = await reading(body, lambda: ProxyCall(client, request, body, self._checker, upstream))
        return await (enforce if is_enforced else observe)(call)

    def _refuse_if_behind(self) -> None:
        if self._checker.is_overloaded:
            raise _busy("the checks that are waiting would take most of the time budget")

    async def _body(self, client: Client) -> bytes:
        too_large = HttpError(413, "request_too_large", f"the body is over {self._settings.guard_body_mb:g} MB")
        if int(client.headers.get(b"content-length", 0)) > self._body_limit:
            raise too_large
        pieces = []
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in client.body():
                    pieces.append(piece)
                    self._open[client] += len(piece)
                    self._buffered_bytes += len(piece)
                    if self._open[client] > self._body_limit:
                        raise too_large
                    if self._buffered_bytes > _LARGEST_BODIES_IN_MEMORY * max(self._body_limit, _LEAST_BODY_ALLOWANCE):
                        raise _busy("too many large requests are open")
        except TimeoutError:
            raise HttpError(408, "request_timeout", f"the body took over {_BODY_SECONDS} s") from None
        return b"".join(pieces)


def _busy(cause: str) -> HttpError:
    return HttpError(429, "overloaded", f"it is overloaded: {cause}")


def _object_in(body: bytes) -> dict[str, Any]:
    try:
        fields = read_json(without_mark(body).decode())
    except UnicodeDecodeError as error:
        raise ConversationError(f"the body is not UTF-8 at byte {error.start + 1}") from None
    except ConversationError as error:
        raise HttpError(400, "invalid_json", f"the body cannot be read: {error}") from None
    if not isinstance(fields, dict):
        raise ConversationError("the body must be a JSON object")
    # A misspelt key would turn grounding off, and the answer would seem to have passed.
    attached = fields.get("doubtline")
    if attached is not None and not (isinstance(attached, dict) and attached.keys() <= set(_ATTACHMENTS)):
        raise ConversationError(f"doubtline must be an object, with no keys but {', '.join(_ATTACHMENTS)}")
    return fields
