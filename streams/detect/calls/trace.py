"""The calls in a conversation, each with its result: from tool messages, or from the text of a ReAct agent."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from doubtline.schemas.events import Message
from doubtline.schemas.state import Turn
from doubtline.streams import limits
from doubtline.streams.detect.calls.reading import ParsedCall, read_call
from doubtline.streams.detect.text.reasoning import blanked, reasoning_spans, without_reasoning
from doubtline.streams.detect.text.tagged_calls import tagged_calls, tagged_results
from doubtline.streams.detect.text.words import word_set

CALLS = 60  # the latest, in a long run
DEEDS = 140  # of the calls before those, the latest that may have changed something

_ACTION = re.compile(
    r"^[ \t]*Action(?: \d+)?: *`?(?P<name>[\w.-]+)`?[ \t]*"
    r"(?:[\[(](?P<inline>.*)[\])]`?[ \t]*$|\s+Action Input: *(?P<input>[^\n]*)|(?P<bare>[^\n]*))",
    re.M,
)
_THOUGHT = re.compile(r"^[ \t]*Thought(?: \d+)?: *([^\n]*)", re.M)
_THOUGHTS = 5  # the last stretches of reasoning in one message
_OBSERVATION = re.compile(r"\s*(?:Observation(?: \d+)?|Tool (?:result|output)|Result): *", re.I)
_SPEAKING = word_set("finish answer final_answer respond reply done")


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
        return read_call(self.name, self.text[:20_000])


@dataclass(frozen=True)
class Trace:
    history: list[TracedCall]
    current: list[TracedCall]
    requests: list[Turn]  # what users said, less any observations that came in their name
    thoughts: list[str]
    silent: list[tuple[int, int]]  # the parts of the message's text that are thought or action, and not said to anyone
    is_whole: bool


def trace_of(earlier: Sequence[Turn], message: Message) -> Trace:
    history: list[TracedCall] = []
    requests: list[Turn] = []
    waiting: dict[str | int, int] = {}
    for turn in earlier:
        results = [turn.text] if turn.role == "tool" else _written_results(turn.text) if turn.role == "user" else []
        if turn.role == "assistant":
            calls = [(each.id, TracedCall(turn.turn, each.name, each.arguments)) for each in turn.tool_calls]
            waiting = {}
            for name, call in calls or [("", each) for each in _written_calls(turn.turn, without_reasoning(turn.text))]:
                waiting[name if name and name not in waiting else len(history)] = len(history)
                history.append(call)
        elif waiting and results:
            for result in results[: len(waiting)]:
                index = waiting.pop(turn.tool_call_id if turn.tool_call_id in waiting else next(iter(waiting)))
                history[index] = replace(history[index], result=result, result_turn=turn.turn)
        elif turn.role == "tool":  # its call was trimmed away
            history.append(TracedCall(turn.turn, "tool", "", turn.text, turn.turn))
        elif turn.role == "user":
            requests.append(turn)
    current = [
        TracedCall(message.turn, each.name, each.arguments, index=index)
        for index, each in enumerate(message.tool_calls)
    ]
    spans = reasoning_spans(message.content)
    text = blanked(message.content, spans)[: limits.ANSWER_CHARACTERS]
    inline = [message.content[start:end] for start, end in spans[-_THOUGHTS:]]
    thinking = list(_THOUGHT.finditer(text))
    acting = [each for each in _ACTION.finditer(text) if _is_call(each)]
    # However long the run, a claim that something was done is held to every call that could have done it.
    deeds = [call for call in history[:-CALLS] if call.reading.effect != "read"]
    return Trace(
        [*deeds[-DEEDS:], *history[-CALLS:]],
        (current or list(_written_calls(message.turn, text)))[:CALLS],
        requests,
        [each for each in (message.reasoning, *inline, *(match[1] for match in thinking)) if each],
        [each.span() for each in (*thinking, *acting)],
        len(deeds) <= DEEDS and len(current) <= CALLS,
    )


def _is_call(match: re.Match[str]) -> bool:
    """Minutes of a meeting also have lines that start "Action:"."""
    return match["name"].lower() not in _SPEAKING and (match["bare"] is None or "Thought" in match.string[:2000])


def _written_results(text: str) -> list[str]:
    observed = _OBSERVATION.match(text)
    return [text[observed.end() :]] if observed else tagged_results(text)


def _written_calls(turn: int, text: str) -> Iterator[TracedCall]:
    for each in tagged_calls(text):
        yield TracedCall(turn, each.name, text[slice(*each.arguments)], offset=each.arguments[0])
    for match in filter(_is_call, _ACTION.finditer(text)) if "Action" in text else ():
        yield TracedCall(turn, match["name"], (match["inline"] or match["input"] or match["bare"] or "").strip())
