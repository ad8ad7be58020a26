"""Keeps one partition's records in order, with none missed, whatever the consumer drops or repeats."""

from enum import Enum, auto


class Arrival(Enum):
    NEXT = auto()
    IGNORE = auto()
    GAP = auto()  # rewind to `Cursor.next`


class Cursor:
    """A gap may be real, since retention and transactions leave them. It is believed once a rewind meets it again."""

    def __init__(self, start: int) -> None:
        self.next = self.committed = start  # all before `next` is processed
        self.timestamp = 0.0  # of the latest record
        self._gap_ends: int | None = None
        self._silent_gap_ends: int | None = None

    def meet(self, offset: int) -> Arrival:
        self._silent_gap_ends = None
        if offset < self.next or (self._gap_ends is not None and offset > self._gap_ends):
            return Arrival.IGNORE
        if offset > self.next and self._gap_ends is None:
            self._gap_ends = offset
            return Arrival.GAP
        self._gap_ends = None
        return Arrival.NEXT

    def needs_rewind(self, fetched: int) -> bool:
        """Asked when all is quiet, to find a gap that no later record has shown."""
        if fetched > self.next and fetched == self._silent_gap_ends:
            self.next = fetched
        self._silent_gap_ends = fetched
        return fetched > self.next
