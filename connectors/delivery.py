"""One HTTP request to a sink of the alerts or the export, and what its failure means for the next try."""

from importlib.metadata import version
from typing import Any, NamedTuple

import httpx

from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.connectors.retries import retry_after
from doubtline.schemas.errors import DoubtlineError

_TIMEOUT_SECONDS = 15.0
_REPLY_BYTES = 2**16  # no sink's reply is longer
_MAX_BACKOFF_SECONDS = 60
_MAX_CLIENT_ERROR_BACKOFF_SECONDS = 300


class RefusedError(Exception):
    def __init__(self, cause: str, status: int = 500, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.status = status
        self.at_least = wait  # seconds until the next try
        is_client_error = status < 500 and status not in (408, 429)
        self.at_most = _MAX_CLIENT_ERROR_BACKOFF_SECONDS if is_client_error else _MAX_BACKOFF_SECONDS
        self.blames_body = status in (400, 413, 422)


class HttpReply(NamedTuple):
    status: int
    content_type: str
    body: bytes


def open_http(**options: Any) -> httpx.Client:
    client = httpx.Client(timeout=_TIMEOUT_SECONDS, **options)
    client.headers["User-Agent"] = f"doubtline/{version('doubtline')}"
    return client


def request(client: httpx.Client, method: str, url: str, **options: Any) -> HttpReply:
    """Makes one HTTP request. No error names the URL, which can be a secret. A redirect is a failure."""
    try:
        with client.stream(method, url, **options) as response:
            body = next(response.iter_bytes(_REPLY_BYTES), b"")
    except httpx.HTTPError as error:
        raise RefusedError(f"{type(error).__name__}: {error}") from error
    if not response.is_success:
        detail = body[:CAUSE_CHARACTERS].decode(errors="replace").strip()
        wait = retry_after(response.headers.get("retry-after"))
        raise RefusedError(f"HTTP {response.status_code} {detail}".strip(), response.status_code, wait)
    return HttpReply(response.status_code, response.headers.get("content-type", ""), body)


def checked_url(name: str, url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return parsed
    except (httpx.InvalidURL, ValueError):
        pass
    raise DoubtlineError(f"the address of {name} is not an http:// or https:// URL")


def with_path(url: httpx.URL, path: str) -> str:
    """Adds the path, unless the user gave the whole address."""
    return str(url.copy_with(path=url.path.rstrip("/").removesuffix(path) + path))
