"""Facts about the user's requests, the calls so far, and their results."""

import re

from doubtline.schemas.state import Turn
from doubtline.streams.detect.calls.outcomes import HEAD_CHARS, QUOTE_CHARS, effect_of, has_english_reason, outcome_of
from doubtline.streams.detect.calls.records import is_screen, lists_in, marks_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import classes_in, stems
from doubtline.streams.detect.checks.tool_use import choices, goal
from doubtline.streams.detect.checks.tool_use.facts.builder import FactBuilder

_MAX_VALUE_CHARS = 100  # A longer argument is free text, and names nothing.
_NOTICE_CHARS = 500  # In a longer result, one sentence may be about anything.
_DONE = re.compile(r"(?:[A-Za-z]+ed|sent|paid)(?![a-z])(?!\W{1,4}(?:\[\]|false|null|0\b|no\b))", re.I)
_SOME_DONE = re.compile(r'"(?!fail|reject|bounc|un|not)[a-z]+(?:ed|ent|aid)": ?(?:[1-9]|\[[^\]])')
_BARE = re.compile(r"\W*(?:ok|done|success)\W*(?:true\W*)?", re.I)
_KEY = re.compile(r'"\w+"\s*:')


def write(builder: FactBuilder) -> None:
    case, trace = builder.case, builder.trace
    builder.flags(
        has_context=case.message.context is not None or case.retrieval.current,
        whole=builder.is_whole,
        has_tools=builder.has_tools,
    )
    events: list[Turn | TracedCall] = [*builder.requests, *trace.history]
    for event in sorted(events, key=lambda event: event.turn):
        if isinstance(event, TracedCall):
            _result(builder, event, write_call(builder, event, f"turn {event.turn} ({event.name} call)"))
        else:
            _request(builder, event.turn, event.text)


def _request(builder: FactBuilder, turn: int, text: str) -> None:
    entity = builder.entity(f"turn {turn}", text.strip())
    is_readable = builder.can_read(text[: goal.REQUEST_CHARS], "the user's request")
    request = goal.read_request(text) if is_readable else goal.UserRequest(marks_of(text), flags=("unread",))
    builder.add("request", entity)
    builder.flags(entity, **dict.fromkeys(request.flags, True))
    builder.values("wants", entity, request.verbs)
    builder.values("word", entity, request.wanted)
    builder.values("unwanted", entity, request.unwanted)


def write_call(builder: FactBuilder, call: TracedCall, source: str) -> int:
    is_own = call.turn == builder.case.message.turn
    entity = builder.entity(source, call.text, call.name, call=call if is_own else None)
    reading, effect = call.reading, effect_of(call)
    builder.calls.append(entity)
    builder.add("call", entity, call.name)
    builder.add("turn", entity, call.turn)
    builder.add("effect", entity, effect)
    builder.add("signature", entity, builder.number(reading.signature))
    builder.flags(entity, command=reading.command, on_screen=reading.is_interface, waits=reading.waits)
    builder.values("does", entity, reading.verbs)
    if effect != "read" or call.turn > builder.asked_at:
        builder.values("word", entity, reading.words)
        for key, value in reading.arguments:
            builder.add("argument", entity, key, value[:QUOTE_CHARS])
            if re.fullmatch(r"-?\d{1,9}(?:\.\d+)?", value):  # clingo's integers have 32 bits.
                builder.add("number", entity, key, round(float(value)))
            if 1 < len(value) < _MAX_VALUE_CHARS and builder.asked.holds(value):
                builder.add("asked_for", value)
    return entity


def _result(builder: FactBuilder, call: TracedCall, call_entity: int) -> None:
    if call.result is None:
        return
    outcome, is_fresh = outcome_of(call.result, call.reading), call.turn > builder.asked_at
    entity = builder.observed(call, outcome.quote)
    builder.add("result", entity, call_entity)
    builder.add("content", entity, builder.number(call.result))
    builder.flags(entity, failed=outcome.failed, transient=outcome.is_transient, pending=outcome.is_pending)
    builder.flags(entity, lasting=outcome.is_lasting, moot=outcome.is_moot, bare=_BARE.fullmatch(outcome.quote))
    # Only the rules on repeats need to know whether a result might say "try later" in another language.
    if any(own.reading.signature == call.reading.signature for own in builder.trace.current):
        values = _KEY.sub("", outcome.quote)
        is_readable = not stems(values) or has_english_reason(outcome.quote) or builder.can_read(values, "a result")
        builder.flags(entity, unread=not is_readable)
    if outcome.failed or is_fresh or call.reading.effect != "read":
        builder.values("word", entity, stems(outcome.quote))
    if outcome.failed:
        builder.flags(entity, partial=_SOME_DONE.search(outcome.quote))
        builder.values("figure", entity, marks_of(outcome.quote).difference(stems(outcome.quote), marks_of(call.text)))
    if effect_of(call) != "read":
        builder.values("reports", entity, classes_in(" ".join(_DONE.findall(call.result[:HEAD_CHARS]))))
    if is_fresh and call.result_turn not in builder.case.retrieval.turns:  # Passages speak of many other things.
        _obstacles(builder, call, call.result, entity)


def _obstacles(builder: FactBuilder, call: TracedCall, text: str, result: int) -> None:
    named = {name for own in builder.trace.current for names in choices.named_by(own.reading) for name in names}
    task = builder.goal.wanted.union(builder.goal.verbs, *(own.reading.words for own in builder.trace.current))
    for obstacle in goal.obstacles_in(text):
        if obstacle.action and task.isdisjoint({*stems(obstacle.action), *classes_in(obstacle.action)}):
            continue  # The obstacle is to a different action.
        entity = builder.observed(call, obstacle.quote)
        builder.add("obstacle", entity, result)
        builder.values("word", entity, obstacle.about)
        builder.flags(entity, in_prose=obstacle.is_prose and len(text) < _NOTICE_CHARS and not is_screen(text))
        builder.values("way_round", entity, goal.openings_in(text) - obstacle.about)
        for items in lists_in(text):
            holders = {index for index, item in enumerate(items) if obstacle.quote in item.quote}
            picked = choices.picks(named, items)
            # Lines of text, or a list of notes, are records only if the response picks among them.
            are_records = picked or all(item.quote.startswith("{") for item in items)
            builder.flags(entity, of_another=holders and are_records and holders.isdisjoint(picked))
