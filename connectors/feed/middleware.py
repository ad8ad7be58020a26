"""Checks each request's host, origin and size, and adds security headers to each response."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BODY_BYTES = 2**16
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_of(authority: str) -> str:
    try:
        return "" if set("@/\\?#") & set(authority) else urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


class AccessMiddleware:
    def __init__(self, app: ASGIApp, hosts: Collection[str], public_url: str) -> None:
        """`hosts` are the host names allowed besides loopback. Refusing all others prevents DNS rebinding."""
        self._app, self._hosts, self._public = app, hosts, urlsplit(public_url).netloc.lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-store" if scope["path"].startswith("/api/") else "no-cache"
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": caching})
            await send(message)

        refusal = self._refusal(scope["method"], scope["path"], Headers(scope=scope))
        app = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        return await app(scope, receive, send_guarded)

    def _refusal(self, method: str, path: str, headers: Headers) -> tuple[int, str] | None:
        authority = headers.get("host", "").lower()
        host = host_of(authority)
        if not (is_loopback(host) or host in self._hosts or path == "/healthz"):  # probes use a pod's own address
            return 400, "This feed does not answer to that host name. Set DOUBTLINE_FEED_URL to the address in use."
        if method in ("GET", "HEAD"):
            return None
        origin = headers.get("origin")
        is_foreign = origin is not None and origin.lower().partition("://")[2] not in (authority, self._public)
        if is_foreign or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return 403, "Requests from another site are refused."
        # Against CSRF: a form cannot send JSON, and another site's script needs a preflight, which is never granted.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return 415, "Send Content-Type: application/json."
        if "transfer-encoding" in headers:
            return 411, "Send a Content-Length."
        if int(headers.get("content-length", "0")) > _BODY_BYTES:
            return 413, f"The body is over the limit of {_BODY_BYTES // 2**10} KB."
        return None
