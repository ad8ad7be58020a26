"""A request with its response, or a response alone: chat, completions and Responses. Anthropic's pairs fit too."""

import json
import re
from collections.abc import Iterator
from typing import Any

from doubtline.connectors.llm.metadata import trace_ids
from doubtline.connectors.logs.formats import payloads, table
from doubtline.connectors.logs.formats.columns import ranked
from doubtline.connectors.logs.formats.messages import is_messages
from doubtline.connectors.logs.formats.values import FAILED, SESSIONS, decoded, fields, first, labels, passages, role
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord

NEEDS = '"request" and "response", or "choices" or "output"'
_REQUESTS = "request", "request_body", "requestBody"
_RESPONSES = "response", "response_body", "responseBody", "completion", "output", "answer"
_TIMES = "time", "timestamp", "created_at", "createdAt", "start_time", "startTime"


def _body(value: Any) -> Any:
    return fields(value).get("body", value)


def _is_failure(holder: Json) -> bool:
    """The body of an HTTP error is not an answer."""
    return bool(re.fullmatch(r"[45]\d\d", str(first(holder, "status_code", "statusCode", "status"))))


def recognises(row: Json) -> bool:
    response = _body(first(row, *_RESPONSES))
    has_reply = payloads.is_response(row) or payloads.is_response(fields(response))
    if isinstance(history := decoded(row.get("messages")), list) and history:
        last = fields(history[-1])
        if role(last.get("role")) != "assistant":
            return has_reply or response is not None
        # The application may have added the answer to its messages already.
        return has_reply and json.dumps(last.get("content")) not in json.dumps([decoded(response), row.get("choices")])
    request = fields(_body(first(row, *_REQUESTS)))
    is_request = "messages" in request or ("model" in request and ("input" in request or "prompt" in request))
    has_messages = is_messages(response) or is_messages([response])
    return is_request or has_reply or has_messages or is_messages(first(row, "input", "prompt"))


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    request = _body(first(row, *_REQUESTS))
    if request is None and first(row, "messages", "input", "prompt", "contents") is not None:
        request = row
    elif request is None and (columns := ranked(row).get("question")) and columns[0][0] == 0:
        request = row[columns[0][1]]
    response = row if payloads.is_response(row) else _body(first(row, *_RESPONSES))
    body = fields(request)
    holders = (row, fields(body.get("doubtline")), body, fields(row.get("metadata")), fields(body.get("metadata")))
    context = table.context_beside(record)
    context = holders[1].get("context") if context is None else context
    ids = {key: value for each in reversed(holders) for key, value in trace_ids(each).items()}
    call = ConversationPiece(
        "call",
        first(row, "trace_id", "id", "request_id"),
        session=next(filter(None, (first(each, *SESSIONS) for each in holders)), None),
        context=passages(context),
        time=first(row, *_TIMES),
        model=row.get("model"),
        trace_id=ids.get("trace_id"),
        span_id=ids.get("span_id"),
        response_id=ids.get("response_id"),
        labels=labels(holders[1]) | labels(row),
    )
    if _is_failure(row) or _is_failure(fields(first(row, *_RESPONSES))):
        yield FAILED
    elif response is None and not row.get("error") and (history := payloads.prompt(request)):
        yield call.labels | {"id": call.session, "messages": history, "time": call.time, "model": body.get("model")}
    else:
        yield from payloads.calls(call, request, response)
