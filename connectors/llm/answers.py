"""Collects the answers in a whole or streamed response of the chat, completions, Responses or Anthropic API."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from doubtline.connectors.llm import anthropic, responses
from doubtline.connectors.llm.chat import read_logprobs
from doubtline.connectors.llm.entries import Json
from doubtline.schemas.events import Token
from doubtline.streams import limits

STEM_CHARACTERS = limits.NAME_CHARACTERS - 16  # leaves room in an id for the index of a choice or a prompt


@dataclass(slots=True)
class GeneratedAnswer:
    index: int
    text: list[str] = field(default_factory=list)  # what the user reads, with a line break between its parts
    length: int = 0  # of that text
    tokens: list[Token] = field(default_factory=list)  # includes the tokens of reasoning, wrappers and end markers
    is_aside: bool = False  # the stream is now in reasoning or a tool call
    is_finished: bool = False
    # The rest of the answer is in these four fields, or else in `items` or `blocks`.
    reasoning: list[str] = field(default_factory=list)
    calls: dict[Any, Json] = field(default_factory=dict)
    extras: Json = field(default_factory=dict)
    served: list[Json] = field(default_factory=list)
    items: list[Json] | None = None  # Responses
    blocks: list[Json] | None = None  # Anthropic

    def entries(self) -> list[Json]:
        """The tools that the server ran, and then the answer."""
        if self.items is not None:
            *served, entry = responses.output_messages(self.items)
        elif self.blocks is not None:
            *served, entry = anthropic.messages({"role": "assistant", "content": list(map(_joined_block, self.blocks))})
        else:
            calls = [call | {"arguments": "".join(call["arguments"])} for call in self.calls.values()]
            served = self.served
            entry = {"reasoning": "".join(self.reasoning) or None, "tool_calls": calls} | self.extras
        return [*served, entry | {"role": "assistant", "content": "".join(self.text), "logprobs": None}]

    def beginning(self, text: str) -> "GeneratedAnswer":
        """An answer that says only `text`, with the evidence that this answer has so far."""
        *served, entry = self.entries()
        return GeneratedAnswer(
            self.index, [text], extras={key: entry.get(key) for key in ("context", "incomplete")}, served=served
        )

    def add_text(self, text: str, on_new_line: bool = False) -> None:
        if not isinstance(text, str):
            raise TypeError("the text is no string")
        if text:
            if on_new_line and self.length > 0:
                text = "\n" + text
            self.text.append(text)
            self.length += len(text)
            self.is_aside = False

    def add_call(self, position: Any, call_id: Any, function: Json) -> None:
        call = self.calls.setdefault(position, {"id": None, "name": None, "arguments": []})
        call["id"], call["name"] = call["id"] or call_id, call["name"] or function.get("name")
        arguments = function.get("arguments") or function.get("input") or ""
        call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        self.is_aside = True


class Update(NamedTuple):
    answer: GeneratedAnswer
    holder: Json  # the part of the event that holds the `logprobs` of these tokens
    tokens: tuple[Token, ...]
    is_text: bool  # whether the tokens belong to the text that the user sees


class Answers:
    def __init__(self) -> None:
        self.id: str | None = None
        self.model: str | None = None
        self.by_index: dict[int, GeneratedAnswer] = {}
        self.item_ids: dict[Any, None] = {}  # of a Responses answer's items, in order
        self._text_item_index: Any = None  # of a Responses stream: the item that the last text was in
        self._follows_text = False  # of an Anthropic stream: whether the last block with content was text

    @cached_property
    def name(self) -> str:
        """The response's id, or a random id, for use in the ids of events."""
        return str(self.id or uuid.uuid4().hex)[:STEM_CHARACTERS]

    def add(self, event: Json) -> list[Update]:
        kind = event.get("type")
        body = event.get("message" if kind == "message_start" else "response") or event
        if self.id is None and body.get("id"):
            self.id, self.model = body["id"], body.get("model")
        if "choices" in event:
            return [self._choice(choice) for choice in event["choices"] or ()]
        if responses.is_response(body):
            return [] if body.get("status") in ("queued", "in_progress") else self._response(body)
        if str(kind).startswith("response."):
            return self._response_event(event)
        if kind == "message":
            return self._message(event)
        if str(kind).startswith(("message_", "content_block_")):
            return self._message_event(event)
        return []

    def beginning(self, text: str) -> "Answers":
        part = Answers()
        part.id, part.model, part.name = self.id, self.model, self.name
        part.by_index = {0: self._answer(0).beginning(text)}
        return part

    def _answer(self, index: int) -> GeneratedAnswer:
        if index not in self.by_index:
            self.by_index[index] = GeneratedAnswer(index)
        return self.by_index[index]

    def _choice(self, choice: Json) -> Update:
        answer = self._answer(choice.get("index") or 0)
        part = choice.get("delta") or choice.get("message") or {}
        text = text_of(choice)
        if reasoning := part.get("reasoning") or part.get("reasoning_content"):
            answer.reasoning.append(reasoning)
            answer.is_aside = True
        for position, call in enumerate(part.get("tool_calls") or ()):
            function = call.get("function") or call.get("custom") or {}
            answer.add_call(call.get("index", position), call.get("id"), function)
        if part.get("function_call"):
            answer.add_call(None, None, part["function_call"])
        if isinstance(part.get("context"), dict) and "citations" in part["context"]:  # in Azure's first chunk
            answer.extras["context"] = part["context"]
        if part.get("annotations"):  # pages from a web search, of which we get only the addresses
            answer.extras["incomplete"] = True
        answer.add_text(text)
        if choice.get("finish_reason"):
            answer.is_finished = True
        # A token with no text is a partial character or held back for a stop string. At the end, it is an end marker.
        return _with_tokens(answer, choice, not answer.is_aside and (bool(text) or not answer.is_finished))

    def _response(self, response: Json) -> list[Update]:
        """A finished response repeats the whole answer, so it replaces what its stream gave."""
        streamed = self._answer(0)
        answer = GeneratedAnswer(0, is_finished=True, items=response.get("output") or streamed.items or [])
        self.item_ids |= dict.fromkeys(each.get("id") for each in answer.items or ())
        if streamed.text:  # what the user saw
            answer.text, answer.length, answer.tokens = streamed.text, streamed.length, streamed.tokens
        else:
            answer.add_text(responses.output_messages(answer.items or [])[-1]["content"])
        if not answer.tokens:
            parts = responses.text_parts(response)
            answer.tokens = [token for part in parts for token in read_logprobs(part.get("logprobs"), "logprobs")]
        self.by_index[0] = answer
        return [Update(answer, response, (), False)]

    def _response_event(self, event: Json) -> list[Update]:
        if event["type"] == "response.output_item.added":
            self.item_ids[event["item"].get("id")] = None
        if event["type"] not in ("response.output_item.done", "response.output_text.delta"):
            return []
        answer = self._answer(0)
        answer.items = answer.items or []
        if event["type"] == "response.output_item.done":
            answer.items.append(event["item"])
            return []
        answer.add_text(event["delta"], on_new_line=event.get("output_index") != self._text_item_index)
        self._text_item_index = event.get("output_index") if event["delta"] else self._text_item_index
        return [_with_tokens(answer, event, True)]

    def _message(self, message: Json) -> list[Update]:
        answer = self.by_index[0] = GeneratedAnswer(0, is_finished=True, blocks=message["content"])
        answer.add_text(anthropic.text_of(message["content"]))
        return [Update(answer, message, (), False)]

    def _message_event(self, event: Json) -> list[Update]:
        answer, kind = self._answer(0), event["type"]
        blocks = answer.blocks = answer.blocks or []
        if kind == "message_delta":
            answer.is_finished = True
            return [Update(answer, event, (), False)]
        if kind == "content_block_start":
            blocks.append(block := dict(event["content_block"]))
            self._follows_text &= block["type"] == "text"
        elif kind == "content_block_delta":
            block, delta = blocks[event["index"]], event["delta"]
            if "citation" in delta:
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            for key in ("thinking", "partial_json", "content"):
                if delta.get(key):
                    block.setdefault("pieces", {}).setdefault(key, []).append(delta[key])
        if text := streamed_text(event):
            answer.add_text(text, on_new_line=not self._follows_text)
            self._follows_text = True
        return []


