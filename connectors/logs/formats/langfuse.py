"""Langfuse's traces and observations, from its pages, its API or its exports to storage."""

import re
from collections.abc import Iterator
from dataclasses import replace

from doubtline.connectors.logs.formats import chains, payloads
from doubtline.connectors.logs.formats.values import decoded, fields, first, passages
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord

NEEDS = '"observations", or "traceId", "type" and "startTime"'
_TRACE_KEYS = "htmlPath", "bookmarked", "projectId", "project_id"


def _is_observation(row: Json) -> bool:
    return ("traceId" in row or "trace_id" in row) and "type" in row and ("startTime" in row or "start_time" in row)


def _is_score(row: Json) -> bool:
    return ("traceId" in row or "trace_id" in row) and ("dataType" in row or "data_type" in row)


def recognises(row: Json) -> bool:
    is_trace = {"id", "timestamp", "input", "output", "tags"} <= row.keys() and not row.keys().isdisjoint(_TRACE_KEYS)
    has_observations = isinstance(row.get("observations"), list) and ("trace" in row or "id" in row or len(row) == 1)
    return not row.get("messages") and (is_trace or has_observations or _is_observation(row) or _is_score(row))


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    if _is_observation(row):
        yield from _observation(row)
    elif not _is_score(row):
        trace = fields(row.get("trace")) or row
        inner = decoded(row.get("observations") or trace.get("observations"))
        for number, each in enumerate(inner if isinstance(inner, list) else (), 1):
            if isinstance(each, dict):  # a list of traces gives only their ids
                value = {"traceId": trace.get("id") or record.default_id, "type": None, "startTime": None} | each
                yield replace(record, place=f"{record.place} (observation {number:,})", value=value)
        unit, session = trace.get("id") or record.default_id, first(trace, "sessionId", "session_id")
        yield ConversationPiece("session", unit, session)
        summary = ConversationPiece("summary", unit, time=trace.get("timestamp"), trace_id=trace.get("id"))
        yield from chains.calls(summary, trace.get("input"), trace.get("output"))


def _observation(row: Json) -> Iterator[Found]:
    kind = str(row["type"]).upper()
    piece = ConversationPiece(
        "call" if kind == "GENERATION" else "summary",
        first(row, "traceId", "trace_id"),
        first(row, "sessionId", "session_id"),
        time=first(row, "startTime", "start_time"),
        end=first(row, "endTime", "end_time"),
        model=first(row, "model", "providedModelName", "provided_model_name"),
        trace_id=first(row, "traceId", "trace_id"),
        span_id=row.get("id"),
    )
    output = row.get("output")
    if kind == "GENERATION" and "embed" in str(piece.model):
        return
    if kind == "RETRIEVER" or (kind == "SPAN" and re.search("(?i)retriev", str(row.get("name"))) and _is_list(output)):
        if (context := passages(output)) is not None:
            yield replace(piece, kind="retrieval", context=context)
    elif kind == "GENERATION":
        yield from payloads.calls(piece, row.get("input"), output)
    elif kind != "TOOL" and not first(row, "parentObservationId", "parent_observation_id"):
        yield from chains.calls(piece, row.get("input"), output)


def _is_list(output: object) -> bool:
    """A span named for retrieval may be a whole chain, whose output is the answer."""
    return isinstance(decoded(output), list) or "documents" in fields(output)
