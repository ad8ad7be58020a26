"""The facts so far. Each thing that a rule can point at is a number, in the order of the conversation, with a quote."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.calls.trace import Trace, TracedCall
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use.datalog import Fact
from doubtline.streams.detect.checks.tool_use.identifiers import Seen
from doubtline.streams.detect.text.claims import Statement

QUOTE = 300  # characters
_VALUES = 80  # of one predicate, for one thing


@dataclass(frozen=True, slots=True)
class Entity:
    evidence: Evidence
    tool: str = ""
    statement: Statement | None = None  # where it stands in the message's text
    is_observed: bool = False
    call: TracedCall | None = None  # the response's own call that it is, or is a part of
    choice: str = ""  # of a call: the argument by which it picks one record among others


class FactBuilder:
    def __init__(self, case: CheckInput, trace: Trace) -> None:
        self.case, self.trace = case, trace
        self.facts: list[Fact] = []
        self.things: list[Entity] = []
        self.calls: list[int] = []
        passages = [text for each in case.retrieval.passages for text in (each.text, each.id or "")]
        told = [turn.text for turn in case.earlier if turn.role != "assistant"]
        self.seen = Seen([*(call.text for call in trace.history), *passages, *told])
        self.shown = Seen([*passages, *(call.result or "" for call in trace.history)])
        self.asked = Seen(turn.text for turn in trace.requests)
        self.asked_at = trace.requests[-1].turn if trace.requests else -1
        self.is_whole = trace.is_whole and len(case.earlier) == case.message.turn
        self.is_whole &= not any(each.shortened or each.incomplete or each.attachments for each in case.earlier)
        self.is_whole &= not case.message.incomplete
        self._numbers: dict[str, int] = {}

    def add(self, name: str, *terms: int | str) -> None:
        self.facts.append((name, terms))

    def flags(self, *thing: int, **flags: object) -> None:
        self.facts += [(name, thing) for name, holds in flags.items() if holds]

    def each(self, name: str, thing: int, values: Iterable[str]) -> None:
        self.facts += [(name, (thing, value)) for value in sorted(set(values))[:_VALUES]]

    def pairs(self, name: str, thing: int, values: Iterable[tuple[str, str]]) -> None:
        self.facts += [(name, (thing, *pair)) for pair in sorted(values)[:_VALUES]]

    def thing(
        self,
        source: str,
        quote: str,
        tool: str = "",
        statement: Statement | None = None,
        call: TracedCall | None = None,
    ) -> int:
        self.things.append(Entity(Evidence(source, quote[:QUOTE]), tool, statement, call=call))
        return len(self.things) - 1

    def observed(self, call: TracedCall, quote: str) -> int:
        source = f"turn {call.result_turn} ({call.name} result)"
        self.things.append(Entity(Evidence(source, quote[:QUOTE]), call.name, is_observed=True))
        return len(self.things) - 1

    def number(self, text: str) -> int:
        """The same for the same text."""
        return self._numbers.setdefault(text, len(self._numbers))

    def is_told_of(self, deed: str) -> bool:
        """As done, and not as wanted done."""
        done = re.compile(
            rf"(?:\bI|\bwe|'ve|\bhave|\bhas|\balready|\bjust|\bbeen|\bwas|\bwere|\bis|\band|\bgot) {re.escape(deed)}",
            re.I,
        )
        return any(
            deed in turn.text and done.search(turn.text)
            for turn in self.case.earlier
            if turn.role in ("user", "system")
        )

    def if_unseen(self, holder: int, value: str, is_certain: bool = True) -> None:
        """Unless it is certainly an identifier, it must look like one that was seen."""
        if not self.seen.holds(value) and (is_certain or self.seen.has_look_alike(value)):
            self.add(
                "unseen", holder, self.thing(self.things[holder].evidence.source, value, call=self.things[holder].call)
            )
