"""Who is asking: the holder of an API token or a session, or anyone on this machine until a user is added."""

import hmac
import threading
from dataclasses import dataclass, field

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field

from doubtline.connectors.feed.accounts import LONGEST, SESSION_SECONDS, Accounts, Throttle
from doubtline.connectors.feed.middleware import host_of, is_loopback
from doubtline.connectors.feed.reviews import LOCAL

_COOKIE = "doubtline_session"
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_HASHES_AT_ONCE = 2  # each password hash takes 64 MB


class Credentials(BaseModel):
    name: str = Field(max_length=64)
    password: str = Field(max_length=LONGEST)


class Session(BaseModel):
    user: str
    csrf: str | None = Field(description="With a session's cookie, send it as X-CSRF-Token in each POST.")


@dataclass
class Logins:
    accounts: Accounts
    is_local: bool  # whether the feed listens only on loopback
    is_https: bool
    throttle: Throttle = field(default_factory=Throttle)
    hashing: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_HASHES_AT_ONCE))

    def session(self, request: Request) -> Session:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (user := self.accounts.holder(token.strip(), "token")):
            return Session(user=user, csrf=None)
        key = request.cookies.get(_COOKIE)
        if key and (user := self.accounts.holder(key, "session")):
            given = request.headers.get("x-csrf-token", "")
            if request.method != "GET" and not hmac.compare_digest(given.encode(), _csrf(key).encode()):
                raise HTTPException(403, "The CSRF token is missing or old. Load the page again.")
            return Session(user=user, csrf=_csrf(key))
        if self.accounts.needs_login():
            raise HTTPException(401, "Log in, or send an API token.", {"WWW-Authenticate": "Bearer"})
        is_direct = is_loopback(host_of(request.headers["host"])) and not any(map(request.headers.get, _PROXY_HEADERS))
        if not (self.is_local and is_direct):
            raise HTTPException(403, "With no users, only this machine is served. Run `doubtline users add NAME`.")
        return Session(user=LOCAL, csrf=None)

    def routes(self) -> APIRouter:
        router = APIRouter(prefix="/api")
        router.get("/session", summary="Who is logged in")(self.session)
        router.post("/login", summary="Start a session")(self.login)
        router.post("/logout", summary="End the session", status_code=204)(self.logout)
        return router

    def login(self, credentials: Credentials, request: Request, response: Response) -> Session:
        name, address = credentials.name.strip(), request.client.host if request.client else ""
        if seconds := self.throttle.wait(name, address):
            raise HTTPException(429, f"Too many tries. Wait {seconds} s.", {"Retry-After": str(seconds)})
        with self.hashing:
            if not self.accounts.verify(name, credentials.password):
                raise HTTPException(401, "The name or the password is wrong.")
        self.throttle.forgive(name, address)
        self.accounts.end_session(request.cookies.get(_COOKIE, ""))  # so that this browser's other tabs notice
        key = self.accounts.issue(name, "session")
        response.set_cookie(_COOKIE, key, SESSION_SECONDS, httponly=True, samesite="strict", secure=self.is_https)
        return Session(user=self.accounts.holder(key, "session") or name, csrf=_csrf(key))

    def logout(self, request: Request, response: Response) -> None:
        self.session(request)
        self.accounts.end_session(request.cookies.get(_COOKIE, ""))
        response.delete_cookie(_COOKIE)


def _csrf(key: str) -> str:
    return hmac.new(key.encode(), b"csrf", "sha256").hexdigest()
