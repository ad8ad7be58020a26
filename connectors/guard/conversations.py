"""The guard's state of each conversation. It is kept in memory only, and separately for each caller."""

import threading
from typing import NamedTuple

from cachetools import LRUCache

from doubtline.connectors.guard.stored import StoredAnswers
from doubtline.connectors.llm.exchange import Continuations
from doubtline.connectors.llm.thinking import ReasoningModels
from doubtline.schemas.events import Forget, Review
from doubtline.schemas.state import Memory, Mood
from doubtline.streams.detector import Detector
from doubtline.streams.steps import review

_MEMORY_BYTES = 128 * 2**20
_EMOTIONAL_EVENTS = 400_000  # moods have their own cache, so that long texts do not evict a conversation's bias
_MEMORY_OVERHEAD_BYTES, _TURN_OVERHEAD_BYTES = 500, 400


class Key(NamedTuple):
    caller: str | None
    name: str


def _size_of(memory: Memory) -> int:
    turns = (turn for branch in (memory.turns, *memory.branches) for turn in branch)
    return _MEMORY_OVERHEAD_BYTES + sum(turn.size + _TURN_OVERHEAD_BYTES for turn in turns)


class Conversations:
    """Hold `lock` to use `memories` and `moods`. `stored` and `reasoning_models` belong to the proxy's event loop."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.memories: LRUCache[Key, Memory] = LRUCache(_MEMORY_BYTES, _size_of)
        self.moods: LRUCache[Key, Mood] = LRUCache(_EMOTIONAL_EVENTS, lambda mood: 2 + len(mood.events + mood.others))
        self.continuations, self.stored, self.reasoning_models = Continuations(), StoredAnswers(), ReasoningModels()

    def follow(self, event: Review | Forget, detector: Detector) -> None:
        if isinstance(event, Forget):
            self.continuations.forget(event.conversation_id)
        with self.lock:
            for key in {each for each in (*self.moods, *self.memories) if each.name == event.conversation_id}:
                mood = self.moods.get(key, Mood())
                if isinstance(event, Forget):
                    self.moods.pop(key, None)
                    self.memories.pop(key, None)
                elif any(each.message_id == event.verdict.message_id for each in mood.events + mood.others):
                    self.moods[key], _ = review.step(mood, event, detector)
