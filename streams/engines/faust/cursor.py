"""Keeps one partition's records in order, with none missed, whatever the consumer drops or repeats."""

_REWIND_SECONDS = 2.0  # how long to wait for a rewind to bring the next record


class Cursor:
    """Only the record at `next` may be processed. Faust drops and repeats records around a rebalance, while retention
    and transactions leave real gaps, so `next` skips a gap only after the broker has confirmed it.
    """

    def __init__(self, start: int) -> None:
        self.next = self.committed = start  # all before `next` is processed
        self.timestamp = 0.0  # of the latest record
        self._asked: tuple[int, float] | None = None
        self._waited: tuple[int, float] | None = None

    def is_gap(self, offset: int, now: float) -> bool:
        """Whether to ask the broker about a gap. Records still in flight from before a rewind do not ask again."""
        has_asked = self._asked is not None and self._asked[0] == self.next and now - self._asked[1] < _REWIND_SECONDS
        return offset > self.next and not has_asked

    def is_stuck(self, fetched: int, now: float) -> bool:
        """Called while the agent is idle, to find a gap that no later record has revealed."""
        if fetched <= self.next or self._waited is None or self._waited[0] != self.next:
            self._waited = (self.next, now) if fetched > self.next else None
            return False
        return now - self._waited[1] >= _REWIND_SECONDS and self.is_gap(fetched, now)

    def resume_at(self, first: int, now: float) -> None:
        """`first` is the first offset from `next` on that the broker has a record for, or else the end."""
        self.next = max(self.next, first)
        self._asked = self.next, now
