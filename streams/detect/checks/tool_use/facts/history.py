"""The goal, the calls so far, and what came of them."""

import re

from doubtline.streams.detect.calls.outcomes import effect_of, outcome_of
from doubtline.streams.detect.calls.records import lists_in
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import classes_in, stems
from doubtline.streams.detect.checks.tool_use import choices, goal
from doubtline.streams.detect.checks.tool_use.facts.builder import QUOTE, FactBuilder
from doubtline.streams.detect.evidence.prompts import frame_sentences

_REQUESTS = 3  # the latest
_REPORTED = re.compile(r"(?:[A-Za-z]+ed|sent|paid)(?![a-z])(?!\W{1,4}(?:\[\]|false|null|0\b|no\b))", re.I)
_TOOLS = re.compile(r"\b(?:tools?|functions?|agent)\b|\b[a-z]+_[a-z]+\b", re.I)


def write(builder: FactBuilder) -> None:
    trace = builder.trace
    prompts = [each for each in builder.case.earlier if each.role == "system"]
    told = (
        " ".join(frame_sentences(each.text)) if each.turn in builder.case.retrieval.turns else each.text
        for each in prompts
    )
    is_told_of_tools = bool(builder.case.message.offered_tools) or any(map(_TOOLS.search, told))
    builder.flags(
        has_context=builder.case.message.context is not None or builder.case.retrieval.current,
        whole=builder.is_whole,
        has_tools=trace.history or trace.current or is_told_of_tools,
    )
    requests = {each.turn: each.text for each in trace.requests[-_REQUESTS:]}
    for call in trace.history:
        for turn in [each for each in requests if each < call.turn]:
            _request(builder, turn, requests.pop(turn))
        _result(builder, call, write_call(builder, call, f"turn {call.turn} ({call.name} call)"))
    for turn, text in requests.items():
        _request(builder, turn, text)


def _request(builder: FactBuilder, turn: int, text: str) -> None:
    thing, request = builder.thing(f"turn {turn}", text.strip()), goal.read_request(text)
    builder.add("request", thing)
    builder.flags(thing, **dict.fromkeys(request.manner, True))
    builder.each("wants", thing, request.verbs)
    builder.each("word", thing, request.wanted)
    builder.each("unwanted", thing, request.unwanted)


def write_call(builder: FactBuilder, call: TracedCall, source: str) -> int:
    thing = builder.thing(source, call.text, call.name, call=call if call.turn == builder.case.message.turn else None)
    reading, effect = call.reading, effect_of(call)
    builder.calls.append(thing)
    builder.add("call", thing, call.name)
    builder.add("turn", thing, call.turn)
    builder.add("effect", thing, effect)
    builder.add("signature", thing, builder.number(reading.signature))
    builder.flags(thing, command=reading.command, on_screen=reading.is_interface, waits=reading.waits)
    builder.each("does", thing, reading.verbs)
    if effect != "read" or call.turn > builder.asked_at:
        builder.each("word", thing, reading.words)
        for key, value in reading.arguments:
            builder.add("argument", thing, key, value[:QUOTE])
            if re.fullmatch(r"-?\d{1,9}(?:\.\d+)?", value):
                builder.add("number", thing, key, round(float(value)))
            if 1 < len(value) < 100 and builder.asked.holds(value):
                builder.add("asked_for", value)
    return thing


def _result(builder: FactBuilder, call: TracedCall, of: int) -> None:
    if call.result is None:
        return
    outcome = outcome_of(call.result, call.reading)
    thing = builder.observed(call, outcome.quote)
    builder.add("result", thing, of)
    builder.add("content", thing, builder.number(call.result))
    builder.flags(thing, failed=outcome.failed, transient=outcome.is_transient, pending=outcome.is_pending)
    builder.flags(thing, lasting=outcome.is_lasting, moot=outcome.is_moot)
    if outcome.failed or call.turn > builder.asked_at or call.reading.effect != "read":
        builder.each("word", thing, stems(outcome.quote))
    if effect_of(call) != "read":
        builder.each("reports", thing, classes_in(" ".join(_REPORTED.findall(call.result[:2000]))))
    if (
        call.turn > builder.asked_at and call.result_turn not in builder.case.retrieval.turns
    ):  # passages tell of other things
        _obstacles(builder, call, call.result, thing)


def _obstacles(builder: FactBuilder, call: TracedCall, text: str, result: int) -> None:
    for obstacle in goal.obstacles_in(text):
        thing = builder.observed(call, obstacle.quote)
        builder.add("obstacle", thing, result)
        builder.each("word", thing, obstacle.about)
        builder.flags(thing, in_prose=obstacle.is_prose and len(text) < 500)
        builder.each("way_round", thing, goal.openings_in(text) - obstacle.about)
        named = {name for each in builder.trace.current for names in choices.named_by(each.reading) for name in names}
        for records in lists_in(text):
            holders = {index for index, each in enumerate(records) if obstacle.quote in each.quote}
            picked = choices.picks(named, records)
            # Lines of text, or a list of notes, are records only if the response picks among them.
            are_records = picked or all(each.quote.startswith("{") for each in records)
            builder.flags(thing, of_another=holders and are_records and holders.isdisjoint(picked))
