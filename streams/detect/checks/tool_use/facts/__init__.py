"""Writes one agent turn as Datalog facts. The top of rules.lp lists them."""

from doubtline.streams.detect.calls.trace import Trace
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use.facts import action, history, words
from doubtline.streams.detect.checks.tool_use.facts.sheet import FactBuilder


def facts_of(case: CheckInput, trace: Trace) -> FactBuilder:
    sheet = FactBuilder(case, trace)
    for part in (history, words, action):
        part.write(sheet)
    return sheet
