"""Sends verdicts to Langfuse as scores. A score with the same id and timestamp replaces the earlier score."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from doubtline.connectors.delivery import RefusedError, checked_url, open_http, request, with_path
from doubtline.connectors.export.records import ExportRecord, explanation
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict

_SCORES = "risk", "decision", "coverage"
_KEYS = "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"
_PARTLY_REJECTED = 207
_LATEST_SECOND = 2**32 - 1  # a date that every database holds


class Langfuse:
    kind = name = "langfuse"
    erases = needs_trace = True

    def __init__(self, url: str) -> None:
        self._url = with_path(checked_url("--langfuse", url), "/api/public/scores")
        keys = tuple(os.environ.get(each, "").strip() for each in _KEYS)
        if not all(keys):
            raise DoubtlineError(f"--langfuse needs the variables {' and '.join(_KEYS)}")
        self._client = open_http(auth=keys)
        self._environment = os.environ.get("LANGFUSE_TRACING_ENVIRONMENT") or None
        self._takes_lists: bool | None = None  # older servers take one score in a request

    def send(self, records: Sequence[ExportRecord]) -> None:
        scores: list[dict[str, Any]] = []
        for record in {each.answer_id: each for each in records}.values():  # Langfuse keeps no order within a batch
            if record.verdict:
                scores += self._scores(record, record.verdict)
            else:
                self._delete(record.answer_id)
        if scores and self._takes_lists is not False:
            try:
                self._post(scores)
                self._takes_lists = True
                return
            except RefusedError as refusal:
                if self._takes_lists or refusal.status != 400:
                    raise
        for score in scores:
            self._post(score)
        if scores:  # the server accepted each score alone, so it does not accept lists
            self._takes_lists = False

    def _post(self, body: object) -> None:
        reply = request(self._client, "POST", self._url, json=body)
        if "json" not in reply.content_type and reply.body:
            raise RefusedError("it did not answer in JSON, so it is not Langfuse's API")
        if reply.status == _PARTLY_REJECTED:
            raise RefusedError(f"HTTP 207 {reply.body[:CAUSE_CHARACTERS].decode(errors='replace')}", status=422)

    def _delete(self, answer_id: str) -> None:
        for name in _SCORES:
            try:
                request(self._client, "DELETE", f"{self._url}/{answer_id}-{name}")
            except RefusedError as refusal:
                if refusal.status != 404:
                    raise

    def _scores(self, record: ExportRecord, verdict: Verdict) -> Iterator[dict[str, Any]]:
        for name, value in zip(_SCORES, (verdict.risk, verdict.decision, verdict.scores.coverage), strict=True):
            score = {
                "id": f"{record.answer_id}-{name}",
                "name": f"doubtline.{name}",
                "value": value,
                "dataType": "CATEGORICAL" if name == "decision" else "NUMERIC",
                "traceId": verdict.trace_id,
                "observationId": verdict.span_id,
                "timestamp": datetime.fromtimestamp(min(max(0, record.time), _LATEST_SECOND), UTC).isoformat(),
                "environment": self._environment,
                "comment": explanation(verdict) if name == "decision" else None,
                "metadata": {"verdict_id": verdict.id, "stage": verdict.stage, "revision": verdict.revision},
            }
            if value is not None:
                yield {key: each for key, each in score.items() if each is not None}
