"""OpenTelemetry spans with the GenAI attributes (`gen_ai.*`)."""

import re
from collections.abc import Iterator
from dataclasses import replace

from doubtline.connectors.logs.cuts import unfinished_json
from doubtline.connectors.logs.formats import openinference, payloads, spans
from doubtline.connectors.logs.formats.messages import messages
from doubtline.connectors.logs.formats.values import decoded, fields, first, objects, passages
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord, Note

NEEDS = '"resourceSpans", or a span\'s "traceId" and "attributes"'
_NO_CONTENT = Note("Model spans with no messages, which only wrap another or were recorded without content")
_CALLS = "chat", "text_completion", "generate_content"
_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")


def recognises(row: Json) -> bool:
    return spans.holds_spans(row)


def read(record: LogRecord) -> Iterator[Found]:
    if spans.trace_of(record.value) is not None:
        yield from _span(record)
    yield from spans.inner_records(record)


def _numbered(flat: Json, prefix: str) -> list[Json]:
    """OpenLLMetry's `PREFIX.0.role` and `PREFIX.0.tool_calls.0.name`."""
    items = (
        {key.removeprefix("function."): value for key, value in each.items()} for each in spans.numbered(flat, prefix)
    )
    return [each | {"tool_calls": _numbered(each, "tool_calls")} for each in items]


def _event_message(event: Json, speaker: str) -> Json:
    body = fields(event.get("gen_ai.event.content")) or event
    message = fields(body.get("message")) or {"content": body.get("message")} | body
    blocks = decoded(message.get("content"))
    is_blocks = isinstance(blocks, list) and all("text" in fields(each) for each in blocks)
    return {"role": speaker, "tool_call_id": message.get("id")} | message | ({"content": blocks} if is_blocks else {})


def _span(record: LogRecord) -> Iterator[Found]:
    span = record.value
    events = [
        (str(each.get("name")), spans.attributes(each.get("attributes")))
        for each in objects(span.get("events"), "events")
    ]
    in_events = {key: value for _, each in events for key, value in each.items()}
    attributes = spans.with_limit_marked(in_events | spans.attributes(span.get("attributes")))
    request = (
        first(attributes, "gen_ai.input.messages", "gen_ai.prompt")
        or [{"role": "user"} | each for each in _numbered(attributes, "gen_ai.prompt")]
        or [_event_message(each, kind[1]) for name, each in events if (kind := _EVENT.fullmatch(name))]
    )
    response = (
        first(attributes, "gen_ai.output.messages", "gen_ai.completion")
        or [
            {"role": "assistant"} | each
            for each in _numbered(attributes, "gen_ai.completion")
            if "prompt_filter_results" not in each
        ]
        or [_event_message(each, "assistant") for name, each in events if name == "gen_ai.choice"]
    )
    if not response and openinference.is_span(span):  # one trace may hold spans of both conventions
        yield replace(record, format="openinference")
        return
    operation = attributes.get("gen_ai.operation.name")
    piece = replace(
        spans.piece_of(span),
        kind="summary" if operation in ("invoke_agent", "invoke_workflow") else "call",
        session=first(attributes, "gen_ai.conversation.id", "session.id"),
        model=first(attributes, "gen_ai.response.model", "gen_ai.request.model"),
        response_id=attributes.get("gen_ai.response.id"),
    )
    if piece.session is not None:
        yield ConversationPiece("session", piece.unit, piece.session)
    if (context := passages(attributes.get("gen_ai.retrieval.documents"))) is not None:
        yield replace(piece, kind="retrieval", context=context)
    if operation in ("execute_tool", "embeddings", "retrieval"):
        return
    if response:
        instructions = attributes.get("gen_ai.system_instructions")
        piece.inputs = messages(unfinished_json(instructions) or instructions, "system")
        listed = [] if piece.incomplete else _numbered(attributes, "llm.request.functions")
        tools = attributes.get("gen_ai.tool.definitions") or listed
        yield from payloads.calls(piece, request, response, {"tools": tools} if tools else None)
    elif operation in _CALLS:
        yield _NO_CONTENT
