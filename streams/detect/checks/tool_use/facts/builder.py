"""Collects the facts. Each entity that a rule can point at is a number, in the order of the conversation."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.calls.outcomes import QUOTE_CHARS
from doubtline.streams.detect.calls.trace import Trace, TracedCall
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use.datalog import Fact
from doubtline.streams.detect.checks.tool_use.goal import REQUEST_CHARS, UserRequest, read_request
from doubtline.streams.detect.checks.tool_use.identifiers import SeenText
from doubtline.streams.detect.evidence.prompts import frame_sentences
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.language import is_english, is_surely_english
from doubtline.streams.detect.text.words import word_count

_MAX_VALUES = 80  # of one predicate for one entity, since the rules join them in pairs
_MAX_REQUESTS = 3  # Older requests are settled or replaced.
_MIN_WORDS = 8  # A shorter text is too short for language detection.
_MENTIONS_TOOLS = re.compile(r"\b(?:tools?|functions?|agent|[a-z]+_[a-z]+)\b", re.I)


@dataclass(frozen=True, slots=True)
class Entity:
    evidence: Evidence
    tool: str = ""
    statement: Statement | None = None  # its sentence, if it is in the answer
    is_observed: bool = False  # it comes from a result
    call: TracedCall | None = None  # the response's own call, if the entity is that call or a part of it
    choice: str = ""  # for a call: the argument that picks one item among others


class FactBuilder:
    def __init__(self, case: CheckInput, trace: Trace) -> None:
        self.case, self.trace = case, trace
        self.facts: list[Fact] = []
        self.entities: list[Entity] = []
        self.calls: list[int] = []
        self.unread: set[str] = set()  # the kinds of text that were not in English
        passages = [text for passage in case.retrieval.passages for text in (passage.text, passage.id or "")]
        told = [turn.text for turn in case.earlier if turn.role != "assistant"]
        self.seen = SeenText([*(call.text for call in trace.history), *passages, *told])
        self.shown = SeenText([*passages, *(call.result or "" for call in trace.history)])
        self.asked = SeenText(turn.text for turn in trace.requests)
        self.requests = trace.requests[-_MAX_REQUESTS:]
        self.asked_at = trace.requests[-1].turn if trace.requests else -1
        self.goal = read_request(self.requests[-1].text) if self.requests else UserRequest(frozenset())
        has_gaps = any(turn.shortened or turn.incomplete or turn.attachments for turn in case.earlier)
        has_all_turns = len(case.earlier) == case.message.turn and not case.message.incomplete
        self.is_whole = trace.is_whole and has_all_turns and not has_gaps
        prompts = (
            " ".join(frame_sentences(turn.text)) if turn.turn in case.retrieval.turns else turn.text
            for turn in case.earlier
            if turn.role == "system"
        )
        has_calls = trace.history or trace.current
        self.has_tools = bool(has_calls or case.message.offered_tools or any(map(_MENTIONS_TOOLS.search, prompts)))
        self._user_text = " ".join(turn.text[:REQUEST_CHARS] for turn in self.requests)
        self._numbers: dict[str, int] = {}

    def can_read(self, text: str, kind: str) -> bool:
        """Whether the rules for English apply. A short text or a list is assumed to be in the user's language."""
        is_clear = word_count(text) >= _MIN_WORDS and is_surely_english(text)
        if not text.strip() or is_clear or (is_english(text) and is_english(self._user_text)):
            return True
        self.unread.add(kind)
        return False

    def add(self, name: str, *terms: int | str) -> None:
        self.facts.append((name, terms))

    def flags(self, *entity: int, **flags: object) -> None:
        self.facts += [(name, entity) for name, holds in flags.items() if holds]

    def values(self, name: str, entity: int, values: Iterable[str]) -> None:
        self.facts += [(name, (entity, value)) for value in sorted(set(values))[:_MAX_VALUES]]

    def pairs(self, name: str, entity: int, values: Iterable[tuple[str, str]]) -> None:
        self.facts += [(name, (entity, *pair)) for pair in sorted(values)[:_MAX_VALUES]]

    def entity(
        self,
        source: str,
        quote: str,
        tool: str = "",
        statement: Statement | None = None,
        call: TracedCall | None = None,
    ) -> int:
        self.entities.append(Entity(Evidence(source, quote[:QUOTE_CHARS]), tool, statement, call=call))
        return len(self.entities) - 1

    def observed(self, call: TracedCall, quote: str) -> int:
        source = f"turn {call.result_turn} ({call.name} result)"
        self.entities.append(Entity(Evidence(source, quote[:QUOTE_CHARS]), call.name, is_observed=True))
        return len(self.entities) - 1

    def part(self, name: str, holder: int, quote: str) -> None:
        """Adds a fact about some words of an entity."""
        whole = self.entities[holder]
        self.add(name, holder, self.entity(whole.evidence.source, quote, call=whole.call))

    def number(self, text: str) -> int:
        """The same number for the same text."""
        return self._numbers.setdefault(text, len(self._numbers))

    def if_unseen(self, holder: int, value: str, is_certain: bool = True) -> None:
        """A value that is not certainly an identifier counts only if it looks like one that was seen."""
        if not self.seen.holds(value) and (is_certain or self.seen.has_look_alike(value)):
            self.part("unseen", holder, value)
