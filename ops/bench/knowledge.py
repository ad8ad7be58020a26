"""Times a check against a large knowledge store, and the same check against only the answer's own passages."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from numpy.typing import NDArray

from doubtline.connectors.knowledge.chunks import pieces
from doubtline.connectors.knowledge.embedding import MiniLm
from doubtline.connectors.knowledge.files import Chunk
from doubtline.connectors.knowledge.store import KnowledgeStore
from doubtline.connectors.logs import Conversation
from doubtline.connectors.model.runtime import Runtime
from doubtline.connectors.settings import Detection
from doubtline.ops.bench.guard import timed_in_turn
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.text.segments import sentences
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of

_CHUNKS = 100_000


class _RandomEmbedder:
    """Random vectors for the filler chunks, which the model would take half an hour to embed. Search costs the same."""

    def __init__(self, model: MiniLm) -> None:
        self.identity, self._size, self._rng = model.identity, len(model.embed("")), np.random.default_rng(0)

    def embed(self, text: str) -> NDArray[np.int8]:
        return self._rng.integers(-127, 128, self._size, np.int8)


def compare(conversations: Sequence[Conversation], rows: int, settings: Detection) -> None:
    grounded = [each for each in conversations if any(_passages(each))]
    if len(grounded) <= rows:
        raise DoubtlineError("this benchmark needs more than --rows answers that have a context")
    sample, model = grounded[:rows], None if settings.fast else MiniLm(settings.embeddings)
    plain = replace(settings.detector(), judge=None, knowledge=None)
    with TemporaryDirectory() as folder:
        small, large = (KnowledgeStore(Path(folder, name), model) for name in ("small", "large"))
        own = list(dict.fromkeys(each for row in sample for text in _passages(row) for each in pieces(text)))
        for store in (small, large):
            store.put("own", [Chunk(f"own {number}", *each) for number, each in enumerate(own)])
            list(store.embed(store.lacking_vectors(model), model) if model else ())
        large.put("filler", _filler(grounded[rows:], _CHUNKS - len(own)))
        list(large.embed(large.lacking_vectors(model), _RandomEmbedder(model)) if model else ())
        began = time.perf_counter()
        with large.snapshot() as snapshot:
            snapshot.search([], 0)
        size = large.database.path.stat().st_size / 2**20
        print(f"The store takes {size:,.0f} MB, and opens in {time.perf_counter() - began:.1f} s.")
        ways = {
            "its own context, and no store": partial(_check, plain, True),
            f"a store of {len(own):,} chunks": partial(_check, replace(plain, knowledge=small), False),
            f"a store of {_CHUNKS:,} chunks": partial(_check, replace(plain, knowledge=large), False),
        }
        seconds = timed_in_turn(dict(ways), sample)
    *_, last = seconds.values()
    for name, each in seconds.items():
        ratios = f"{median(last) / median(each):.2f} and {sum(last) / sum(each):.2f}"
        times = f"median {1000 * median(each):,.1f} ms, mean {1000 * sum(each) / len(each):,.1f} ms"
        comparison = "" if each is last else f"; the large store takes {ratios} times those"
        print(f"Against {name}: {times}{comparison}")


def _passages(conversation: Conversation) -> list[str]:
    return [each.text for each in conversation.messages[-1].context or ()]


def _filler(conversations: Sequence[Conversation], count: int) -> list[Chunk]:
    """Chunks of random sentences from the rest of the log, so that word frequencies are realistic."""
    texts = dict.fromkeys(text for each in conversations for text in _passages(each))
    all_sentences = [text[start:end] for text in texts for start, end in sentences(text, 0, len(text))]
    rng = random.Random(0)
    return [Chunk(f"filler {number}", "", " ".join(rng.choices(all_sentences, k=4))) for number in range(count)]


def _check(detector: Detector, keeps_context: bool, conversation: Conversation) -> None:
    if isinstance(detector.verifier, Runtime):
        detector.verifier.forget()
    messages = [
        each if keeps_context else msgspec.structs.replace(each, context=None) for each in conversation.last_only()
    ]
    list(verdicts_of(messages, detector))
