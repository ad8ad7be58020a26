"""A request and its response, from any API, as gateways and tracers keep them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from doubtline.connectors.llm.chat import ConversationError
from doubtline.connectors.llm.entries import joined_context
from doubtline.connectors.llm.prompt import conversation_of, documents_of, has_hidden_evidence, tools_of
from doubtline.connectors.logs.cuts import is_cut, is_only_a_marker, unfinished_json
from doubtline.connectors.logs.formats import replies
from doubtline.connectors.logs.formats.messages import is_messages, messages, opens_messages
from doubtline.connectors.logs.formats.replies import is_response
from doubtline.connectors.logs.formats.values import FAILED, decoded, fields, first
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, Note
from doubtline.streams import limits

__all__ = ["calls", "is_response", "prompt"]

_HIDDEN = Note("Calls whose whole answer was hidden or dropped by the logger")
_HISTORY = "messages", "input", "contents", "prompt", "prompts", "inputText"
_SYSTEM = "system", "instructions", "systemInstruction", "system_instruction"


def calls(call: ConversationPiece, request: Any, response: Any, offered: Json | None = None) -> Iterator[Found]:
    """Yields a copy of `call` for each choice, with its missing fields taken from the request and the response.

    `offered` is for a log that keeps the request's `tools` apart from its messages.
    """
    arguments = _arguments(request)
    readable = _readable_response(response)
    reply = replies.read(readable)
    inputs = _with_history(prompt(request), reply.history)
    if not arguments.get("instructions") and reply.body.get("instructions"):
        inputs = [*messages(reply.body["instructions"], "system"), *inputs]
    conversation_id = conversation_of(reply.body) or conversation_of(arguments)
    call = replace(
        call,
        unit=call.unit or reply.id,
        session=call.session or conversation_id,
        inputs=[*call.inputs, *inputs],
        context=joined_context(call.context, documents_of(arguments)),
        time=call.time or first(reply.body, "created", "created_at"),
        model=reply.model or call.model or first(arguments, "model", "modelId"),
        response_id=reply.id or call.response_id,
        previous_id=first(reply.body, "previous_response_id") or first(arguments, "previous_response_id"),
        continues=bool(conversation_id),
    )
    metadata = {"trace_id": call.trace_id, "span_id": call.span_id, "response_id": call.response_id}
    if call.kind == "call":
        metadata |= _tools(arguments | (offered or {}))
    if has_hidden_evidence(arguments) or readable is not response:
        metadata["incomplete"] = True
    choices = [each for each in reply.choices if any(entry["role"] == "assistant" for entry in each)]
    if choices and all(_is_hidden(each[-1]) for each in choices):
        yield _HIDDEN
        return
    for choice in choices:
        others = [each[-1].get("content") or "" for each in choices if each is not choice]
        if others:
            choice[-1]["alternatives"] = others[: limits.ALTERNATIVES + 1]
        yield replace(call, outputs=[each | metadata if each["role"] == "assistant" else each for each in choice])
    if not choices and call.kind == "call":
        yield FAILED


def prompt(request: Any) -> list[Json]:
    """The messages of a request. If the log lost the request's end, the last of them is `incomplete`."""
    if (partial := _cut_request(request)) is not None:
        *earlier, last = prompt(_without_cut_message(partial)) or [{"role": "user"}]
        return [*earlier, last | {"incomplete": True}]
    arguments = _arguments(request)
    history = (
        first(arguments, *_HISTORY) if not isinstance(arguments.get("prompt"), dict) else arguments.get("input") or []
    )
    if history is None:
        return [] if request == {} else messages(request)
    if isinstance(history, list) and len(history) == 1 and isinstance(history[0], str):  # a batch of one prompt
        history = history[0]
    elif fields(history).keys() == {"text"}:  # Bedrock's RetrieveAndGenerate
        history = fields(history)["text"]
    elif isinstance(history, list) and "contents" in arguments:  # Gemini lets a user's turn go without its role
        history = [{"role": "user"} | each if "parts" in fields(each) else each for each in history]
    system = first(arguments, *_SYSTEM)
    turns = prompt(history) if _cut_request(history) is not None else messages(history)
    return [*messages(fields(system).get("parts", system), "system"), *turns]


def _with_history(inputs: list[Json], history: Sequence[Json]) -> list[Json]:
    """Merges in a response's history, which has only new turns, or repeats the request without its instructions."""
    roles = {each["role"] for each in history}
    if "user" in roles:
        inputs = [] if "system" in roles else [each for each in inputs if each["role"] == "system"]
    return [*inputs, *history]


def _arguments(request: Any) -> Json:
    """A request's fields, including those that SDKs nest in Gemini's `config` and OpenAI's `extra_body`."""
    arguments = fields(request)
    if is_messages(fields(arguments.get("kwargs")).get("messages")):  # from a function that Langfuse observed
        arguments = fields(arguments["kwargs"])
    return fields(arguments.get("config")) | fields(arguments.get("extra_body")) | arguments


def _tools(arguments: Json) -> Json:
    if tool_config := fields(arguments.get("toolConfig")).get("tools"):  # Bedrock's
        adds_tools = "'toolAddition'" in str(arguments.get("messages"))
        return {"tools": None if adds_tools else [each for each in tool_config if "cachePoint" not in each]}
    if first(arguments, "cachedContent", "cached_content"):  # Gemini's cache may hold more tools
        return {"tools": None}
    return tools_of(arguments | {key: decoded(arguments.get(key)) for key in ("tools", "functions")})


def _cut_request(request: Any) -> Any:
    """The readable part of a truncated JSON request. None for a user's own text, even if that is broken JSON."""
    partial = unfinished_json(request)
    if isinstance(partial, dict):
        return partial if partial.keys() & {*_HISTORY, *_SYSTEM, "model", "tools"} else None
    return partial if is_messages(partial) or opens_messages(request) or partial == [{}] else None


def _without_cut_message(partial: Any) -> Any:
    """The last message of a list that was cut may have lost its role or its text."""
    if isinstance(partial, dict):
        return {key: _without_cut_message(value) if key in _HISTORY else value for key, value in partial.items()}
    if isinstance(partial, list) and partial and isinstance(partial[-1], list):
        return [*partial[:-1], _without_cut_message(partial[-1])]
    if isinstance(partial, list) and partial and not _has_text(partial[-1]):
        return partial[:-1]
    return partial


def _has_text(message: Any) -> bool:
    try:
        last = messages([message])[-1] if is_messages([message]) else {}
    except (ConversationError, LookupError):
        return False
    return last.get("role") in ("system", "user", "tool") and bool(last.get("content"))


def _readable_response(response: Any) -> Any:
    """The readable part of a truncated response. Unfinished JSON that the model itself wrote is left unchanged."""
    partial = unfinished_json(response)
    if is_response(fields(partial)) or is_messages(partial) or is_messages([partial]):
        return partial
    if isinstance(response, str) and response.startswith("{'") and is_cut(response):
        raise ConversationError("the logger cut the response short, and kept it in a form that cannot be read")
    return response


def _is_hidden(answer: Json) -> bool:
    text = answer.get("content")
    return isinstance(text, str) and not answer.get("tool_calls") and is_only_a_marker(text)
