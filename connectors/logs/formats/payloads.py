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
    """One for each choice, filled in from the request and the response where `call` does not say.

    `offered` is for a log that keeps the request's `tools` apart from its messages.
    """
    asked = _arguments(request)
    completed = _completed(response)
    reply = replies.read(completed)
    inputs = _with_history(prompt(request), reply.history)
    if not asked.get("instructions") and reply.body.get("instructions"):
        inputs = [*messages(reply.body["instructions"], "system"), *inputs]
    kept = conversation_of(reply.body) or conversation_of(asked)
    call = replace(
        call,
        unit=call.unit or reply.id,
        session=call.session or kept,
        inputs=[*call.inputs, *inputs],
        context=joined_context(call.context, documents_of(asked)),
        time=call.time or first(reply.body, "created", "created_at"),
        model=reply.model or call.model or first(asked, "model", "modelId"),
        response_id=reply.id or call.response_id,
        previous_id=first(reply.body, "previous_response_id") or first(asked, "previous_response_id"),
        continues=bool(kept),
    )
    about = {"trace_id": call.trace_id, "span_id": call.span_id, "response_id": call.response_id}
    if call.kind == "call":
        about |= _tools(asked | (offered or {}))
    if has_hidden_evidence(asked) or completed is not response:
        about["incomplete"] = True
    choices = [each for each in reply.choices if any(entry["role"] == "assistant" for entry in each)]
    if choices and all(_is_hidden(each[-1]) for each in choices):
        yield _HIDDEN
        return
    for choice in choices:
        others = [each[-1].get("content") or "" for each in choices if each is not choice]
        if others:
            choice[-1]["alternatives"] = others[: limits.ALTERNATIVES + 1]
        yield replace(call, outputs=[each | about if each["role"] == "assistant" else each for each in choice])
    if not choices and call.kind == "call":
        yield FAILED


def prompt(request: Any) -> list[Json]:
    """The messages of a request. If the log lost the request's end, the last of them is `incomplete`."""
    if (partial := _cut_request(request)) is not None:
        *earlier, last = prompt(_without_stub(partial)) or [{"role": "user"}]
        return [*earlier, last | {"incomplete": True}]
    asked = _arguments(request)
    history = first(asked, *_HISTORY) if not isinstance(asked.get("prompt"), dict) else asked.get("input") or []
    if history is None:
        return [] if request == {} else messages(request)
    if isinstance(history, list) and len(history) == 1 and isinstance(history[0], str):  # a batch of one prompt
        history = history[0]
    elif fields(history).keys() == {"text"}:  # Bedrock's RetrieveAndGenerate
        history = fields(history)["text"]
    elif isinstance(history, list) and "contents" in asked:  # Gemini lets a user's turn go without its role
        history = [{"role": "user"} | each if "parts" in fields(each) else each for each in history]
    system = first(asked, *_SYSTEM)
    said = prompt(history) if _cut_request(history) is not None else messages(history)
    return [*messages(fields(system).get("parts", system), "system"), *said]


def _with_history(asked: list[Json], history: Sequence[Json]) -> list[Json]:
    """A response's history repeats the request's turns, but not its instructions, or else it has only the new turns."""
    roles = {each["role"] for each in history}
    if "user" in roles:
        asked = [] if "system" in roles else [each for each in asked if each["role"] == "system"]
    return [*asked, *history]


def _arguments(request: Any) -> Json:
    """With the keys that SDKs take apart from the rest: Gemini's `config` and OpenAI's `extra_body`."""
    asked = fields(request)
    if is_messages(fields(asked.get("kwargs")).get("messages")):  # the arguments of a function that Langfuse observed
        asked = fields(asked["kwargs"])
    return fields(asked.get("config")) | fields(asked.get("extra_body")) | asked


def _tools(asked: Json) -> Json:
    if tool_config := fields(asked.get("toolConfig")).get("tools"):  # Bedrock's
        adds_tools = "'toolAddition'" in str(asked.get("messages"))
        return {"tools": None if adds_tools else [each for each in tool_config if "cachePoint" not in each]}
    if first(asked, "cachedContent", "cached_content"):  # Gemini's cache may hold more tools
        return {"tools": None}
    return tools_of(asked | {key: decoded(asked.get(key)) for key in ("tools", "functions")})


def _cut_request(request: Any) -> Any:
    """What is left of a request in JSON that was cut. None for a user's own text, even if that is broken JSON."""
    partial = unfinished_json(request)
    if isinstance(partial, dict):
        return partial if partial.keys() & {*_HISTORY, *_SYSTEM, "model", "tools"} else None
    return partial if is_messages(partial) or opens_messages(request) or partial == [{}] else None


def _without_stub(partial: Any) -> Any:
    """The last message of a list that was cut may have lost its role or its text."""
    if isinstance(partial, dict):
        return {key: _without_stub(value) if key in _HISTORY else value for key, value in partial.items()}
    if isinstance(partial, list) and partial and isinstance(partial[-1], list):
        return [*partial[:-1], _without_stub(partial[-1])]
    if isinstance(partial, list) and partial and not _has_text(partial[-1]):
        return partial[:-1]
    return partial


def _has_text(message: Any) -> bool:
    try:
        last = messages([message])[-1] if is_messages([message]) else {}
    except (ConversationError, LookupError):
        return False
    return last.get("role") in ("system", "user", "tool") and bool(last.get("content"))


def _completed(response: Any) -> Any:
    """A response that was cut, as far as it goes. A model's own JSON that stops early is left as it is."""
    partial = unfinished_json(response)
    if is_response(fields(partial)) or is_messages(partial) or is_messages([partial]):
        return partial
    if isinstance(response, str) and response.startswith("{'") and is_cut(response):
        raise ConversationError("the logger cut the response short, and kept it in a form that cannot be read")
    return response


def _is_hidden(answer: Json) -> bool:
    text = answer.get("content")
    return isinstance(text, str) and not answer.get("tool_calls") and is_only_a_marker(text)
