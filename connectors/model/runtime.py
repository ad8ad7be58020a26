"""Reads pairs with an NLI model: batched by length, cached, and able to stop early and go on later."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from tokenizers import Tokenizer

from doubtline.connectors.model import models
from doubtline.connectors.model.deberta import WINDOW, Array
from doubtline.streams.ports.verifier import EARLY_LAYER, LATE_LAYER, Pair, Prediction, Probabilities

_CACHE_BYTES = 48 * 2**20
_PAIRS_AT_ONCE = 64
# A pair's padding depends on its own length alone, so its result cannot depend on the rest of its batch.
_PAD_TO = 4


@dataclass(slots=True)
class _Progress:
    """How far one pair has come through the model."""

    state: Array  # after `stage` stages; the logits after the last
    mask: Array
    hypothesis: Array
    truncated: bool
    stage: int = 0
    hidden: dict[int, Array] = field(default_factory=dict)


class Runtime:
    def __init__(self, folder: Path, exact: bool = False) -> None:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self._order = models.label_order(config)
        self._network = models.open_network(folder, config, (EARLY_LAYER, LATE_LAYER), exact)
        self.identity = self._network.identity
        # CUDA picks its kernels by the size of the batch, so there a pair goes alone, to get the same result each time.
        self._batch_tokens = 1 if models.has_gpu() else 512
        self._tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
        self._tokenizer.no_padding()
        self._window = min(WINDOW, config.get("max_position_embeddings", WINDOW)) // _PAD_TO * _PAD_TO
        self._tokenizer.enable_truncation(self._window)
        self._padding = config.get("pad_token_id") or 0
        self._cache: LRUCache[Pair, _Progress] = LRUCache(_CACHE_BYTES, lambda each: each.state.nbytes + 8192)

    def read(self, pairs: Sequence[Pair]) -> list[Prediction]:
        return [self._reading(each, True) for each in self._advance(pairs, len(self._network.stops))]

    def skim(self, pairs: Sequence[Pair]) -> list[Prediction]:
        stages = 1 + sum(stop < EARLY_LAYER for stop in self._network.stops[:-1])
        return [self._reading(each, stages == len(self._network.stops)) for each in self._advance(pairs, stages)]

    def logits(self, pairs: Sequence[Pair]) -> Array:
        """In the model's own order of labels."""
        return np.array([each.state for each in self._advance(pairs, len(self._network.stops))])

    def forget(self) -> None:
        self._cache.clear()

    def _reading(self, progress: _Progress, whole: bool) -> Prediction:
        if not whole:  # what the cache holds beyond the early layer must not change the answer
            hidden = {layer: state for layer, state in progress.hidden.items() if layer <= EARLY_LAYER}
            return Prediction(None, hidden, progress.truncated)
        odds = np.exp(progress.state[self._order].astype(np.float64) - progress.state.max())
        return Prediction(Probabilities(*(odds / odds.sum()).tolist()), dict(progress.hidden), progress.truncated)

    def _advance(self, pairs: Sequence[Pair], stages: int) -> Iterator[_Progress]:
        for first in range(0, len(pairs), _PAIRS_AT_ONCE):
            some = pairs[first : first + _PAIRS_AT_ONCE]
            work = {pair: self._cache.get(pair) or self._start(pair) for pair in dict.fromkeys(some)}
            for stage in range(stages):
                for batch in self._batches([each for each in work.values() if each.stage == stage]):
                    self._run(stage, batch)
            self._cache.update(work)
            yield from (work[pair] for pair in some)

    def _start(self, pair: Pair) -> _Progress:
        encoding = self._tokenizer.encode(*pair)
        encoding.pad(-(-len(encoding) // _PAD_TO) * _PAD_TO, pad_id=self._padding)
        mask = np.array(encoding.attention_mask, bool)
        state = self._network.embed(np.array(encoding.ids), np.array(encoding.type_ids))
        hypothesis = np.array([sequence == 1 for sequence in encoding.sequence_ids]) & mask
        return _Progress(state, mask, hypothesis if hypothesis.any() else mask, bool(encoding.overflowing))

    def _batches(self, waiting: list[_Progress]) -> Iterator[list[_Progress]]:
        for tokens, group in groupby(sorted(waiting, key=lambda each: len(each.mask)), key=lambda each: len(each.mask)):
            same_length, size = list(group), max(1, self._batch_tokens // tokens)
            yield from (same_length[first : first + size] for first in range(0, len(same_length), size))

    def _run(self, stage: int, batch: list[_Progress]) -> None:
        states, masks = np.stack([each.state for each in batch]), np.stack([each.mask for each in batch])
        for each, state in zip(batch, self._network.advance(stage, states, masks), strict=True):
            each.state, each.stage = state.copy(), stage + 1
            if each.stage < len(self._network.stops):
                each.hidden[self._network.stops[stage]] = state[each.hypothesis].mean(axis=0)
