"""The guard's side of HTTP: one client's connection, errors in each API's shape, and server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, MutableMapping
from typing import Any, NamedTuple

import msgspec

from doubtline.connectors.llm import sse
from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.routes import api_of, normal_path
from doubtline.streams import limits

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

MALFORMED = AttributeError, LookupError, TypeError, ValueError  # raised by code that reads JSON of an unexpected shape
_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_ANTHROPIC_ERROR_TYPES = {403: "permission_error", 404: "not_found_error", 413: "request_too_large", 500: "api_error"}


class HttpError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def as_json(self, is_anthropic: bool) -> Json:
        kind = _ERROR_TYPES.get(min(self.status, 500), "invalid_request_error")
        error = {"message": f"Doubtline's guard: {self}", "type": kind, "param": None, "code": self.code}
        if is_anthropic:
            return {"type": "error", "error": error | {"type": _ANTHROPIC_ERROR_TYPES.get(min(self.status, 500), kind)}}
        return {"error": error}


class HungUpError(Exception):
    pass


class Client:
    def __init__(self, scope: Event, receive: Receive, send: Send) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.path = normal_path(scope["path"])
        self.is_anthropic = b"anthropic-version" in self.headers or api_of(self.path) == "messages"
        self.is_started = self.is_stream = False
        self._has_sent_body = asyncio.Event()

    async def body(self) -> AsyncIterator[bytes]:
        while not self._has_sent_body.is_set():
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise HungUpError
            if not event.get("more_body"):
                self._has_sent_body.set()
            yield event.get("body", b"")

    async def until_gone(self) -> None:
        await self._has_sent_body.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        headers = list(headers)
        self.is_stream = sse.is_event_stream(dict(headers).get(b"content-type", b"").decode("latin-1"))
        self.is_started = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, body: bytes, more: bool = True) -> None:
        if body or not more:
            await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def reply(self, status: int, body: bytes, headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        headers = list(headers)
        if all(name != b"content-type" for name, _ in headers):
            headers.append((b"content-type", b"application/json"))
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, more=False)

    async def refuse(self, error: HttpError) -> None:
        """Sends the error. A started response that is not a stream is left unfinished, so the client sees it fail."""
        body = error.as_json(self.is_anthropic)
        if not self.is_started:
            await self.reply(error.status, encode(body), [(b"retry-after", b"1")] if error.status == 429 else [])
        elif self.is_stream:
            await self.write(b"\n\n" + sse.encode_event(body), more=False)


class Frame(NamedTuple):
    raw: bytes
    data: Json | None


class Frames:
    """The events of an upstream's stream, each with its JSON."""

    def __init__(self) -> None:
        self._splitter = sse.EventSplitter()

    def add(self, piece: bytes) -> list[Frame]:
        events = self._splitter.add(piece)
        if len(self._splitter.unfinished) > limits.RECORD_BYTES:
            raise HttpError(502, "upstream_unreadable", "an event of the upstream's is over 16 MB")
        return [Frame(raw, decode(b"\n".join(sse.data_lines(raw)))) for raw in events]

    def end(self) -> list[Frame]:
        return self.add(b"\n\n") if self._splitter.unfinished.strip() else []


def decode(text: bytes) -> Json | None:
    try:
        data = json.loads(text)  # unlike msgspec, it takes the -Infinity and lone surrogates that servers send
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def encode(data: Any) -> bytes:
    return msgspec.json.encode(data) if isinstance(data, msgspec.Struct) else json.dumps(data).encode()


def comment(note: Json) -> bytes:
    return b": doubtline %b\n\n" % encode(note)
