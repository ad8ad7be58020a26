"""Sends verdicts over OTLP/HTTP as OpenTelemetry's `gen_ai.evaluation.result` events, which are log records."""

import logging
import os
import re
import time
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote

from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, LogRecord, ResourceLogs, ScopeLogs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from doubtline.connectors.delivery import RefusedError, checked_url, open_http, request, with_path
from doubtline.connectors.export.records import ExportRecord, explanation
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict

log = logging.getLogger("doubtline")

_PROTOBUF = "application/x-protobuf"
_LATEST_NANOSECOND = 2**63 - 1
_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8


class Otlp:
    kind = name = "otlp"
    erases = needs_trace = False

    def __init__(self, url: str) -> None:
        self._url = with_path(checked_url("--otlp", url), "/v1/logs")
        headers = _pairs("OTEL_EXPORTER_OTLP_LOGS_HEADERS") or _pairs("OTEL_EXPORTER_OTLP_HEADERS")
        self._client = open_http(headers={name: value.encode() for name, value in headers.items()})
        resource = {"service.name": "doubtline"} | _pairs("OTEL_RESOURCE_ATTRIBUTES")
        resource["service.name"] = os.environ.get("OTEL_SERVICE_NAME") or resource["service.name"]
        self._resource = Resource(attributes=_attributes(resource))
        self._scope = InstrumentationScope(name="doubtline", version=version("doubtline"))

    def send(self, records: Sequence[ExportRecord]) -> None:
        events = ScopeLogs(
            scope=self._scope, log_records=[_event(each, each.verdict) for each in records if each.verdict]
        )
        message = ExportLogsServiceRequest(resource_logs=[ResourceLogs(resource=self._resource, scope_logs=[events])])
        headers = {"Content-Type": _PROTOBUF}
        reply = request(self._client, "POST", self._url, content=message.SerializeToString(), headers=headers)
        if reply.content_type.startswith("text/html") and reply.body:
            raise RefusedError("it answered with a web page, so it is no OTLP endpoint")
        try:
            partial = ExportLogsServiceResponse.FromString(reply.body).partial_success
        except DecodeError:  # some receivers answer in JSON
            return
        if partial.rejected_log_records:  # the protocol forbids sending these again
            log.warning("The OTLP endpoint dropped %d events: %a", partial.rejected_log_records, partial.error_message)


def _event(record: ExportRecord, verdict: Verdict) -> LogRecord:
    attributes = {
        "gen_ai.evaluation.name": "hallucination",
        "gen_ai.evaluation.score.value": verdict.risk,
        "gen_ai.evaluation.score.label": verdict.decision,
        "gen_ai.evaluation.explanation": explanation(verdict),
        "gen_ai.response.id": verdict.response_id,
        "gen_ai.response.model": verdict.model,
        "gen_ai.conversation.id": verdict.conversation_id,
        "log.record.uid": verdict.id,
        "doubtline.answer_id": record.answer_id,
        "doubtline.revision": verdict.revision,
        "doubtline.stage": verdict.stage,
        "doubtline.origin": verdict.origin,
        "doubtline.policy": verdict.policy,
        "doubtline.coverage": verdict.scores.coverage,
        "doubtline.finding_types": list(dict.fromkeys(each.type for each in verdict.findings)),
        **{f"doubtline.label.{name}": value for name, value in verdict.labels.items()},
    }
    trace_id = _binary_id(verdict.trace_id, _TRACE_ID_BYTES)
    return LogRecord(
        event_name="gen_ai.evaluation.result",
        time_unix_nano=min(max(0, int(record.time * 1e9)), _LATEST_NANOSECOND),
        observed_time_unix_nano=time.time_ns(),
        severity_number=SEVERITY_NUMBER_INFO,
        trace_id=trace_id,
        span_id=trace_id and _binary_id(verdict.span_id, _SPAN_ID_BYTES),
        attributes=_attributes(attributes),
    )


def _binary_id(text: str | None, size: int) -> bytes:
    """Logs write ids in hex, some with `0x` and some as a UUID. Returns b"" for an id in any other form."""
    digits = (text or "").removeprefix("0x").replace("-", "")
    return bytes.fromhex(digits) if re.fullmatch(f"[0-9a-fA-F]{{{2 * size}}}", digits) else b""


def _attributes(values: dict[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in values.items() if value not in (None, "", [])]


def _value(value: Any) -> AnyValue:
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(_value, value)))
    return AnyValue(**{{str: "string_value", int: "int_value", float: "double_value"}[type(value)]: value})


def _pairs(variable: str) -> dict[str, str]:
    """Reads one of OpenTelemetry's variables of the form `key=value,key=value`, with percent-encoding."""
    pairs = {}
    for entry in filter(str.strip, os.environ.get(variable, "").split(",")):
        name, equals, value = (unquote(each).strip() for each in entry.partition("="))
        if not (equals and re.fullmatch(r"[!-~]+", name) and value.isprintable()):
            raise DoubtlineError(f"{variable}: expected key=value, or several with commas between")
        pairs[name] = value
    return pairs
