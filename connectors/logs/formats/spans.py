"""OpenTelemetry spans, in OTLP's JSON, as a console exporter prints them, or as rows of a data frame."""

import base64
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doubtline.connectors.logs.cuts import CUT, is_cut, unfinished_json
from doubtline.connectors.logs.formats.values import decoded, fields, first, objects
from doubtline.connectors.logs.records import ConversationPiece, Json, LogRecord
from doubtline.connectors.phrases import VALUE_CHARACTERS

_LEVELS = "resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans"
_BASE64_ID = re.compile(r"[\w+/]{22}==|[\w+/]{11}=", re.ASCII)  # 16 or 8 bytes, as protobuf's own JSON has them


def trace_of(span: Json) -> Any:
    return first(span, "traceId", "trace_id", "context.trace_id") or fields(span.get("context")).get("trace_id")


def holds_spans(row: Json) -> bool:
    is_span = "attributes" in row and trace_of(row) is not None and "content" not in row
    return not row.get("messages") and (is_span or any(isinstance(row.get(key), list) for key in _LEVELS))


def inner_records(record: LogRecord) -> Iterator[LogRecord]:
    """The next level of an OTLP document, as separate records, so that only a bad span is rejected."""
    for key in (*_LEVELS, "spans"):
        for each in objects(record.value.get(key), key):
            span_id = first(each, "spanId", "span_id")
            place = f"{record.place} (span {span_id!s:.{VALUE_CHARACTERS}})" if span_id else record.place
            yield replace(record, place=place, value=each)


def piece_of(span: Json) -> ConversationPiece:
    """A call, with what every span has: its ids and its times."""
    span_id = first(span, "spanId", "span_id", "context.span_id") or fields(span.get("context")).get("span_id")
    return ConversationPiece(
        "call",
        trace_of(span),
        time=first(span, "startTimeUnixNano", "start_time_unix_nano", "start_time"),
        end=first(span, "endTimeUnixNano", "end_time_unix_nano", "end_time"),
        trace_id=_in_hex(trace_of(span)),
        span_id=_in_hex(span_id),
        incomplete=bool(int(first(span, "droppedAttributesCount", "dropped_attributes_count") or 0)),
    )


def _in_hex(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return base64.urlsafe_b64decode(given).hex() if _BASE64_ID.fullmatch(given) else given.removeprefix("0x")


def attributes(given: Any) -> Json:
    pairs = decoded(given)
    return pairs if isinstance(pairs, dict) else {each["key"]: _value(each.get("value")) for each in pairs or ()}


def _value(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if "arrayValue" in given:
        return [_value(each) for each in given["arrayValue"].get("values") or ()]
    if "kvlistValue" in given:
        return attributes(given["kvlistValue"].get("values"))
    return int(given["intValue"]) if "intValue" in given else first(given, "stringValue", "doubleValue", "boolValue")


def with_limit_marked(found: Json) -> Json:
    """The SDKs cut every attribute at one length, and leave no mark. JSON that stops early shows that length."""
    texts = [each for each in found.values() if isinstance(each, str)]
    limit = max(map(len, texts), default=0)
    longest = [each for each in texts if len(each) == limit]
    if len(set(longest)) < 2 or not any(unfinished_json(each) is not None for each in longest):
        return found
    return {key: each + CUT if each in longest and not is_cut(each) else each for key, each in found.items()}


def numbered(flat: Json, prefix: str) -> list[Json]:
    """`PREFIX.0.role` and `PREFIX.1.role`, as a list of objects."""
    items: dict[int, Json] = {}
    for key, value in flat.items():
        number, _, rest = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(prefix) and number.isdecimal():
            items.setdefault(int(number), {})[rest] = value
    return [item for _, item in sorted(items.items())]
