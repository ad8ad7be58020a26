"""What a request of any API gave the model: its history, its passages and its tools."""

from itertools import groupby
from typing import Any

from doubtline.connectors.llm import anthropic, responses
from doubtline.connectors.llm.chat import wrong
from doubtline.connectors.llm.entries import UNREADABLE, Json, object_or_empty


def prompts_of(request: Json) -> list[list[Any]]:
    """Each history, as entries. Only a completions request can have several."""
    if "messages" in request:
        return [entries_of(request["messages"], request.get("system"))]
    if "input" in request or "prompt" not in request or isinstance(request["prompt"], dict):
        given = request.get("input") or []
        history = given if isinstance(given, list) else [{"role": "user", "content": given}]
        # The instructions are not part of the history that a later request inherits, but they are evidence.
        return [entries_of([each for each in history if _is_history_item(each)], request.get("instructions"))]
    prompt = request["prompt"]
    prompts = prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]
    # A prompt that is not text is token ids or embeddings.
    return [[{"role": "user", "content": each if isinstance(each, str) else [UNREADABLE]}] for each in prompts]


def _is_history_item(item: Any) -> bool:
    return not isinstance(item, dict) or "role" in item or responses.is_item(item)


def entries_of(messages: Any, system: Any = None) -> list[Any]:
    """Chat messages, Responses items and Anthropic messages, in any mix. A chat message stays as it is."""
    if not isinstance(messages, list):
        raise wrong("messages", messages, "a list")
    entries = [{"role": "system", "content": system}] if system else []
    for are_items, run in groupby(messages, lambda each: isinstance(each, dict) and responses.is_item(each)):
        if are_items:
            entries[-1:] = map(_copy, entries[-1:])  # copied, so that adding a call does not change the caller's data
            entries += responses.messages(list(run), entries)
        else:
            entries += [entry for each in run for entry in _from_message(each)]
    return entries


def _copy(entry: Any) -> Json:
    return dict(object_or_empty(entry))


def _from_message(message: Any) -> list[Any]:
    return anthropic.messages(message) if anthropic.has_blocks(message) else [message]


def documents_of(request: Json) -> list[Any] | None:
    """The passages that vLLM hands to the model's chat template."""
    given = request.get("documents"), object_or_empty(request.get("chat_template_kwargs")).get("documents")
    return next((each for each in given if isinstance(each, list)), None)


def tools_of(request: Json) -> Json:
    """The keys that tell the chat format which tools an answer was offered. `tools` is None if that is not known."""
    history = request.get("messages") or request.get("input")
    adds_tools = isinstance(history, list) and any(
        responses.adds_tools(each) or anthropic.adds_tools(each) for each in history if isinstance(each, dict)
    )
    if adds_tools or continued(request) or _has_stored_prompt(request) or request.get("mcp_servers"):
        return {"tools": None}
    return {"tools": request.get("tools"), "functions": request.get("functions")}


def conversation_of(holder: Json) -> Any:
    """The id of the conversation that a Responses server keeps, from a request or its response."""
    conversation = holder.get("conversation")
    name = conversation.get("id") if isinstance(conversation, dict) else conversation
    return name if isinstance(name, str) else None


def continued(request: Json) -> str | None:
    """The id of the response or the conversation whose history the server puts before the request's own."""
    name = request.get("previous_response_id") or conversation_of(request)
    return str(name) if name else None


def has_hidden_evidence(request: Json) -> bool:
    """Whether the server adds text that no response shows: a stored prompt, or a chat model's own web search."""
    return _has_stored_prompt(request) or request.get("web_search_options") is not None


def _has_stored_prompt(request: Json) -> bool:
    return isinstance(request.get("prompt"), dict)
