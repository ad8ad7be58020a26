"""Follows one response: scores its tokens, adds the scores for the client, and builds its events. It does no I/O."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from doubtline.connectors.llm.answers import Answers, GeneratedAnswer, Update
from doubtline.connectors.llm.chat import read_logprobs
from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.exchange import Exchange
from doubtline.connectors.llm.request import ApiRequest
from doubtline.connectors.llm.responses import text_parts
from doubtline.connectors.llm.thinking import InlineReasoning, ReasoningModels
from doubtline.schemas.events import Token, TokenChunk, Transcript
from doubtline.streams.detect import confidence
from doubtline.streams.detect.text.reasoning import reasoning_spans
from doubtline.streams.policy import Tokens

_CHUNK_TOKENS = 16
_CHUNK_SECONDS = 0.25


@dataclass(slots=True)
class _StreamState:
    logprobs: list[float] = field(default_factory=list)  # the usable ones that the client was shown
    unsent: list[Token] = field(default_factory=list)
    sent: int = 0
    offset: int = 0
    due: float = 0.0
    reasoning: InlineReasoning = field(default_factory=InlineReasoning)
    is_reasoning: bool = False  # whether the last tokens were reasoning
    sent_at_reset: int = 0  # tokens, when the worker's window was last emptied
    length: int = 0  # of the text that has been seen


class ResponseWatcher:
    def __init__(
        self,
        request: ApiRequest,
        exchange: Exchange,
        settings: Tokens,
        reasoning_models: ReasoningModels,
        on_chunk: Callable[[TokenChunk], object],
    ) -> None:
        self._request, self._exchange, self._settings, self._on_chunk = request, exchange, settings, on_chunk
        self._reasoning_models, self._should_annotate = reasoning_models, request.asks_for_logprobs
        self._starts_in_reasoning: bool | None = None
        self.has_read = False  # whether an answer or an error has been seen
        self._is_streamed = bool(request.fields.get("stream"))
        self._answers = Answers()
        self._streams: dict[int, _StreamState] = defaultdict(_StreamState)

    def see(self, event: Json) -> None:
        """Changes the event in place."""
        for update in self._answers.add(event):
            answer, holder = update.answer, update.holder
            stream = self._streams[answer.index]
            if update.tokens and self._should_annotate:
                self._annotate(holder["logprobs"], update.tokens, stream.logprobs)
            if answer.is_finished and self._request.api != "messages":  # that API has no logprobs
                holder["sequence_hallucination_info"] = self._summary(answer)
            if self._is_streamed:
                self._follow_reasoning(update, stream)
                self._collect(update, stream)
        self.has_read |= bool(self._answers.by_index or event.get("error"))
        if self._request.api == "responses" and self._should_annotate:  # its closing events repeat all logprobs
            for part in text_parts(event):
                self._annotate(part.get("logprobs") or [], read_logprobs(part.get("logprobs"), "logprobs"), [])

    def transcripts(self) -> list[Transcript]:
        self._reasoning_models.learn(self._request, self._answers)
        return self._exchange.transcripts(self._answers)

    def _annotate(self, logprobs: Any, tokens: Sequence[Token], earlier: list[float]) -> None:
        infos: list[Json | None] = []
        for token in tokens:
            if confidence.is_usable(token.logprob):
                earlier.append(token.logprob)
                score = confidence.latest(earlier, self._settings.method, self._settings.window)
                infos.append(_scored(score) | {"token_logprob": token.logprob})
            else:
                infos.append(None)
        if isinstance(logprobs, dict) and "token_logprobs" in logprobs:
            logprobs["hallucination_info"] = infos
        else:
            for entry, info in zip(logprobs["content"] if isinstance(logprobs, dict) else logprobs, infos, strict=True):
                entry["hallucination_info"] = info

    def _summary(self, answer: GeneratedAnswer) -> Json:
        settings = self._settings
        tokens = [] if confidence.are_logits(answer.tokens) else _tokens_outside_reasoning(answer)
        usable = [each.logprob for each in tokens if confidence.is_usable(each.logprob)]
        score = confidence.lowest(usable, settings.method, settings.window) if usable else None
        return _scored(score) | {"method": settings.method, "window_size": settings.window, "tokens": len(usable)}

    def _follow_reasoning(self, update: Update, stream: _StreamState) -> None:
        answer, reasoning = update.answer, stream.reasoning
        if self._starts_in_reasoning is None:
            self._starts_in_reasoning = bool(self._reasoning_models.starts_in_reasoning(self._request, self._answers))
        if answer.length > stream.length:
            reasoning.add(answer.text[-1])
        spans, began, stream.length = reasoning.spans, stream.length, answer.length
        is_presumed = self._starts_in_reasoning and not (spans or answer.reasoning)
        stream.is_reasoning = is_presumed or reasoning.is_open or (bool(spans) and spans[-1][1] > began)
        if stream.is_reasoning:
            # The tokens before these may have been reasoning too. A final chunk empties the worker's window.
            stream.offset, stream.unsent = answer.length, []
            if stream.sent > stream.sent_at_reset:
                self._send(answer, stream, final=True)
            stream.sent_at_reset = stream.sent
        if stream.is_reasoning or answer.is_aside:
            stream.logprobs.clear()

    def _collect(self, update: Update, stream: _StreamState) -> None:
        answer, now = update.answer, time.monotonic()
        if update.is_text and not stream.is_reasoning:
            stream.due = stream.due if stream.unsent else now + _CHUNK_SECONDS
            stream.unsent += [Token(each.text, each.logprob) for each in update.tokens]
        is_due = stream.unsent and (len(stream.unsent) >= _CHUNK_TOKENS or now >= stream.due)
        if is_due or (answer.is_finished and (stream.unsent or stream.sent)):
            self._send(answer, stream, answer.is_finished)

    def _send(self, answer: GeneratedAnswer, stream: _StreamState, final: bool) -> None:
        tokens, subject = tuple(stream.unsent), self._exchange.subject(self._answers, answer.index)
        self._on_chunk(TokenChunk(**subject, index=stream.sent, offset=stream.offset, tokens=tokens, final=final))
        stream.sent += len(tokens)
        stream.offset += sum(len(each.text) for each in tokens)
        stream.unsent = []


def _tokens_outside_reasoning(answer: GeneratedAnswer) -> list[Token]:
    """An answer's tokens hold the model's raw output, even where a parser removed the reasoning from the text."""
    raw_text = "".join(each.text for each in answer.tokens)
    spans = reasoning_spans(raw_text)
    if not spans and answer.reasoning and answer.text:
        spans = [(0, max(0, raw_text.rfind("".join(answer.text).strip())))]
    if not spans:
        return answer.tokens
    is_reasoning = bytearray(len(raw_text) + 1)
    for start, end in spans:
        is_reasoning[start:end] = b"\1" * (end - start)
    ends = accumulate(len(each.text) for each in answer.tokens)
    return [token for token, end in zip(answer.tokens, ends, strict=True) if not is_reasoning[max(0, end - 1)]]


def _scored(score: float | None) -> Json:
    if score is None:
        return {"confidence_score": None, "risk_level": "unchecked"}
    return {"confidence_score": round(score, 4), "risk_level": confidence.band(score)}
