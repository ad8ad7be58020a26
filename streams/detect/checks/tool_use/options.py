"""Sorts values into kinds, so that the value in a plan can be compared with the value of that kind in a call."""

import re

from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.checks.tool_use.identifiers import is_coded, shape_of, tokens_in
from doubtline.streams.detect.text.values import Kind, read_values
from doubtline.streams.detect.text.words import word_set

# Commas separate groups of options that exclude each other. "=" joins two names of one option.
_ALTERNATIVES = """
    staging=stage production=prod=live dev=development sandbox, approve=accept reject=decline=deny, enable disable,
    lock unlock, buy sell, public private internal, viewer=read editor=write admin owner, economy premium business,
    critical=urgent high medium=normal low, standard=ground express=expedited overnight, heat cool, checking savings,
    monthly annual=yearly weekly daily, monday tuesday wednesday thursday friday saturday sunday, draft publish=send,
    archive delete, full partial, increase=raise decrease=lower=reduce, soft hard, email sms phone"""
_UNIT_FACTORS = 100, 1000, 1024, 60, 3600, 24, 7, -1
_KEY_CHARS = 40  # No plan spells out a longer name.
_NAMED_AFTER_VALUE = word_set("mode environment priority role method tier level format")
_OPTIONS = {
    stem: (f"one of {group.split()[0]}", option)
    for group in _ALTERNATIVES.split(",")
    for option in group.split()
    for stem in stems(option.replace("=", " "))
}


def options_in(text: str) -> set[tuple[str, str]]:
    """Each value's kind, and its normal form."""
    found = {_OPTIONS[stem] for stem in stems(text) if stem in _OPTIONS}
    for token in tokens_in(text):
        if is_coded(token):
            found.add((re.sub(r"\d+$", "", shape_of(token)), token.casefold()))
        elif re.fullmatch(r"[A-Za-z]{1,3}\d{1,3}|\d{1,2}[A-K]", token):  # a priority such as P1, or a seat
            found.add((re.sub(r"\d+", "9", re.sub("[A-Za-z]", "A", token)), token.casefold()))
    for value in read_values(text):
        if value.kind == Kind.AMOUNT and not value.spelled:
            found.add(("number", f"{value.number:g}"))
        elif value.kind == Kind.DATE and value.readings[0][2]:
            found |= {("date", f"{month}/{day}") for _, month, day in value.readings}
        elif value.kind == Kind.TIME:
            found |= {("time", f"{hour}:{minute:02}") for hour, minute in value.readings}
        elif value.kind == Kind.LINK and "@" in value.key:
            found.add(("address", value.key))
    return found


def with_other_units(options: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """A call may give cents where its plan gave dollars, or seconds for minutes."""
    numbers = [float(value) for kind, value in options if kind == "number"]
    return options | {
        ("number", f"{number * factor**power:g}") for number in numbers for factor in _UNIT_FACTORS for power in (1, -1)
    }


def setting_in(plan: str, key: str) -> str:
    """The value that a plan gives a parameter, as in "public set to false" or "append mode"."""
    name = re.escape(key[:_KEY_CHARS].replace("_", " "))
    found = re.search(rf"\b{name}(?: ?= ?| set to | to (?=true|false))(\w+)", plan.replace("_", " "), re.I)
    found = found or (re.search(rf"(\w+) {name}\b", plan, re.I) if key.lower() in _NAMED_AFTER_VALUE else None)
    return found[1] if key and found and stems(found[1]) else ""
