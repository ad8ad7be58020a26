"""The calls in a conversation, each with its result: from tool messages, or from the text of a ReAct agent."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from doubtline.schemas.events import CallSpan, Message
from doubtline.schemas.state import Turn
from doubtline.streams import limits
from doubtline.streams.detect.calls.reading import ParsedCall, read_call
from doubtline.streams.detect.text.reasoning import blanked, reasoning_spans, without_reasoning
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.detect.text.tagged_calls import tagged_calls, tagged_results
from doubtline.streams.detect.text.words import word_set

# These bound the rules' work on one answer, however long the run is.
_LATEST_CALLS = 60
_OLDER_WRITES = 140  # A claim that something was done may refer to a call from long before.
_MAX_THOUGHTS = 5  # The last reasoning blocks of a message hold its decision.
_ARGUMENT_CHARS = 20_000  # Longer arguments are a pasted file.
_OPENING_CHARS = 2000  # A ReAct message has its first "Thought" within this many characters.

_ACTION = re.compile(
    r"^[ \t]*Action(?: \d+)?: *`?(?P<name>[\w.-]+)`?[ \t]*"
    r"(?:[\[(](?P<inline>.*)[\])]`?[ \t]*$|\s+Action Input: *(?P<input>[^\n]*)|(?P<bare>[^\n]*))",
    re.M,
)
_THOUGHT = re.compile(r"^[ \t]*Thought(?: \d+)?: *([^\n]*)", re.M)
_TAG = re.compile(r"^<\w+>|</\w+>$")
_OBSERVATION = re.compile(r"\s*(?:Observation(?: \d+)?|Tool (?:result|output)|Result): *", re.I)
_FINAL_ACTIONS = word_set("finish answer final_answer respond reply done")


@dataclass(frozen=True)
class TracedCall:
    turn: int
    name: str
    text: str  # its arguments, verbatim
    result: str | None = None
    result_turn: int = 0
    index: int | None = None  # among the message's own tool calls
    offset: int | None = None  # of its arguments in the message's text, if it was written there between tags

    @property
    def reading(self) -> ParsedCall:
        return read_call(self.name, self.text[:_ARGUMENT_CHARS])

    def place(self, answer: str, start: int = 0, end: int = 0) -> tuple[Span, CallSpan | None]:
        """Where a finding points, for this part of the arguments or else the whole call."""
        if self.offset is not None and self.text:
            return (self.offset + start, self.offset + (end or len(self.text))), None
        return (0, len(answer)), None if self.index is None else CallSpan(self.index, self.name, start, end)


@dataclass(frozen=True)
class Trace:
    history: list[TracedCall]
    current: list[TracedCall]
    requests: list[Turn]  # the users' messages, without tool results that were sent in the user role
    thoughts: list[str]
    silent: list[tuple[int, int]]  # the spans of the message's ReAct thoughts and actions, which are not for the user
    is_whole: bool

    def is_repeat(self, call: TracedCall) -> bool:
        return any(earlier.reading.signature == call.reading.signature for earlier in self.history)

    def is_silent(self, position: int) -> bool:
        return any(start <= position < end for start, end in self.silent)


def trace_of(earlier: Sequence[Turn], message: Message) -> Trace:
    history: list[TracedCall] = []
    requests: list[Turn] = []
    unanswered: dict[str | int, int] = {}
    for turn in earlier:
        results = [turn.text] if turn.role == "tool" else _written_results(turn.text) if turn.role == "user" else []
        if turn.role == "assistant":
            calls = [(call.id, TracedCall(turn.turn, call.name, call.arguments)) for call in turn.tool_calls]
            unanswered = {}
            written = _written_calls(turn.turn, without_reasoning(turn.text)) if not calls else ()
            for name, call in calls or [("", call) for call in written]:
                unanswered[name if name and name not in unanswered else len(history)] = len(history)
                history.append(call)
        elif unanswered and results:
            for result in results[: len(unanswered)]:
                index = unanswered.pop(turn.tool_call_id if turn.tool_call_id in unanswered else next(iter(unanswered)))
                history[index] = replace(history[index], result=result, result_turn=turn.turn)
        elif turn.role == "tool":  # the call for this result was trimmed from the history
            history.append(TracedCall(turn.turn, "tool", "", turn.text, turn.turn))
        elif turn.role == "user":
            requests.append(turn)
    current = [
        TracedCall(message.turn, call.name, call.arguments, index=index)
        for index, call in enumerate(message.tool_calls)
    ]
    spans = reasoning_spans(message.content)
    text = blanked(message.content, spans)[: limits.ANSWER_CHARACTERS]
    inline = [_TAG.sub("", message.content[start:end]) for start, end in spans[-_MAX_THOUGHTS:]]
    thinking = list(_THOUGHT.finditer(text))
    acting = list(filter(_is_call, _ACTION.finditer(text)))
    writes = [call for call in history[:-_LATEST_CALLS] if call.reading.effect != "read"]
    return Trace(
        [*writes[-_OLDER_WRITES:], *history[-_LATEST_CALLS:]],
        (current or list(_written_calls(message.turn, text)))[:_LATEST_CALLS],
        requests,
        list(filter(None, (message.reasoning, *inline, *(match[1] for match in thinking)))),
        [match.span() for match in (*thinking, *acting)],
        len(writes) <= _OLDER_WRITES and len(current) <= _LATEST_CALLS,
    )


def _is_call(match: re.Match[str]) -> bool:
    """Minutes of a meeting also have lines that start "Action:"."""
    is_react = match["bare"] is None or "Thought" in match.string[:_OPENING_CHARS]
    return is_react and match["name"].lower() not in _FINAL_ACTIONS


def _written_results(text: str) -> list[str]:
    observed = _OBSERVATION.match(text)
    return [text[observed.end() :]] if observed else tagged_results(text)


def _written_calls(turn: int, text: str) -> Iterator[TracedCall]:
    for call in tagged_calls(text):
        yield TracedCall(turn, call.name, text[slice(*call.arguments)], offset=call.arguments[0])
    for match in filter(_is_call, _ACTION.finditer(text)) if "Action" in text else ():
        yield TracedCall(turn, match["name"], (match["inline"] or match["input"] or match["bare"] or "").strip())
