"""OpenInference spans, as Phoenix exports them or as OTLP. The names are those of `openinference.semconv.trace`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doubtline.connectors.logs.formats import chains, payloads, spans
from doubtline.connectors.logs.formats.cells import cell, required_structure, structured
from doubtline.connectors.logs.formats.messages import is_messages
from doubtline.connectors.logs.formats.values import FAILED, fields, first, passages, plain
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord

NEEDS = '"span_kind" and "attributes"'
_KIND = "openinference.span.kind"
_KINDS = "LLM", "CHAIN", "AGENT", "TOOL", "RETRIEVER", "RERANKER", "EMBEDDING", "GUARDRAIL", "EVALUATOR"
_LISTS = "llm.input_messages", "llm.output_messages", "llm.tools", "retrieval.documents", "reranker.output_documents"
_WHOLE_VALUES = ".value", ".content", ".arguments", ".json_schema", "metadata", "invocation_parameters"
_VALUES = "input.value", "output.value", "session.id", "llm.model_name", "llm.invocation_parameters", "llm.prompts"
_COLUMNS = {
    plain(name): name
    for name in (
        *("span_kind", "parent_id", "start_time", "end_time", "context.trace_id", "context.span_id"),
        *(f"attributes.{each}" for each in (_KIND, *_LISTS, *_VALUES)),
    )
}
_ATTRIBUTE_LIMIT = 128  # the SDKs' default; a span with this many may have lost some of its tools


def recognises(row: Json) -> bool:
    """In a data frame, each attribute has a column."""
    names = _with_standard_names(row)
    is_frame = any(name.startswith("attributes.") for name in names) and (
        "span_kind" in names or any(name.startswith(("attributes.llm.", "attributes.openinference")) for name in names)
    )
    return is_frame or spans.holds_spans(row)


def _with_standard_names(row: Json) -> Json:
    """Warehouses and spreadsheets change the case and the dots in a column's name."""
    return {_COLUMNS.get(plain(key), key): value for key, value in row.items()}


def is_span(span: Json) -> bool:
    return span.get("span_kind") in _KINDS or any(key.startswith("openinference") for key in _attributes(span))


def read(record: LogRecord) -> Iterator[Found]:
    span = {
        key: cell(key, each, True) if record.is_cells else each
        for key, each in _with_standard_names(record.value).items()
    }
    yield from spans.inner_records(record)
    attributes = spans.with_limit_marked(dict(_flattened(_attributes(span))))
    has_messages = any(key.startswith(("llm.output_messages.", "llm.choices.", "llm.prompts")) for key in attributes)
    kind = str(attributes.get(_KIND) or span.get("span_kind") or ("LLM" if has_messages else "")).upper()
    piece = replace(spans.piece_of(span), session=attributes.get("session.id"), model=attributes.get("llm.model_name"))
    is_root = not first(span, "parent_id", "parentId", "parentSpanId", "parent_span_id")
    if piece.session is not None:
        yield ConversationPiece("session", piece.unit, piece.session)
    if kind in ("RETRIEVER", "RERANKER"):
        yield from _retrieval(piece, attributes, kind)
    elif kind == "LLM" and (has_messages or payloads.is_response(fields(attributes.get("output.value")))):
        yield from _call(piece, attributes)
    elif kind == "LLM" and "output.value" not in attributes:
        yield FAILED
    elif kind in ("LLM", "AGENT") or (kind == "CHAIN" and is_root):  # LlamaIndex wraps a call in a second LLM span
        yield from chains.calls(
            replace(piece, kind="summary"), attributes.get("input.value"), attributes.get("output.value")
        )


def _attributes(span: Json) -> Json:
    columns = {key.removeprefix("attributes."): value for key, value in span.items() if key.startswith("attributes.")}
    return spans.attributes(structured(span.get("attributes"))) | columns


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens attributes to the SDKs' form, `llm.input_messages.0.message.role`. Phoenix nests some or all of them."""
    value = required_structure(value, name) if name in _LISTS else value
    if isinstance(value, dict | list) and not name.endswith(_WHOLE_VALUES):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(each, f"{name}.{key}".lstrip("."))
    elif value is not None and value == value:  # NaN is pandas' empty cell
        yield name, value


def _retrieval(piece: ConversationPiece, attributes: Json, kind: str) -> Iterator[ConversationPiece]:
    listed = spans.numbered(attributes, "retrieval.documents" if kind == "RETRIEVER" else "reranker.output_documents")
    documents = [{"id": each.get("document.id"), "text": each.get("document.content")} for each in listed]
    # An empty list leaves no attributes, so only the span's output shows that nothing was found.
    context = passages(documents if documents else fields(attributes.get("output.value")).get("documents"))
    if context is not None:
        yield replace(piece, kind="reranking" if kind == "RERANKER" else "retrieval", context=context)


def _call(piece: ConversationPiece, attributes: Json) -> Iterator[Found]:
    """The API's own request and response are best, where the span has them: the flat messages lose hosted tools."""
    request, response = attributes.get("input.value"), attributes.get("output.value")
    inputs = [_message(each, "user") for each in spans.numbered(attributes, "llm.input_messages")]
    inputs = inputs or [
        {"role": "user", "content": first(each, "prompt.text", "")}
        for each in spans.numbered(attributes, "llm.prompts")
    ]
    body = fields(request)
    is_raw = is_messages(first(body, "messages", "contents")) or ("model" in body and "input" in body)
    if is_raw and len(payloads.prompt(request)) >= len(inputs):
        piece.incomplete = False
    else:
        request = inputs or request
    if not payloads.is_response(fields(response)):
        outputs = [_message(each, "assistant") for each in spans.numbered(attributes, "llm.output_messages")]
        texts = [each.get("completion.text") for each in spans.numbered(attributes, "llm.choices")]
        response = outputs or next(iter(texts), response)
    tools = body.get("tools") or fields(attributes.get("llm.invocation_parameters")).get("tools")
    if not tools and len(attributes) < _ATTRIBUTE_LIMIT and not piece.incomplete:
        tools = [fields(each.get("tool.json_schema")) for each in spans.numbered(attributes, "llm.tools")]
    yield from payloads.calls(piece, request, response, {"tools": tools} if tools else None)


def _message(flat: Json, speaker: str) -> Json:
    flat = {key.removeprefix("message."): value for key, value in flat.items()}
    calls = [
        {"id": each.get("tool_call.id")} | {key: each.get(f"tool_call.function.{key}") for key in ("name", "arguments")}
        for each in spans.numbered(flat, "tool_calls")
    ]
    if "function_call_name" in flat:
        calls.append({"name": flat["function_call_name"], "arguments": flat.get("function_call_arguments_json")})
    parts = [
        {"type": each.get("message_content.type") or "text", "text": each.get("message_content.text")}
        for each in spans.numbered(flat, "contents")
        if each.get("message_content.type") != "tool_use"  # it only marks the place of a call
    ]
    body = {
        "content": flat.get("content") or parts or None,
        "tool_calls": calls,
        "tool_call_id": flat.get("tool_call_id"),
    }
    return {"role": flat.get("role") or speaker} | body
