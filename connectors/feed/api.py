"""The feed's HTTP API and page. /api/openapi.json describes the API."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field

from doubtline.connectors.database import Database
from doubtline.connectors.feed import detail, export, items, overview, queue, reviews, stream
from doubtline.connectors.feed.accounts import Accounts
from doubtline.connectors.feed.logins import Logins, Session
from doubtline.connectors.feed.middleware import AccessMiddleware, host_of, is_loopback
from doubtline.connectors.kafka.lag import Lag
from doubtline.schemas.errors import DoubtlineError

_ERRORS_SHOWN = 3  # of a bad request, which can have any number
_RESPONSE_TYPES = queue.Page, queue.Change, detail.Detail, overview.Choices, overview.Overview, reviews.Overrulings
_REFERENCE = "#/components/schemas/{name}"
_SEARCH_SECONDS, _OVERVIEW_SECONDS = 10, 60  # time limits of the queries
_LATE_SECONDS = 60  # of consumer lag, above which moderators are warned


@dataclass(frozen=True)
class FeedContext:
    """What the API needs of the process around it."""

    database: Database
    host: str
    url: str
    lag: Callable[[], dict[str, Lag] | None]
    health: Callable[[], tuple[bool, dict[str, Any]]]
    stop: threading.Event

    def trouble(self) -> str | None:
        """A warning for moderators if answers are missing or late, since an empty queue would then mislead them."""
        if not self.health()[0]:
            return "Kafka is not answering, so no new answers are coming in. Your reviews are kept, and will be sent."
        seconds, group = max(((each.seconds, name) for name, each in (self.lag() or {}).items()), default=(0, ""))
        return (
            f"Answers are coming in late: the {group} consumer is {seconds / 60:.0f} min behind."
            if seconds > _LATE_SECONDS
            else None
        )


class Following(queue.Filters):
    after: int | None = Field(
        default=None, ge=0, lt=2**62, description="A page's `change`. `Last-Event-ID` comes first."
    )


class Span(queue.Filters):
    hours: float = Field(default=24, ge=0.1, le=24 * 366)


def _json(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")


def _response_schema(kind: type, media: str = "application/json") -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media: {"schema": {"$ref": _REFERENCE.format(name=kind.__name__)}}}}}


def _routes(service: FeedContext, logins: Logins) -> APIRouter:
    router, database = APIRouter(prefix="/api", dependencies=[Depends(logins.session)]), service.database

    @router.get("/verdicts", responses=_response_schema(queue.Page))
    def list_verdicts(search: Annotated[queue.Search, Query()]) -> Response:
        """Each answer's current verdict."""
        with database.read(_SEARCH_SECONDS) as db:
            return _json(queue.page(db, search))

    @router.get("/verdicts/{verdict_id}", responses=_response_schema(detail.Detail))
    def read_verdict(verdict_id: str) -> Response:
        """One answer with its conversation and evidence, by the id of any of its verdicts."""
        with database.read() as db:
            return _json(detail.detail(db, verdict_id))

    @router.post(
        "/verdicts/{verdict_id}/review", responses=_response_schema(items.Item) | {409: {"description": "A clash"}}
    )
    def review(
        verdict_id: str, body: reviews.Decision, session: Annotated[Session, Depends(logins.session)]
    ) -> Response:
        """Confirm, dismiss, note or undo. A clash gives 409, with the `item` as it now stands."""
        with database.write() as db:
            return _json(reviews.act(db, verdict_id, session.user, body))

    @router.get("/overrulings", responses=_response_schema(reviews.Overrulings))
    def list_overrulings(session: Annotated[Session, Depends(logins.session)]) -> Response:
        """Your decisions that someone else changed in the last seven days."""
        with database.read() as db:
            return _json(reviews.overrulings(db, session.user, time.time()))

    @router.get(
        "/events", response_class=StreamingResponse, responses=_response_schema(queue.Change, "text/event-stream")
    )
    def follow(
        request: Request,
        following: Annotated[Following, Query()],
        last_event_id: Annotated[int | None, Header(ge=0, lt=2**62)] = None,
    ) -> Response:
        """The events `item`, `forget`, `status` and `reset`."""

        def may_go_on() -> bool:
            try:
                return not service.stop.is_set() and bool(logins.session(request))
            except HTTPException:
                return False

        after = following.after if last_event_id is None else last_event_id
        body = stream.events(database, following, after, may_go_on, service.trouble)
        return StreamingResponse(body, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})

    @router.get("/choices", responses=_response_schema(overview.Choices))
    def list_choices() -> Response:
        """Models, types and labels seen lately."""
        with database.read() as db:
            return _json(overview.choices(db, time.time()))

    @router.get("/overview", responses=_response_schema(overview.Overview))
    def read_overview(span: Annotated[Span, Query()]) -> Response:
        """Rates, estimates, lag and latency."""
        with database.read(_OVERVIEW_SECONDS) as db:
            figures = overview.overview(db, span, span.hours * 3600, time.time())
        return _json(msgspec.structs.replace(figures, lag=service.lag()))

    @router.get("/labels", response_class=StreamingResponse)
    def export_labels(filters: Annotated[queue.Filters, Query()]) -> Response:
        """Each confirmed or dismissed answer, as the JSON Lines that `doubtline eval` reads."""
        headers = {"Content-Disposition": 'attachment; filename="labels.jsonl"'}
        return StreamingResponse(export.labels(database, filters), media_type="application/x-ndjson", headers=headers)

    return router


def _error_response(_: Request, error: Exception) -> Response:
    match error:
        case reviews.ReviewConflictError():
            return _json({"detail": str(error), "item": error.item}, 409)
        case RequestValidationError():  # FastAPI's default response would echo the input, passwords too
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:_ERRORS_SHOWN])
            return _json({"detail": "; ".join(causes).encode(errors="replace").decode()}, 422)
    return _json({"detail": str(error)}, 404 if isinstance(error, items.NotFoundError) else 503)


def make_app(service: FeedContext) -> FastAPI:
    # FastAPI's own documentation pages load from a CDN.
    app = FastAPI(
        title="Doubtline feed",
        version=version("doubtline"),
        docs_url=None,
        redoc_url=None,
        openapi_url="/api/openapi.json",
    )
    logins = Logins(Accounts(service.database), is_loopback(service.host), service.url.startswith("https:"))
    app.include_router(logins.routes())
    app.include_router(_routes(service, logins))

    @app.get("/healthz")
    async def health() -> Response:
        """200 while it is connected to Kafka."""
        is_well, state = service.health()
        return _json(state, 200 if is_well else 503)

    for kind in (reviews.ReviewConflictError, items.NotFoundError, DoubtlineError, RequestValidationError):
        app.add_exception_handler(kind, _error_response)
    described = app.openapi()
    described["components"]["schemas"] |= msgspec.json.schema_components(_RESPONSE_TYPES, ref_template=_REFERENCE)[1]
    app.openapi = lambda: described  # type: ignore[method-assign]
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True, follow_symlink=True))
    app.add_middleware(
        AccessMiddleware, hosts={service.host, host_of(service.url.split("/")[2])}, public_url=service.url
    )
    return app
