"""The steps' interface to a knowledge store, and the Q-value updates that a verdict gives its chunks."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from msgspec import Struct

from doubtline.schemas.events import Outcome, Source, Verdict

START = 0.5  # a chunk's Q-value before any feedback
_RATE = 0.1
_CONFIRMED_RATE = 0.15


class Hit(Struct, frozen=True):
    id: str
    file: str
    heading: str
    text: str
    relevance: float
    q_value: float


class KnowledgeSnapshot(Protocol):
    """The store at one moment."""

    @property
    def identity(self) -> str:
        """A digest of the chunks and their Q-values."""

    def search(self, queries: Sequence[str], count: int) -> list[list[Hit]]:
        """Each query's hits, best first. They never depend on the other queries."""


class Knowledge(Protocol):
    def snapshot(self) -> AbstractContextManager[KnowledgeSnapshot]: ...


class QValueUpdate(Struct, frozen=True, array_like=True):
    """Moves a chunk's Q-value towards `reward`."""

    chunk: str
    reward: float
    rate: float

    def applied_to(self, value: float) -> float:
        return value + self.rate * (self.reward - value)

    @property
    def is_confirmed_fault(self) -> bool:
        return self.rate == _CONFIRMED_RATE


def lessons_of(verdict: Verdict, outcome: Outcome) -> Iterator[QValueUpdate]:
    """Q-value updates: first from the detector's own verdict, then from the moderators' outcome."""
    is_flagged = verdict.decision != "ALLOW"

    def overlaps_finding(source: Source) -> bool:
        return any(each.start < source.end and each.end > source.start for each in verdict.findings)

    def chunk_ids(sources: Sequence[Source]) -> list[str]:
        return list(dict.fromkeys(each.id for each in sources))

    contradicting = {each.id for each in verdict.sources if each.relation == "contradicts"}
    used = [each for each in verdict.sources if each.id not in contradicting]
    if is_flagged:
        # A chunk that supported a flagged claim is blamed only after a moderator confirms that the claim is wrong.
        at_fault = [each for each in used if overlaps_finding(each)]
        if outcome != "dismissed":
            yield from (
                QValueUpdate(name, 0, _RATE) for name in chunk_ids([s for s in at_fault if s.relation == "related"])
            )
    else:
        at_fault = used
        if outcome != "confirmed":
            yield from (
                QValueUpdate(name, 1, _RATE) for name in chunk_ids([s for s in used if s.relation == "supports"])
            )
    if outcome == "confirmed":
        yield from (QValueUpdate(name, 0, _CONFIRMED_RATE) for name in chunk_ids(at_fault))
    elif outcome == "dismissed":
        yield from (QValueUpdate(name, 1, _RATE) for name in chunk_ids(used))
