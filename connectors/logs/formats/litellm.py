"""LiteLLM's standard logging payload, and the rows of its spend logs."""

from collections.abc import Iterator
from typing import Any

from doubtline.connectors.logs.cuts import is_cut
from doubtline.connectors.logs.formats import payloads
from doubtline.connectors.logs.formats.messages import is_messages
from doubtline.connectors.logs.formats.values import FAILED, NOT_TEXT, decoded, fields, first, labels, objects, passages
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord, Note

NEEDS = '"call_type" and "response"'
_REDACTED = Note("Calls whose text LiteLLM redacted")
_EXTRA_PARAMETERS = (
    *("tools", "functions", "mcp_servers", "web_search_options"),
    *("documents", "extra_body", "chat_template_kwargs"),
)
_CHATS = "completion", "responses", "messages"


def recognises(row: Json) -> bool:
    return ("call_type" in row and "response" in row) or "standard_logging_object" in row


def read(record: LogRecord) -> Iterator[Found]:
    row = fields(record.value.get("standard_logging_object")) or record.value
    metadata, response = fields(row.get("metadata")), row.get("response")
    if row.get("status") == "failure":
        yield FAILED
    elif (
        row.get("call_type")
        and not str(row["call_type"]).endswith(_CHATS)
        and not payloads.is_response(fields(response))
    ):
        yield NOT_TEXT
    elif "redacted-by-litellm" in str(response):
        yield _REDACTED
    else:
        searches = objects(metadata.get("vector_store_request_metadata"), "vector_store_request_metadata")
        found = [
            each for search in searches if (each := passages(search.get("vector_store_search_response"))) is not None
        ]
        # By default `session_id` and `trace_id` are new for each request, so resent history also links calls.
        call = ConversationPiece(
            "call",
            first(row, "session_id", "trace_id", "id", "request_id"),
            context=[passage for each in found for passage in each] if found else None,
            time=row.get("startTime"),
            model=row.get("model"),
            trace_id=row.get("trace_id"),
            labels=labels(row),
        )
        yield from payloads.calls(call, _request(row), response)


def _request(row: Json) -> Any:
    """The tools and the documents are not with the messages, but with the request's other parameters."""
    sent = fields(row.get("proxy_server_request"))
    sent = fields(sent.get("body")) or sent
    messages = decoded(row.get("messages"))
    if not messages or (isinstance(messages, str) and is_cut(messages) and sent):
        return sent or row.get("proxy_server_request")
    parameters = fields(row.get("model_parameters")) | sent
    extras = {key: parameters[key] for key in _EXTRA_PARAMETERS if key in parameters}
    return extras | (messages if isinstance(messages, dict) and not is_messages([messages]) else {"messages": messages})
