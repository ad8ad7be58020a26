"""Follows reasoning that a server leaves inside a streamed answer's text."""

from cachetools import LRUCache

from doubtline.connectors.llm.answers import Answers
from doubtline.connectors.llm.request import ApiRequest
from doubtline.streams.detect.text.reasoning import closing_mark, reasoning_spans
from doubtline.streams.detect.text.segments import Span

_OVERLAP = 48  # characters; more than the longest mark, which may come in several pieces
_PLAIN_ANSWERS = 20  # after this many in a row with no unmarked reasoning, a model is assumed not to use it
_CACHED_MODELS = 1000
_SWITCHES = "chat_template_kwargs", "reasoning_effort", "reasoning", "thinking"  # these turn reasoning on and off


class InlineReasoning:
    """Reads the whole text again only when a mark may have come, so that a long stream takes linear time."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._tail, self._length = "", 0
        self._spans: list[Span] = []
        self.is_open = False  # the text so far ends inside reasoning

    @property
    def spans(self) -> list[Span]:
        return [*self._spans[:-1], (self._spans[-1][0], self._length)] if self.is_open else self._spans

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        recent = self._tail + text
        self._tail = recent[-_OVERLAP:]
        if "<|" in recent or reasoning_spans(recent.replace("`", "")) or self._is_closed_by(recent):
            whole = "".join(self._pieces)
            self._pieces, self._spans = [whole], reasoning_spans(whole)
            self.is_open = bool(closing_mark(whole))

    def _is_closed_by(self, recent: str) -> bool:
        """After an opening mark in mid-line, `reasoning_spans` would take a closing one for ordinary text."""
        return self.is_open and any(each in recent for each in ("</", "[/", "◁/", "|>"))


class ReasoningModels:
    """Which models start their answers with unmarked reasoning, because their chat template has the opening mark.

    A stream reveals this only at its closing mark, so it is learned from the model's earlier answers.
    """

    def __init__(self) -> None:
        # For each model, the answers in a row with no unmarked reasoning; -1 if the last answer had some.
        self._plain_streaks: LRUCache[int, int] = LRUCache(_CACHED_MODELS)

    def starts_in_reasoning(self, request: ApiRequest, answers: Answers) -> bool | None:
        """Whether this request's answer starts with unmarked reasoning. None if that is not known."""
        if isinstance(prompt := request.fields.get("prompt"), str) and _ends_in_opening_mark(prompt):
            return True
        count = self._plain_streaks.get(_key(request, answers), 0)
        return True if count < 0 else False if count >= _PLAIN_ANSWERS else None

    def learn(self, request: ApiRequest, answers: Answers) -> None:
        if (answer := answers.by_index.get(0)) and answer.is_finished and answer.text:
            text, key = "".join(answer.text), _key(request, answers)
            spans = reasoning_spans(text)
            is_unmarked = bool(spans) and not reasoning_spans(text[: min(spans[0][1] - 1, spans[0][0] + _OVERLAP)])
            self._plain_streaks[key] = -1 if is_unmarked else max(0, self._plain_streaks.get(key, 0)) + 1


def _key(request: ApiRequest, answers: Answers) -> int:
    return hash(repr([answers.model, *map(request.fields.get, _SWITCHES)]))


def _ends_in_opening_mark(prompt: str) -> bool:
    """A mark opens reasoning only at the start of a line, so each suffix of the prompt is tried as a line."""
    tail = prompt.rstrip()[-_OVERLAP:]
    return any(closing_mark(tail[start:]) for start in range(len(tail)))
