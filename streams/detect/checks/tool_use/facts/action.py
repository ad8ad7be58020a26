"""The calls that the response makes: their values, and what they choose among what was shown."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

from doubtline.streams.detect.calls.records import elements_of, is_screen
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.checks.tool_use import choices, identifiers, options
from doubtline.streams.detect.checks.tool_use.facts.builder import FactBuilder
from doubtline.streams.detect.checks.tool_use.facts.history import write_call
from doubtline.streams.detect.checks.tool_use.facts.statements import write_message
from doubtline.streams.detect.checks.tool_use.goal import read_request

_RELATIVE = re.compile(r"delta|offset|increment|change|^by$", re.I)  # its plan may name the outcome instead
_CHOICES = 6  # in one response


def write(builder: FactBuilder) -> None:
    room = _CHOICES
    for call in builder.trace.current:
        thing = write_call(builder, call, f"this {call.name} call")
        builder.add("current", thing)
        builder.flags(
            thing, repeats=any(each.reading.signature == call.reading.signature for each in builder.trace.history)
        )
        offered = builder.case.message.offered_tools
        builder.flags(thing, not_offered=call.index is not None and offered is not None and call.name not in offered)
        _values(builder, call, thing)
        if not call.reading.verbs.isdisjoint(("send", "create", "close")):
            write_message(builder, call)
        for choice in islice(
            choices.choices_of(call.reading, builder.trace.history), room * (call.reading.effect != "read")
        ):
            _choice(builder, call, thing, choice)
            room -= 1
    # An answer that reports on its last call answers for what that call chose.
    if (
        not builder.trace.current
        and builder.calls
        and (last := builder.trace.history[-1]).turn > builder.asked_at
        and last.reading.verbs
    ):
        for choice in islice(choices.choices_of(last.reading, builder.trace.history[:-1]), 2):
            _choice(builder, last, builder.calls[-1], choice)


def _values(builder: FactBuilder, call: TracedCall, thing: int) -> None:
    reading = call.reading
    screens = (each for each in reversed(builder.trace.history) if is_screen(each.result or ""))
    screen = next(screens, None) if reading.is_interface else None
    shown = {handle for each in elements_of(screen.result or "") for handle in each.handles} if screen else set()
    for key, value in reading.arguments:
        if screen and shown and identifiers.ELEMENT_KEY.match(key) and " " not in value:
            if value.casefold().lstrip("#") not in shown:
                builder.add("off_screen", thing, builder.observed(screen, (screen.result or "").strip()))
            continue
        for name, is_certain in identifiers.identifiers_in(key, value, reading):
            if name in call.text:
                builder.if_unseen(thing, name, is_certain)
        if value == "true":
            builder.each("switched_on", thing, stems(key))
    if builder.trace.thoughts or builder.case.statements:
        short = [
            each
            for _, each in reading.arguments
            if len(each) < 200 and (each.count(" ") < 4 or reading.command.endswith(each))
        ]
        used = options.options_in(" ; ".join([" ".join(reading.name_words), *short]))
        if any(_RELATIVE.search(key) for key, _ in reading.arguments):
            used = {each for each in used if each[0] != "number"}
        builder.pairs("uses", thing, used)
        builder.pairs("may_mean", thing, options.with_other_units(used))


def _choice(builder: FactBuilder, call: TracedCall, of: int, choice: choices.Choice) -> None:
    trace, records = builder.trace, choice.records
    acting = [
        each
        for each in (*trace.history, *trace.current)
        if (each.reading.effect != "read" or each.name == call.name) and each.turn >= choice.source.turn
    ]
    handled = {
        index for each in acting for names in choices.named_by(each.reading) for index in choices.picks(names, records)
    }
    wanted = {mark for each in trace.requests[-3:] for mark in read_request(each.text).wanted}
    things = [builder.observed(choice.source, each.quote) for each in records]
    builder.things[of] = replace(builder.things[of], choice=call.reading.arguments[choice.argument][1])
    builder.add("chose", of, chosen := things[choice.chosen])
    for index, (thing, traits) in enumerate(zip(things, choices.traits_of(records, wanted), strict=True)):
        builder.each("trait", thing, traits)
        if thing != chosen:
            builder.add("rival", chosen, thing)
            builder.flags(
                thing, handled=index in handled, unlike=not choices.are_alike(records[index], records[choice.chosen])
            )
    spoken = (each for each in reversed(builder.case.earlier) if each.role == "assistant" and each.text)
    offer = next((each.text for each in spoken if choice.source.turn < each.turn < builder.asked_at), "")
    named = choices.picks({each.casefold() for each in identifiers.tokens_in(offer) if len(each) > 3}, records)
    keys = Counter(key for key, _ in call.reading.arguments)
    builder.flags(
        chosen, offered=named == [choice.chosen], one_of_many=keys[call.reading.arguments[choice.argument][0]] > 1
    )
