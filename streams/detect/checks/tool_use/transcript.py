"""Writes an agent's message, and what led to it, as a pair that the verifier can read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from doubtline.streams.detect.calls.outcomes import outcome_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use.choices import choices_of
from doubtline.streams.detect.evidence.index import full_stop
from doubtline.streams.detect.text.claims import Statement, spoken
from doubtline.streams.ports.verifier import Pair

# Characters of each part. The model's time grows with their sum.
_HISTORY, _REQUEST, _RESULT, _ARGUMENTS, _EARLIER_ANSWER = 760, 240, 420, 110, 110
_REASONING, _ANSWER, _CALL, _CHOSEN = 360, 300, 200, 110
_RAW_RESULT = 4 * _RESULT  # characters read from a result, before its syntax is removed
_NAME_CHARS = 60
_MIN_PART_CHARS = 60  # A shorter piece of a turn says nothing.
_MAX_CALLS = 3  # shown from the message being checked
_OLDER_TOOLS = 6  # older tools are listed by name, since a claim may refer to them
_SYNTAX = re.compile(r'\\[nt]|["{}\[\]\\*`_|]')  # JSON and Markdown syntax costs many tokens, and says little.


@dataclass(frozen=True, slots=True)
class ActionTranscript:
    pair: Pair
    statements: tuple[Statement, ...]  # the answer's statements that are in the pair
    seen: float  # the share of the message, or of its relevant results, that is in the pair: whichever is less


class _Part(NamedTuple):
    turn: int
    label: str
    text: str
    is_result: bool = False


def transcript_of(case: CheckInput) -> ActionTranscript:
    trace = case.trace
    said = [each for each in case.statements if not trace.is_silent(each.start)]
    kept = [each for each in said if each.end - said[0].start <= _ANSWER] or said[:1]
    calls = [_own_call(case, call) for call in trace.current[:_MAX_CALLS]]
    message = " ".join(["Assistant:", *(full_stop(_plain(each.quote[:_ANSWER])) for each in kept), *calls])
    history, seen = _history(case)
    if reasoning := " ".join(trace.thoughts).strip():
        history += f" Reasoning: {_tail(reasoning, _REASONING)}"
    own = (len(kept) + len(calls)) / max(1, len(said) + len(trace.current))
    return ActionTranscript((history, message), tuple(kept), min(seen, own))


def _history(case: CheckInput) -> tuple[str, float]:
    """The user's request with the latest turns that fit, and the share of the relevant results that they hold."""
    trace = case.trace
    asked = trace.requests[-1] if trace.requests else None
    asked_at, request = (asked.turn, asked.text) if asked else (-1, "")
    parts = [_Part(asked_at, "User:", _tail(request, _REQUEST))] if asked else []
    shown = sum(len(part.text) for part in parts)
    room, first_shown = _HISTORY - shown, case.message.turn
    # An answer with no call since the request rests on the calls before it.
    since = asked_at if trace.current or any(call.turn > asked_at for call in trace.history) else -1
    for part in _latest_first(case, asked_at):
        if room < _MIN_PART_CHARS:
            break
        parts.insert(0, part := part._replace(text=part.text[:room]))
        room, first_shown = room - len(part.label) - len(part.text), part.turn
        shown += len(part.text) if part.is_result and part.turn > since else 0

    lines = [f"{part.label} {full_stop(part.text)}" for part in sorted(parts, key=lambda part: part.turn)]
    if older := list(dict.fromkeys(_name(call) for call in reversed(trace.history) if call.turn < first_shown)):
        lines.insert(0, f"Earlier calls: {', '.join(older[:_OLDER_TOOLS])}.")
    if not trace.history:
        lines.append("No tool was called.")
    size = len(request) + sum(_size(call.result or "") for call in trace.history if call.turn > since)
    return " ".join(lines), min(1.0, shown / max(1, size))


def _size(result: str) -> int:
    return len(_plain(result)) if len(result) < _RAW_RESULT else len(result)


def _latest_first(case: CheckInput, asked_at: int) -> Iterator[_Part]:
    requests = {turn.turn for turn in case.trace.requests}
    for turn in reversed(case.earlier):
        calls = [call for call in case.trace.history if call.turn == turn.turn]
        for call in reversed(calls):
            yield _Part(turn.turn, f"Called {_with_arguments(call, _ARGUMENTS)}. Result:", _result(call), True)
        if turn.turn in requests and turn.turn != asked_at:
            yield _Part(turn.turn, "User:", _tail(turn.text, _REQUEST))
        elif turn.role == "assistant" and not calls:
            # An earlier question shows what a "yes" agrees to. The history check covers other earlier statements.
            if "?" in (ending := _tail(spoken(turn.text).rstrip(), _EARLIER_ANSWER)):
                yield _Part(turn.turn, "Assistant:", ending)
        elif turn.role == "system" and len(turn.text) <= _REQUEST:  # a part of a long policy would mislead
            yield _Part(turn.turn, "System:", _plain(turn.text))


def _result(call: TracedCall) -> str:
    """The start of the result or, for a long failure, the words that show the failure."""
    if not call.result:
        return "none"
    text, outcome = _plain(call.result[:_RAW_RESULT]), outcome_of(call.result, call.reading)
    return _plain(outcome.quote) if outcome.failed and len(text) > _RESULT else text[:_RESULT] or "empty"


def _own_call(case: CheckInput, call: TracedCall) -> str:
    """The model cannot compare ids, so the text says that a call is a repeat, and which record an id stands for."""
    text = f"{'Repeats' if case.trace.is_repeat(call) else 'Calls'} {_with_arguments(call, _CALL)}."
    choice = next(choices_of(call.reading, case.trace.history), None)
    chosen = _plain(choice.items[choice.chosen].text).lstrip("; ")[:_CHOSEN] if choice else ""
    return f"{text} It chose: {full_stop(chosen)}" if chosen else text


def _name(call: TracedCall) -> str:
    return _plain(call.name[:_NAME_CHARS])


def _with_arguments(call: TracedCall, most: int) -> str:
    arguments = ", ".join(f"{key} {value[:most]}".strip() for key, value in call.reading.arguments)
    return f"{_name(call)} ({_plain(arguments)[:most]})"


def _tail(text: str, most: int) -> str:
    return _plain(text if len(text) <= most else text[-most:].partition(" ")[2])


def _plain(text: str) -> str:
    return " ".join(_SYNTAX.sub(" ", text).split()).replace(" :", ":").replace(" ,", ",")
