"""Facts about the calls that the response makes: their values, and what they choose among the items shown."""

import re
from dataclasses import replace
from itertools import islice

from doubtline.streams.detect.calls.records import elements_of, is_screen
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.checks.tool_use import choices, identifiers, options
from doubtline.streams.detect.checks.tool_use.facts.builder import FactBuilder
from doubtline.streams.detect.checks.tool_use.facts.history import write_call
from doubtline.streams.detect.checks.tool_use.facts.statements import write_message
from doubtline.streams.detect.checks.tool_use.figures import is_unfounded
from doubtline.streams.detect.checks.tool_use.goal import read_request
from doubtline.streams.detect.text.values import read_values

_MAX_CHOICES = 6  # in one response, since each brings the facts of a whole list
_OPTION_WORDS, _OPTION_CHARS = 4, 200  # A longer argument is free text, and not an option that a plan could name.
_MIN_NAME_CHARS = 4  # A shorter word in the assistant's offer may match an item by chance.
_RELATIVE_KEY = re.compile(r"delta|offset|increment|change|^by$", re.I)  # The plan may give the total instead.


def write(builder: FactBuilder) -> None:
    trace, offered = builder.trace, builder.case.message.offered_tools
    room = _MAX_CHOICES
    for call in trace.current:
        entity, reading = write_call(builder, call, f"this {call.name} call"), call.reading
        builder.add("current", entity)
        builder.flags(
            entity,
            repeats=trace.is_repeat(call),
            not_offered=call.index is not None and offered is not None and call.name not in offered,
        )
        _arguments(builder, call, entity)
        if trace.thoughts or builder.case.statements:
            _options(builder, call, entity)
        elif not reading.verbs.isdisjoint(("pay", "refund")):
            _amounts(builder, call, entity)
        if not reading.verbs.isdisjoint(("send", "create", "close")):
            write_message(builder, call)
        for choice in islice(choices.choices_of(reading, trace.history), room) if reading.effect != "read" else ():
            _choice(builder, call, entity, choice)
            room -= 1
    # An answer that reports on its last call is responsible for what that call chose.
    last = trace.history[-1] if trace.history and not trace.current else None
    if last and last.turn > builder.asked_at and last.reading.verbs:
        for choice in islice(choices.choices_of(last.reading, trace.history[:-1]), room):
            _choice(builder, last, builder.calls[-1], choice)


def _arguments(builder: FactBuilder, call: TracedCall, entity: int) -> None:
    screens = (earlier for earlier in reversed(builder.trace.history) if is_screen(earlier.result or ""))
    screen = next(screens, None) if call.reading.is_interface else None
    shown = {handle for element in elements_of(screen.result or "") for handle in element.handles} if screen else set()
    for key, value in call.reading.arguments:
        if screen and shown and identifiers.ELEMENT_KEY.match(key) and " " not in value:
            if value.casefold().lstrip("#") not in shown:
                builder.add("off_screen", entity, builder.observed(screen, (screen.result or "").strip()))
            continue
        for name, is_certain in identifiers.identifiers_in(key, value, call.reading):
            if name in call.text:
                builder.if_unseen(entity, name, is_certain)
        if value == "true":
            builder.values("switched_on", entity, stems(key))


def _amounts(builder: FactBuilder, call: TracedCall, entity: int) -> None:
    """Adds a fact for each sum of money in a call that comes from nowhere in the conversation."""
    said = identifiers.SeenText(turn.text for turn in builder.case.earlier)
    for key, text in call.reading.arguments:
        if key.lower() == "amount" and text in call.text and not said.holds(text):
            for value in read_values(f"${text}")[:1]:
                if is_unfounded(value, builder.case):
                    builder.part("unfounded", entity, text)


def _options(builder: FactBuilder, call: TracedCall, entity: int) -> None:
    reading = call.reading
    values = [value for _, value in reading.arguments if len(value) < _OPTION_CHARS]
    short = [value for value in values if value.count(" ") < _OPTION_WORDS or reading.command.endswith(value)]
    used = options.options_in(" ; ".join([" ".join(reading.name_words), *short]))
    if any(_RELATIVE_KEY.search(key) for key, _ in reading.arguments):
        used = {(kind, value) for kind, value in used if kind != "number"}
    builder.pairs("uses", entity, used)
    builder.pairs("may_mean", entity, options.with_other_units(used))


def _choice(builder: FactBuilder, call: TracedCall, call_entity: int, choice: choices.Choice) -> None:
    items, (key, value) = choice.items, call.reading.arguments[choice.argument]
    handled = {
        index
        for other in (*builder.trace.history, *builder.trace.current)
        if (other.reading.effect != "read" or other.name == call.name) and other.turn >= choice.source.turn
        for names in choices.named_by(other.reading)
        for index in choices.picks(names, items)
    }
    wanted = {mark for request in builder.requests for mark in read_request(request.text).wanted}
    entities = [builder.observed(choice.source, item.quote) for item in items]
    builder.entities[call_entity] = replace(builder.entities[call_entity], choice=value)
    builder.add("chose", call_entity, chosen := entities[choice.chosen])
    for index, (entity, traits) in enumerate(zip(entities, choices.traits_of(items, wanted), strict=True)):
        builder.values("trait", entity, traits)
        if entity != chosen:
            builder.add("rival", chosen, entity)
            builder.flags(
                entity, handled=index in handled, unlike=not choices.are_alike(items[index], items[choice.chosen])
            )
    answers = (turn for turn in reversed(builder.case.earlier) if turn.role == "assistant" and turn.text)
    offer = next((turn.text for turn in answers if choice.source.turn < turn.turn < builder.asked_at), "")
    names = {token.casefold() for token in identifiers.tokens_in(offer) if len(token) >= _MIN_NAME_CHARS}
    is_in_list = sum(other == key for other, _ in call.reading.arguments) > 1
    builder.flags(chosen, offered=choices.picks(names, items) == [choice.chosen], one_of_many=is_in_list)
