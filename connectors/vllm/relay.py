"""Passes one response on to the client, letting a watcher change each JSON body or event on the way."""

import re
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

import msgspec

from doubtline.connectors.llm import sse
from doubtline.connectors.llm.entries import Json

Event = MutableMapping[str, Any]
Send = Callable[[Event], Awaitable[None]]

_REFUSAL = re.compile(rb'\s*(?:event: ?error\s|(?:event:[^\n]*\n)?(?:data: ?)?\{\s*"error").*logprob', re.I | re.S)
_REFUSAL_BYTES = 4096  # only the start of a response is searched, since a refusal gives its cause early
# The Responses API sends these before it has looked at the sampling parameters.
_OPENING_EVENTS = b"response.created", b"response.in_progress"
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


class Relay:
    """With `may_retry`, a refusal of logprobs is kept from the client. With `eager`, a stream opens at once."""

    def __init__(self, send: Send, see: Callable[[Json], None], may_retry: bool, eager: bool) -> None:
        self._send, self._see, self._may_retry, self._eager = send, see, may_retry, eager
        self._start: Event | None = None
        self._splitter = sse.EventSplitter()
        self._held: list[bytes] = []  # whole events of a stream, or pieces of any other body
        self._is_stream = False
        self.status = 0
        self.was_refused = False

    @property
    def has_sent_nothing(self) -> bool:
        return self._start is not None or not self.status

    async def __call__(self, event: Event) -> None:
        if event["type"] == "http.response.start":
            self.status = event["status"]
            headers = {name.lower(): value for name, value in event.get("headers", ())}
            self._is_stream = sse.is_event_stream(headers.get(b"content-type", b"").decode("latin-1"))
            self._start = event
            if self._is_stream and (self._eager or not self._may_retry):
                await self._open(None)
        elif event["type"] != "http.response.body":
            await self._open(None)
            await self._send(event)
        elif not self.was_refused:
            await self._body(event.get("body", b""), event.get("more_body", False))

    async def _body(self, piece: bytes, more: bool) -> None:
        self._held += self._splitter.add(piece) if self._is_stream else [piece]
        if not more:
            self._held.append(bytes(self._splitter.unfinished))
        elif not (self._is_stream and self._held):
            return
        if self._start is not None:
            opening = self._past_openings()
            if more and not opening:
                return
            if self._may_retry and _REFUSAL.match(opening[:_REFUSAL_BYTES]):
                self.was_refused = True
                return
        body, self._held = b"".join(self._held), []
        if self.status == 200:
            body = sse.map_data_lines(body, self._json) if self._is_stream else self._json(body)
        if self._start is not None:
            await self._open(None if more else len(body))
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _open(self, length: int | None) -> None:
        start, self._start = self._start, None
        if start is not None:
            headers = [each for each in start.get("headers", ()) if each[0].lower() != b"content-length"]
            if length is not None and not self._is_stream:
                headers.append((b"content-length", b"%d" % length))
            await self._send({**start, "headers": headers})

    def _past_openings(self) -> bytes:
        return b"".join(each for each in self._held if not (self._is_stream and sse.name_of(each) in _OPENING_EVENTS))

    def _json(self, text: bytes) -> bytes:
        if self._is_stream and not text.startswith(b"{"):  # such as [DONE]
            return text
        try:
            event = _decode(text)
        except (ValueError, RecursionError):
            return text
        self._see(event)
        return _encode(event)
