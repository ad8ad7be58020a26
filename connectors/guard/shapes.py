"""Builds the fallback in each API's format, whole and streamed."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.request import ApiRequest
from doubtline.streams.detect.text.reasoning import closing_mark

# Only these fields are kept. Others could repeat the held answer, as token ids or a server's debugging fields do.
_ENVELOPE_FIELDS = "id", "object", "created", "model", "system_fingerprint", "service_tier"
_MESSAGE_FIELDS = "id", "type", "role", "model", "usage"


@dataclass(frozen=True)
class Fallback:
    request: ApiRequest
    text: str

    def in_body(self, body: Json, held: Sequence[int]) -> Json:
        if self.request.api == "responses":
            return self._response(body, [self._item(f"msg_{uuid.uuid4().hex}", self.text)])
        if self.request.api == "messages":
            content = [] if self._kind == "refusal" else [{"type": "text", "text": self.text}]
            return {name: body[name] for name in _MESSAGE_FIELDS if name in body} | {"content": content} | self._stop()
        choices = [
            self._choice(each.get("index") or 0, "message", self.text) if (each.get("index") or 0) in held else each
            for each in body["choices"]
        ]
        return {name: body[name] for name in (*_ENVELOPE_FIELDS, "usage") if name in body} | {"choices": choices}

    def chunk(self, like: Json, index: int, sent: str, note: Json, has_role: bool) -> Iterator[Json]:
        """The chunks that end a chat or completion with the fallback, after the text `sent`."""
        envelope = {name: like[name] for name in _ENVELOPE_FIELDS if name in like}
        choice = self._choice(index, "delta", self._text_after(sent))
        if has_role and "delta" in choice:  # clients concatenate a role that is sent twice
            del choice["delta"]["role"]
        yield envelope | {"choices": [choice | {"finish_reason": None}]}
        yield envelope | {"choices": [self._choice(index, "delta", "")], "doubtline": note}

    def message_events(self, gone: Sequence[Json], sent: str, usage: Json | None, note: Json) -> Iterator[Json]:
        """The events that end an Anthropic message with the fallback. `gone` are those that were already sent."""
        begun = [each["content_block"]["type"] for each in gone if each.get("type") == "content_block_start"]
        is_open = len(begun) > sum(each.get("type") == "content_block_stop" for each in gone)
        index, is_in_text = len(begun) - 1, is_open and begun[-1] == "text"
        if is_open and not is_in_text:
            yield {"type": "content_block_stop", "index": index}
        if self._kind != "refusal":
            if not is_in_text:
                index += 1
                yield {"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}}
            delta = {"type": "text_delta", "text": self._text_after(sent)}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": self._stop(),
            "usage": usage or {"output_tokens": 0},
            "doubtline": note,
        }
        yield {"type": "message_stop"}

    def _stop(self) -> Json:
        if self._kind == "refusal":
            details = {"type": "refusal", "explanation": self.text}
            return {"stop_reason": "refusal", "stop_sequence": None, "stop_details": details}
        return {"stop_reason": "end_turn", "stop_sequence": None}

    def response_events(self, response: Json, gone: Sequence[Json], sent: str, note: Json) -> Iterator[Json]:
        """The events that end a Responses stream with the fallback. `gone` are those that were already sent."""
        number = max((each.get("sequence_number") or 0 for each in gone), default=-1) + 1
        for offset, event in enumerate(self._events(response, gone, sent, note)):
            yield event | {"sequence_number": number + offset}

    def _events(self, response: Json, gone: Sequence[Json], sent: str, note: Json) -> Iterator[Json]:
        done = [each["item"] for each in gone if each.get("type") == "response.output_item.done"]
        begun = sum(each.get("type") == "response.output_item.added" for each in gone)
        # If a text part is still open, the fallback continues it.
        deltas = list(
            takewhile(lambda each: not str(each.get("type")).endswith((".done", "part.added")), reversed(gone))
        )
        deltas = [each for each in reversed(deltas) if each.get("type") == "response.output_text.delta"]
        last, shown = deltas[-1] if deltas else {}, "".join(each["delta"] for each in deltas)
        fresh = {"item_id": f"msg_{uuid.uuid4().hex}", "output_index": begun, "content_index": 0}
        place = {name: last.get(name, value) for name, value in fresh.items()}
        text = self._text_after(sent)
        item, kind = self._item(place["item_id"], shown + text), self._kind
        if not last:
            opening = item | {"status": "in_progress", "content": []}
            yield {"type": "response.output_item.added", "output_index": begun, "item": opening}
            yield {"type": "response.content_part.added", **place, "part": _part("", kind)}
        yield {"type": f"response.{kind}.delta", **place, "delta": text, "logprobs": []}
        yield {"type": f"response.{kind}.done", **place, kind.removeprefix("output_"): shown + text, "logprobs": []}
        yield {"type": "response.content_part.done", **place, "part": item["content"][0]}
        yield {"type": "response.output_item.done", "output_index": place["output_index"], "item": item}
        yield {"type": "response.completed", "response": self._response(response, [*done, item]) | {"doubtline": note}}

    @property
    def _kind(self) -> str:
        """A client that asked for JSON would fail to parse prose, and knows what to do with a refusal."""
        return "refusal" if wants_json(self.request.fields) else "output_text"

    def _text_after(self, sent: str) -> str:
        if not sent.strip():
            return self.text
        if mark := closing_mark(sent):
            return f"{mark}\n\n{self.text}"
        breaks = min(2, len(sent) - len(sent.rstrip("\n")))
        is_in_code = sent.count("```") % 2
        if is_in_code:
            return ("```\n\n" if breaks else "\n```\n\n") + self.text
        return "\n" * (2 - breaks) + self.text

    def _choice(self, index: int, part: str, text: str) -> Json:
        content: Json = {"content": None, "refusal": text} if self._kind == "refusal" else {"content": text}
        body = (
            {"text": text}
            if self.request.api == "completions"
            else {part: {"role": "assistant", **content} if text else {}}
        )
        return {"index": index, **body, "logprobs": None, "finish_reason": "stop"}

    def _item(self, name: str, text: str) -> Json:
        return message_item(name, text, self._kind)

    @staticmethod
    def _response(response: Json, output: list[Json]) -> Json:
        kept = {name: value for name, value in response.items() if not name.startswith(("output", "_"))}
        return kept | {"status": "completed", "incomplete_details": None, "error": None, "output": output}


def message_item(name: str, text: str, kind: str = "output_text") -> Json:
    return {"id": name, "type": "message", "role": "assistant", "status": "completed", "content": [_part(text, kind)]}


def _part(text: str, kind: str) -> Json:
    return {"type": kind, "refusal": text} if kind == "refusal" else {"type": kind, "text": text, "annotations": []}


def wants_json(fields: Mapping[str, object]) -> bool:
    text = fields.get("text") or fields.get("output_config")
    form = (
        fields.get("response_format")
        or fields.get("output_format")
        or (text.get("format") if isinstance(text, dict) else None)
    )
    return isinstance(form, dict) and form.get("type") in ("json_object", "json_schema")
