"""Values that could stand in each other's place, so that a plan's value can be held against a call's."""

import re

from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.checks.tool_use.identifiers import is_coded, shape_of, tokens_in
from doubtline.streams.detect.text.values import Kind, read_values
from doubtline.streams.detect.text.words import word_set

_ALTERNATIVES = [
    "staging=stage production=prod=live dev=development sandbox",
    "approve=accept reject=decline=deny",
    "enable disable",
    "lock unlock",
    "buy sell",
    "public private internal",
    "viewer=read editor=write admin owner",
    "critical=urgent high medium=normal low",
    "economy premium business",
    "standard=ground express=expedited overnight",
    "heat cool",
    "checking savings",
    "monthly annual=yearly weekly daily",
    "monday tuesday wednesday thursday friday saturday sunday",
    "draft publish=send",
    "archive delete",
    "full partial",
    "increase=raise decrease=lower=reduce",
    "soft hard",
    "email sms phone",
]
_KINDS_OF = word_set("mode environment priority role method tier level format")
_OPTIONS = {
    stem: (f"one of {group.split()[0]}", option)
    for group in _ALTERNATIVES
    for option in group.split()
    for stem in stems(option.replace("=", " "))
}


def options_in(text: str) -> set[tuple[str, str]]:
    """Each value's kind, and its normal form."""
    found = {_OPTIONS[each] for each in stems(text) if each in _OPTIONS}
    for token in tokens_in(text):
        if is_coded(token) or re.fullmatch(r"[A-Z]{1,3}\d{1,3}|\d{1,2}[A-K]", token):
            found.add(
                (
                    re.sub(r"\d+$", "", shape_of(token))
                    if is_coded(token)
                    else re.sub(r"\d+", "9", re.sub("[A-Z]", "A", token)),
                    token.casefold(),
                )
            )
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
    scales = (100, 60, 1000, 1024, 24, 3600, 7, -1)
    return options | {("number", f"{each:g}") for n in numbers for by in scales for each in (n * by, n / by)}


def setting_in(plan: str, key: str) -> str:
    """The value that a plan gives a parameter, as in "public set to false" or "append mode"."""
    name = re.escape(key[:40].replace("_", " "))
    found = re.search(rf"\b{name}(?: ?= ?| set to | to (?=true|false))(\w+)", plan.replace("_", " "), re.I)
    found = found or (re.search(rf"(\w+) {name}\b", plan, re.I) if key.lower() in _KINDS_OF else None)
    return found[1] if key and found and stems(found[1]) else ""
