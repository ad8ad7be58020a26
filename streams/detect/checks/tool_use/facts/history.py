"""The goal, the calls so far, and what came of them."""

import re

from doubtline.streams.detect.calls.outcomes import effect_of, outcome_of
from doubtline.streams.detect.calls.records import lists_in
from doubtline.streams.detect.calls.trace import Call
from doubtline.streams.detect.calls.verbs import classes_in, stems
from doubtline.streams.detect.checks.tool_use import choices, goal
from doubtline.streams.detect.checks.tool_use.facts.sheet import QUOTE, FactBuilder
from doubtline.streams.detect.evidence.prompts import frame_sentences

_REQUESTS = 3  # the latest
_REPORTED = re.compile(r"(?:[A-Za-z]+ed|sent|paid)(?![a-z])(?!\W{1,4}(?:\[\]|false|null|0\b|no\b))", re.I)
_TOOLS = re.compile(r"\b(?:tools?|functions?|agent)\b|\b[a-z]+_[a-z]+\b", re.I)


def write(sheet: FactBuilder) -> None:
    trace = sheet.trace
    prompts = [each for each in sheet.case.earlier if each.role == "system"]
    told = (
        " ".join(frame_sentences(each.text)) if each.turn in sheet.case.retrieval.turns else each.text
        for each in prompts
    )
    is_told_of_tools = bool(sheet.case.message.offered_tools) or any(map(_TOOLS.search, told))
    sheet.flags(
        has_context=sheet.case.message.context is not None or sheet.case.retrieval.current,
        whole=sheet.is_whole,
        has_tools=trace.history or trace.current or is_told_of_tools,
    )
    requests = {each.turn: each.text for each in trace.requests[-_REQUESTS:]}
    for call in trace.history:
        for turn in [each for each in requests if each < call.turn]:
            _request(sheet, turn, requests.pop(turn))
        _result(sheet, call, write_call(sheet, call, f"turn {call.turn} ({call.name} call)"))
    for turn, text in requests.items():
        _request(sheet, turn, text)


def _request(sheet: FactBuilder, turn: int, text: str) -> None:
    thing, request = sheet.thing(f"turn {turn}", text.strip()), goal.read_request(text)
    sheet.add("request", thing)
    sheet.flags(thing, **dict.fromkeys(request.manner, True))
    sheet.each("wants", thing, request.verbs)
    sheet.each("word", thing, request.wanted)
    sheet.each("unwanted", thing, request.unwanted)


def write_call(sheet: FactBuilder, call: Call, source: str) -> int:
    thing = sheet.thing(source, call.text, call.name, call=call if call.turn == sheet.case.message.turn else None)
    reading, effect = call.reading, effect_of(call)
    sheet.calls.append(thing)
    sheet.add("call", thing, call.name)
    sheet.add("turn", thing, call.turn)
    sheet.add("effect", thing, effect)
    sheet.add("signature", thing, sheet.number(reading.signature))
    sheet.flags(thing, command=reading.command, on_screen=reading.is_interface, waits=reading.waits)
    sheet.each("does", thing, reading.verbs)
    if effect != "read" or call.turn > sheet.asked_at:
        sheet.each("word", thing, reading.words)
        for key, value in reading.arguments:
            sheet.add("argument", thing, key, value[:QUOTE])
            if re.fullmatch(r"-?\d{1,9}(?:\.\d+)?", value):
                sheet.add("number", thing, key, round(float(value)))
            if 1 < len(value) < 100 and sheet.asked.holds(value):
                sheet.add("asked_for", value)
    return thing


def _result(sheet: FactBuilder, call: Call, of: int) -> None:
    if call.result is None:
        return
    outcome = outcome_of(call.result, call.reading)
    thing = sheet.observed(call, outcome.quote)
    sheet.add("result", thing, of)
    sheet.add("content", thing, sheet.number(call.result))
    sheet.flags(thing, failed=outcome.failed, transient=outcome.is_transient, pending=outcome.is_pending)
    sheet.flags(thing, lasting=outcome.is_lasting, moot=outcome.is_moot)
    if outcome.failed or call.turn > sheet.asked_at or call.reading.effect != "read":
        sheet.each("word", thing, stems(outcome.quote))
    if effect_of(call) != "read":
        sheet.each("reports", thing, classes_in(" ".join(_REPORTED.findall(call.result[:2000]))))
    if (
        call.turn > sheet.asked_at and call.result_turn not in sheet.case.retrieval.turns
    ):  # passages tell of other things
        _obstacles(sheet, call, call.result, thing)


def _obstacles(sheet: FactBuilder, call: Call, text: str, result: int) -> None:
    for obstacle in goal.obstacles_in(text):
        thing = sheet.observed(call, obstacle.quote)
        sheet.add("obstacle", thing, result)
        sheet.each("word", thing, obstacle.about)
        sheet.flags(thing, in_prose=obstacle.is_prose and len(text) < 500)
        sheet.each("way_round", thing, goal.openings_in(text) - obstacle.about)
        named = {name for each in sheet.trace.current for names in choices.named_by(each.reading) for name in names}
        for records in lists_in(text):
            holders = {index for index, each in enumerate(records) if obstacle.quote in each.quote}
            picked = choices.picks(named, records)
            # Lines of text, or a list of notes, are records only if the response picks among them.
            are_records = picked or all(each.quote.startswith("{") for each in records)
            sheet.flags(thing, of_another=holders and are_records and holders.isdisjoint(picked))
