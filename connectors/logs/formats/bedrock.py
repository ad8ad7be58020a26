"""Amazon Bedrock's model invocation logs, from S3 or CloudWatch, and conversations in its Converse format."""

import re
from collections.abc import Iterator
from typing import Any

from doubtline.connectors.llm.chat import ConversationError
from doubtline.connectors.logs.formats import payloads, replies
from doubtline.connectors.logs.formats.cells import structured
from doubtline.connectors.logs.formats.parts import CONVERSE_KEYS
from doubtline.connectors.logs.formats.values import FAILED, NOT_TEXT, SESSIONS, decoded, fields, first, objects
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord, Note

NEEDS = '"schemaType": "ModelInvocationLog"'
_NO_BODY = Note("Bedrock calls whose answer is not in the log: text was not delivered, or was too large for it")
_PROMPT_IN_FILE = Note("Bedrock calls whose prompt is in a file of its own; name the log's data/ folder too")
# A body over 100 KB is left out of its record, and stored as data/ID_input.json.gz.
_BODY_FILE = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})_input\.json")
_TEXT_KEYS = "completion", "generation", "outputText", "text"  # of Claude 2, Llama, Titan, and Mistral or Cohere
_LIST_KEYS = "results", "outputs", "generations"
_NOT_TEXT_KEYS = {"embedding", "embeddings", "embeddingsByType", "images", "artifacts"}


def recognises(row: Json) -> bool:
    is_query_result = "@message" in row and all(key.startswith("@") for key in row)  # of CloudWatch Logs Insights
    return _is_invocation(row) or bool(_in_cloudwatch_event(row)) or is_query_result or _is_converse(row)


def is_prompt_file(record: LogRecord) -> bool:
    return isinstance(record.value, dict) and bool(_BODY_FILE.search(record.default_id))


def _is_invocation(row: Json) -> bool:
    is_complete = {"schemaType", "modelId", "input", "output"} <= row.keys()
    return is_complete or row.get("schemaType") == "ModelInvocationLog"


def _in_cloudwatch_event(row: Json) -> Json:
    event = fields(first(row, "message", "@message"))
    return event if _is_invocation(event) else {}


def _is_converse(row: Json) -> bool:
    listed = row["messages"] if isinstance(row.get("messages"), list) else ()
    contents = (each.get("content") for each in listed if isinstance(each, dict) and each.get("role") != "tool")
    blocks = (block for each in contents if isinstance(each, list) for block in each if isinstance(block, dict))
    return any(len(block) == 1 and block.keys() <= CONVERSE_KEYS for block in blocks)


def read(record: LogRecord) -> Iterator[Found]:
    row = _in_cloudwatch_event(record.value) or record.value
    if _is_invocation(row):
        yield from _invocation(row)
    elif name := _BODY_FILE.search(record.default_id):
        yield ConversationPiece("prompt", name[1], inputs=payloads.prompt(_request(row)))
    elif "@message" in row:
        raise ConversationError("@message is not a whole ModelInvocationLog record")
    else:
        tools = fields(row.get("toolConfig")).get("tools")
        yield row | {"messages": payloads.prompt(row), "tools": tools, "model": first(row, "model", "modelId")}


def _invocation(row: Json) -> Iterator[Found]:
    logged_input, logged_output = (fields(structured(row.get(key))) for key in ("input", "output"))
    request, response = decoded(logged_input.get("inputBodyJson")), decoded(logged_output.get("outputBodyJson"))
    prompt_file = None if request else _BODY_FILE.search(str(logged_input.get("inputBodyS3Path")))
    call = ConversationPiece(
        "call",
        prompt_file[1] if prompt_file else row.get("requestId"),
        first(fields(structured(row.get("requestMetadata"))), *SESSIONS),
        time=row.get("timestamp"),
        model=row.get("modelId"),
        response_id=row.get("requestId"),
        incomplete=not request,
    )
    if row.get("errorCode"):
        yield FAILED
    elif "embed" in str(row.get("modelId")) or fields(response).keys() & _NOT_TEXT_KEYS:
        yield NOT_TEXT
    elif not response:
        yield _NO_BODY
    else:
        yield from [_PROMPT_IN_FILE] if prompt_file else ()
        yield from payloads.calls(call, _request(fields(request)), _response(response))


def _request(body: Json) -> Json:
    """A Bedrock request in the chat format. Cohere's Command R has a shape of its own."""
    if not isinstance(body.get("message"), str):
        return body
    history = [*objects(body.get("chat_history"), "chat_history"), {"role": "user", "content": body["message"]}]
    results = [
        {"role": "tool", "content": each.get("outputs")} for each in objects(body.get("tool_results"), "results")
    ]
    return body | {"system": body.get("preamble"), "messages": [*history, *results]}


def _response(body: Any) -> Any:
    """InvokeModel logs each model's own response, and for a stream the list of its chunks."""
    chunks = objects(body if isinstance(body, list) else [body], "outputBodyJson")
    if replies.is_stream(body) or (payloads.is_response(chunks[0]) and "generations" not in chunks[0]):
        return body
    holders = [next(iter(objects(first(each, *_LIST_KEYS), "outputBodyJson")), each) for each in chunks]
    texts = [each[key] for each in holders for key in _TEXT_KEYS if isinstance(each.get(key), str)]
    if not texts:
        raise ConversationError(f"the model's response has no text under {', '.join(_TEXT_KEYS)} or any known key")
    return {"role": "assistant", "content": "".join(texts), "tool_calls": _cohere_calls(chunks[-1])}


def _cohere_calls(body: Json) -> list[Json]:
    listed = objects(body.get("tool_calls"), "tool_calls")
    return [{"name": each.get("name"), "arguments": each.get("parameters")} for each in listed]