def _joined_block(block: Json) -> Json:
    """A streamed block with its pieces joined. Its text is stored separately, in `GeneratedAnswer.text`."""
    joined: Json = {key: "".join(pieces) for key, pieces in block.get("pieces", {}).items()}
    if "partial_json" in joined:
        joined["input"] = joined.pop("partial_json")
        with suppress(ValueError, RecursionError):  # parsed, to match the form in which the client resends it
            joined["input"] = json.loads(joined["input"])
    return block | joined


def streamed_text(event: Json) -> Any:
    """The text that an event adds to the first answer."""
    kind = event.get("type")
    if kind == "response.output_text.delta":
        return event["delta"]
    if kind in ("content_block_start", "content_block_delta"):
        return (event.get("delta") or event["content_block"]).get("text") or ""
    return text_of(next(iter(event.get("choices") or ()), {}))


def text_of(choice: Json) -> str:
    """What the user reads or hears. Some hosted APIs send it in parts, beside parts that hold reasoning."""
    part = choice.get("delta") or choice.get("message") or {}
    text = (
        part.get("content") or part.get("refusal") or choice.get("text") or (part.get("audio") or {}).get("transcript")
    )
    pieces = text if isinstance(text, list) else [text or ""]
    return "".join(each if isinstance(each, str) else each.get("text") or "" for each in pieces)


def _with_tokens(answer: GeneratedAnswer, holder: Json, is_text: bool) -> Update:
    tokens = read_logprobs(holder.get("logprobs"), "logprobs")
    answer.tokens += tokens
    return Update(answer, holder, tokens, is_text)
