"""The output of OpenAI's and Anthropic's batch APIs, and their input, which has the prompts."""

from collections.abc import Iterator

from doubtline.connectors.logs.formats import payloads
from doubtline.connectors.logs.formats.values import FAILED, fields, first, labels
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord

NEEDS = '"custom_id", and "response", "result", "body" or "params"'


def recognises(row: Json) -> bool:
    is_line = not row.keys().isdisjoint(("response", "error", "result", "body", "params"))
    return "custom_id" in row and is_line and "messages" not in row


def read(record: LogRecord) -> Iterator[Found]:
    row = record.value
    request = first(row, "body", "params")
    response = fields(row.get("response")).get("body") or fields(row.get("result")).get("message")
    if row.keys().isdisjoint(("response", "result", "error")):
        yield ConversationPiece("prompt", row["custom_id"], inputs=payloads.prompt(request))
    elif payloads.is_response(fields(response)):
        call = ConversationPiece("call", row["custom_id"], session=row["custom_id"], labels=labels(row))
        yield from payloads.calls(call, request, response)
    else:
        yield FAILED
