"""Requests with no answer that the guard can check. They are forwarded, but `enforce` mode may refuse them."""

import re
from collections.abc import AsyncIterator
from fnmatch import fnmatchcase

from prometheus_client import Counter

from doubtline.connectors.guard.checker import Checker
from doubtline.connectors.guard.stored import is_stored
from doubtline.connectors.guard.upstream import Upstream, headers_of, relay, whole_body
from doubtline.connectors.guard.wire import MALFORMED, Client, HttpError, decode, encode
from doubtline.connectors.llm.routes import UnreadRoutes, may_generate
from doubtline.connectors.llm.sse import is_event_stream
from doubtline.connectors.phrases import CAUSE_CHARACTERS

_UNREAD = Counter("doubtline_guard_unread", "Requests that passed on a route that is not read.", ["route", "generates"])
_SETTING = "DOUBTLINE_GUARD_UNCHECKED_ROUTES"


class PassThrough:
    def __init__(self, checker: Checker, upstream: Upstream) -> None:
        self._conversations, self._upstream = checker.conversations, upstream
        self._is_enforced = checker.settings.guard_mode == "enforce"
        self._allowed = [
            each.strip().lower().rstrip("/") for each in checker.settings.guard_unchecked_routes.split(",")
        ]
        self._unread = UnreadRoutes("guard", _UNREAD)

    async def serve(self, client: Client, path: str) -> None:
        method = client.scope["method"]
        has_body = b"content-length" in client.headers or b"transfer-encoding" in client.headers
        body = client.body() if has_body else b"".join([each async for each in client.body()])
        if is_stored(method, path):
            return await self._fetch(client, path, body)
        return await self.forward(client, path, body, may_generate(method, path))

    async def forward(self, client: Client, path: str, body: bytes | AsyncIterator[bytes], generates: bool) -> None:
        method = client.scope["method"]
        if generates and (
            refusal := self._refusal(path, f"{method} {path[:CAUSE_CHARACTERS]} may generate text that it cannot read")
        ):
            raise refusal
        await self._relay(client, path, body, generates)

    async def forward_background(self, client: Client, path: str, body: bytes) -> None:
        """Forwards a background request, if the route from which its answer will be fetched is allowed."""
        if refusal := self._refusal(f"{path}/*", "it cannot check a background response that is not streamed"):
            raise refusal
        await self._relay(client, f"{path} in the background", body, True)

    async def create_conversation(self, client: Client, body: bytes, caller: str | None) -> None:
        """At OpenAI this route only stores items. Other servers generate an answer on it, from other fields."""
        fields = decode(body) or {}
        if not fields.keys() <= {"items", "metadata"}:
            return await self.forward(client, client.path, body, True)
        async with self._upstream.ask(client, body, is_api=False) as response:
            raw = await whole_body(response)
        name = (decode(raw) or {}).get("id")
        if response.status_code == 200 and isinstance(name, str) and not fields.get("items"):
            self._conversations.continuations.begin(caller, name)
        self._unread.add("POST", client.path, False)
        return await client.reply(response.status_code, raw, headers_of(response))

    async def _relay(self, client: Client, path: str, body: bytes | AsyncIterator[bytes], generates: bool) -> None:
        async with self._upstream.ask(client, body, is_api=False) as response:
            if response.status_code < 400:
                self._unread.add(client.scope["method"], path, generates)
            await relay(response, client)

    async def _fetch(self, client: Client, path: str, body: bytes | AsyncIterator[bytes]) -> None:
        if not self._is_enforced:
            return await self._relay(client, path, body, False)
        stored = self._conversations.stored
        pattern = re.sub(r"/(responses|conversations|completions)/.*", r"/\1/*", path)
        refusal = self._refusal(path, "it has no record of checking this stored answer", pattern)
        if client.scope["method"] == "POST" and re.search("/conversations/|/compact$", path):
            refusal = None  # these routes return what the client wrote
        async with self._upstream.ask(client, body, is_api=False, will_read=True) as response:
            if response.status_code != 200:
                return await relay(response, client)
            if is_event_stream(response.headers.get("content-type", "")):
                name = client.scope["path"].rstrip("/").rpartition("/")[2]
                if stored.was_held(name):
                    raise HttpError(409, "answer_held", "this answer was held back; fetch it without `stream`")
                if refusal and not stored.has_passed(name):
                    raise refusal
                return await relay(response, client)
            raw = await whole_body(response)
        if (read := decode(raw)) is None and refusal:
            raise refusal
        try:
            given = read and stored.filtered(read, refusal)
        except MALFORMED:
            raise HttpError(502, "upstream_unreadable", "the stored answer is in no known shape") from None
        self._unread.add(client.scope["method"], path, False)
        return await client.reply(200, raw if given == read else encode(given), headers_of(response))

    def _refusal(self, path: str, cause: str, pattern: str = "") -> HttpError | None:
        if not self._is_enforced or any(fnmatchcase(path, each) for each in self._allowed):
            return None
        hint = f"To let it through unchecked, add {(pattern or path)[:CAUSE_CHARACTERS]} to {_SETTING}"
        return HttpError(403, "unchecked_route", f"{cause}. {hint}")
