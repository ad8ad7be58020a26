"""Writes one agent turn as Datalog facts. The top of rules.lp lists them."""

from doubtline.streams.detect.calls.trace import Trace
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use.facts import action, history, statements
from doubtline.streams.detect.checks.tool_use.facts.builder import FactBuilder


def facts_of(case: CheckInput, trace: Trace) -> FactBuilder:
    builder = FactBuilder(case, trace)
    for part in (history, statements, action):
        part.write(builder)
    return builder
