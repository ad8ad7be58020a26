"""The client for the upstream, which is the only server that receives callers' requests and API keys."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx

from doubtline.connectors.guard.wire import Client, Headers, HttpError
from doubtline.connectors.llm.routes import api_of
from doubtline.schemas.errors import DoubtlineError

_HOP_BY_HOP_HEADERS = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-authenticate", b"te", b"trailer"}
_HOP_BY_HOP_HEADERS |= {b"transfer-encoding", b"upgrade", b"expect", b"host"}
_ENCODING_HEADERS = {b"content-length", b"content-encoding", b"accept-encoding", b"etag"}
LARGEST_ANSWER = 128 * 2**20  # logprobs make an answer a hundred times its text
_TIMEOUT = {"connect": 10.0, "read": 600.0, "write": 600.0, "pool": 10.0}


class Upstream:
    def __init__(self, url: str) -> None:
        try:
            parts, self._url = urlsplit(url), httpx.URL(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (ValueError, httpx.InvalidURL):
            is_valid = False
        if not is_valid or parts.username is not None or parts.query or parts.fragment:
            raise DoubtlineError(
                "the upstream must be a base URL such as http://127.0.0.1:8000/v1, with no login or query"
            )
        self._base = self._url.raw_path.rstrip(b"/")
        # A proxy from the environment could read the keys in plain HTTP.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2)
        self._client = httpx.AsyncClient(limits=limits, trust_env=parts.scheme == "https")

    @asynccontextmanager
    async def ask(
        self, client: Client, body: bytes | AsyncIterator[bytes], is_api: bool, will_read: bool = False
    ) -> AsyncIterator[httpx.Response]:
        """Sends a request upstream. Leaving the context closes the connection, which cancels the generation."""
        headers = _without(client.scope["headers"], _ENCODING_HEADERS if isinstance(body, bytes) else set())
        if will_read:  # or the upstream might compress it in a way that we cannot undo
            headers = _without(headers, {b"accept-encoding"})
        url = self._url.copy_with(raw_path=self._target(client, is_api))
        # Not built by the client, which would add one caller's cookies to another's request.
        request = httpx.Request(
            client.scope["method"], url, headers=headers, content=body, extensions={"timeout": _TIMEOUT}
        )
        try:
            response = await self._client.send(request, stream=True)
            self._client.cookies.clear()
            try:
                yield response
            finally:
                await response.aclose()
        except httpx.HTTPError as error:
            raise failure_of(error) from error

    async def close(self) -> None:
        await self._client.aclose()

    def _target(self, client: Client, is_api: bool) -> bytes:
        """The guard's /v1 stands for the base URL. Other paths are relative to the base URL without its /v1."""
        path, query = client.scope["raw_path"], client.scope["query_string"]
        if client.is_anthropic and path.startswith(b"/v1/"):  # that client's base URL does not include the /v1
            path = self._base.removesuffix(b"/v1") + path
        elif path.startswith(b"/v1/"):
            path = self._base + path[3:]
        else:
            path = (self._base if is_api and api_of(client.path) else self._base.removesuffix(b"/v1")) + path
        return bytes(path + b"?" + query if query else path)


async def relay(response: httpx.Response, client: Client) -> None:
    await client.start(response.status_code, _without(response.headers.raw, set()))
    async for piece in response.aiter_raw():
        await client.write(piece)
    await client.write(b"", more=False)


async def whole_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > LARGEST_ANSWER:
            raise too_large()
    return bytes(body)


def too_large() -> HttpError:
    return HttpError(502, "upstream_unreadable", f"the upstream's answer is over {LARGEST_ANSWER // 2**20} MB")


def failure_of(error: httpx.HTTPError) -> HttpError:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return HttpError(502, "upstream_unreachable", "the upstream cannot be reached")
    if isinstance(error, httpx.TimeoutException):
        return HttpError(504, "upstream_timeout", "the upstream has stopped answering")
    return HttpError(502, "upstream_broken", "the upstream broke off")


def headers_of(response: httpx.Response) -> Headers:
    """The upstream's headers to pass on with a body that has been decompressed."""
    return _without(response.headers.raw, _ENCODING_HEADERS)


def _without(headers: Iterable[tuple[bytes, bytes]], others: set[bytes]) -> Headers:
    pairs = [(name.lower(), value) for name, value in headers]
    named = {each.strip() for name, value in pairs if name == b"connection" for each in value.lower().split(b",")}
    dropped = _HOP_BY_HOP_HEADERS | others | named
    return [(name, value) for name, value in pairs if name not in dropped and not name.startswith(b"x-doubtline-")]
