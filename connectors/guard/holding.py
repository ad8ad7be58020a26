"""Holds a stream's events until their sentences have passed. It does no I/O."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

from doubtline.connectors.guard.sentences import ends
from doubtline.connectors.guard.shapes import Fallback, wants_json
from doubtline.connectors.guard.wire import MALFORMED, Frame, comment
from doubtline.connectors.llm.answers import Answers, streamed_text
from doubtline.connectors.llm.anthropic import SERVER_CALLS
from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.responses import text_parts
from doubtline.connectors.llm.sse import encode_event
from doubtline.connectors.llm.thinking import InlineReasoning

_BEFORE_TEXT = re.compile(r"response\.(?:created|in_progress|queued|reasoning.*)")
# The server has run these already, so nothing is gained by holding them.
_HOSTED = re.compile(
    r"(?:response\.)?(?:(?:file_search|web_search|code_interpreter|image_generation|mcp)_call|mcp_list)"
)
_DONE = b"data: [DONE]\n\n"


class _HeldFrame(NamedTuple):
    frame: Frame
    start: int  # the offset of the frame's text in the answer
    due: float  # characters that must pass before the frame is sent; infinity for the whole answer


class Holding:
    def __init__(self, fallback: Fallback) -> None:
        self._fallback, self._api = fallback, fallback.request.api
        self.answers, self.reasoning = Answers(), InlineReasoning()
        self.text = ""  # of the first answer, as far as it came in deltas
        self.size = 0  # bytes received
        self.length = self.sent = 0  # characters received, and characters sent
        self.is_readable, self.tells_of_error = True, False
        self._held: deque[_HeldFrame] = deque()
        self._sent_events: list[Json] = []
        self._cuts: list[int] = []
        self._cut_limit: float = inf  # the offset of the first event that waits for the whole answer
        self._has_role = False
        self._envelope: Json = {}
        self._by_sentence = fallback.request.choices == 1 and not wants_json(fallback.request.fields)

    @property
    def has_due(self) -> bool:
        """Whether an event may go out with no further check."""
        return bool(self._held) and self._held[0].due <= self.sent

    def add(self, received: Frame) -> None:
        start, due = self.length, inf if b"data:" in received.raw else 0.0
        self.size += len(received.raw)
        if event := received.data:
            self.tells_of_error |= bool(event.get("error")) or event.get("type") == "error"
            try:
                self.answers.add(event)
                if (
                    (text := streamed_text(event))
                    and (answer := self.answers.by_index.get(0))
                    and answer.length > start
                ):
                    self.reasoning.add(answer.text[-1])
                    self.text += answer.text[-1]
                    start, self.length = answer.length - len(text), answer.length  # past any line break that was added
                due = self._due(event, start)
            except MALFORMED:
                self.is_readable = False
            if isinstance(whole := event.get("response", event), dict) and whole.get("id"):
                self._envelope = whole
        if due == inf:
            self._cut_limit = min(self._cut_limit, start)
        self._held.append(_HeldFrame(received, start, due))

    def cuts(self) -> list[int]:
        """The ends of sentences and of reasoning spans, up to the first event that waits for the whole answer."""
        if not (self._by_sentence and self.is_readable):
            return []
        limit, last = int(min(self._cut_limit, self.length)), self._cuts[-1] if self._cuts else 0
        if limit > last:
            closed = self.reasoning.spans[: -1 if self.reasoning.is_open else None]
            found = {*ends(self.text[:limit], last), *(end for _, end in closed)}
            self._cuts += sorted(each for each in found if last < each <= limit)
        return self._cuts

    def release(self, until: int) -> bytes:
        """Returns the events whose text lies before `until`. An event that crosses `until` is split there."""
        out, held = [], self._held
        while held and held[0].due <= until:
            out.append(held.popleft().frame)
        if held and held[0].start < until and held[0].due < inf and (event := held[0].frame.data):
            text, cut = streamed_text(event), until - held[0].start
            if text[:cut].strip() and event.get("type") != "content_block_start":
                out.append(self._with_text(event, text[:cut], False))
                held[0] = _HeldFrame(self._with_text(event, text[cut:], True), until, held[0].due)
        self.sent = max(self.sent, min(until, held[0].start if held else until))
        if self._api in ("responses", "messages"):
            self._sent_events += [each.data for each in out if each.data]
        elif not self._has_role:
            choices = (choice for each in out if each.data for choice in each.data.get("choices") or ())
            self._has_role = any((each.get("delta") or {}).get("role") for each in choices)
        return b"".join(each.raw for each in out)

    def finish(self, notes: Mapping[int, Json], held: Mapping[int, Json]) -> bytes:
        """The rest of the stream. `notes` are of the answers that passed, and `held` of those that did not."""
        if not held:
            return b"".join(self._rest(notes))
        if self._api in ("chat", "completions"):
            return b"".join([*map(encode_event, self._events_by_choice(notes, held)), _DONE])
        out, sent = self.release(self.sent), self.text[: self.sent]
        if self._api == "responses":
            closing = self._fallback.response_events(self._envelope, self._sent_events, sent, held[0])
        else:
            usage = next((each["usage"] for each in self._waiting() if each.get("type") == "message_delta"), None)
            closing = self._fallback.message_events(self._sent_events, sent, usage, held[0])
        return out + b"".join(map(encode_event, closing))

    def _waiting(self) -> list[Json]:
        return [each.frame.data for each in self._held if each.frame.data]

    def _events_by_choice(self, notes: Mapping[int, Json], held: Mapping[int, Json]) -> Iterator[Json]:
        """The held events, one choice after another, since clients expect choices in order."""
        events = self._waiting()
        for index in sorted({*notes, *held}):
            if index in held:
                sent, has_role = self.text[: self.sent], self._has_role and index == 0
                yield from self._fallback.chunk(self._envelope, index, sent, held[index], has_role)
                continue
            for event in events:
                if choices := [each for each in event.get("choices") or () if (each.get("index") or 0) == index]:
                    note = {"doubtline": notes[index]} if choices[-1].get("finish_reason") else {}
                    yield event | {"choices": choices} | note
        yield from [each | {"choices": []} for each in events if each.get("usage")][-1:]

    def _rest(self, notes: Mapping[int, Json]) -> Iterator[bytes]:
        unsent_notes, last = dict(notes), next(reversed(self._waiting()), None)
        for (raw, event), _, _ in self._held:
            if not (self.is_readable and event and unsent_notes):
                yield raw
            elif self._api == "responses" and isinstance(event.get("response"), dict) and event is last:
                yield encode_event(event | {"response": event["response"] | {"doubtline": unsent_notes.pop(0)}})
            elif event.get("type") == "message_delta":
                yield encode_event(event | {"doubtline": unsent_notes.pop(0)})
            else:
                ended = [each.get("index") or 0 for each in event.get("choices") or () if each.get("finish_reason")]
                ending_notes = [unsent_notes.pop(each) for each in ended if each in unsent_notes]
                yield encode_event(event | {"doubtline": ending_notes[0]}) if ending_notes else raw
        yield from (b"\n\n" + comment(each) for each in unsent_notes.values())  # no event ended these answers

    def _due(self, event: Json, start: int) -> float:
        if self._api == "responses":
            return self._due_in_response(event)
        if self._api == "messages":
            return self._due_in_message(event)
        choices = event.get("choices") or ()
        for choice in choices:
            delta = choice.get("delta") or {}
            self._by_sentence &= not (choice.get("index") or isinstance(delta.get("content"), list))  # parts stay whole
            if choice.get("finish_reason") or any(map(delta.get, ("tool_calls", "function_call", "audio"))):
                return inf
        return self.length if self._by_sentence and "error" not in event and (choices or not start) else inf

    def _due_in_response(self, event: Json) -> float:
        kind, part = event.get("type", ""), (event.get("item") or event.get("part") or {}).get("type", "")
        if kind in ("response.output_text.delta", "response.output_text.annotation.added"):
            return self.length
        if _BEFORE_TEXT.fullmatch(kind) or part.startswith("reasoning") or _HOSTED.match(part or kind):
            return 0
        if part not in ("message", "output_text") and kind != "response.output_text.done":
            return inf
        texts = [
            event.get("text") or "",
            *(each.get("text") or each.get("refusal") or "" for each in text_parts(event)),
        ]
        if any(each not in self.text for each in texts):  # it came in no delta, so no sentence's check has read it
            return inf
        return self._due_with_next_text() if kind.endswith(".added") else self.length

    def _due_in_message(self, event: Json) -> float:
        kind = event.get("type")
        if kind in ("message_start", "ping"):
            return 0
        if kind == "content_block_start":
            block = event["content_block"]
            if block["type"] == "text":
                return self.length if block.get("text") else self._due_with_next_text()
            is_aside = block["type"].endswith(("thinking", "_tool_result")) or block["type"] in SERVER_CALLS
            return self.length if is_aside else inf
        return self.length if kind in ("content_block_delta", "content_block_stop") else inf

    def _due_with_next_text(self) -> int:
        """The answer's length once its next character has come, counting the line break after any earlier text."""
        return self.length + 1 + bool(self.length)

    def _with_text(self, event: Json, text: str, is_rest: bool) -> Frame:
        """One part of a split event. The logprobs cover the event's whole text, so they go with the last part."""
        if self._api == "responses":
            event = event | {"delta": text} | ({} if is_rest else {"logprobs": []})
        elif self._api == "messages":
            event = event | {"delta": event["delta"] | {"text": text}}
        else:
            choice = event["choices"][0]
            delta = choice.get("delta") or {}
            new_text = {"content" if delta.get("content") else "refusal": text}
            part = (
                {"text": text} if self._api == "completions" else {"delta": new_text if is_rest else delta | new_text}
            )
            event = event | {"choices": [(choice if is_rest else {"index": 0, "finish_reason": None}) | part]}
        return Frame(encode_event(event), event)
