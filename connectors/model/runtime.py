"""Runs the verifier on pairs: several at a time, cached, and able to stop early and go on later."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from doubtline.connectors.model import models, parallel
from doubtline.connectors.model.adapter import Adapter
from doubtline.connectors.model.deberta import WINDOW, Array
from doubtline.streams.ports.verifier import Mark, Pair, Prediction, Probabilities, Tier, Verifier

_CACHE_BYTES = 48 * 2**20
_ENTRY_BYTES = 8192  # of a cache entry apart from its states: the texts, the offsets and the marks
_GROUP = 64  # pairs whose hidden states are held at a time
_POSITION_OFFSET = 2  # RoBERTa and its like count positions from this, so their window is that much shorter.


@dataclass(frozen=True, slots=True)
class _Progress:
    """How far one pair has come through the model."""

    state: Array  # after `stage` stages; the base model's logits after the last
    hypothesis: Array
    offsets: list[tuple[int, int]]  # of the hypothesis's tokens
    truncated: bool
    stage: int = 0
    early_logits: Array | None = None
    claim_logits: Array | None = None
    marks: tuple[Mark, ...] = ()


class Runtime:
    def __init__(
        self,
        folder: Path,
        adapter: Adapter | None = None,
        exact: bool = False,
        multilingual: Callable[[], Verifier | None] = lambda: None,
    ) -> None:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self._order = models.label_order(config)
        self._network = models.open_network(folder, config, adapter, exact)
        self._adapter, self.is_trained, self.multilingual = adapter, adapter is not None, multilingual
        arithmetic = "exact" if self._network.is_exact else "int8"
        self.identity = f"{self._network.identity}/{adapter.identity if adapter else 'plain'}/{arithmetic}"
        self._stages = self._network.stages
        self._threads = 1 if models.has_gpu() else parallel.PAIRS_AT_ONCE
        window = min(WINDOW, config.get("max_position_embeddings", WINDOW) - _POSITION_OFFSET)
        self._tokenizer = models.open_tokenizer(folder, window)
        self._cache: LRUCache[Pair, _Progress] = LRUCache(_CACHE_BYTES, lambda each: each.state.nbytes + _ENTRY_BYTES)

    def read(self, pairs: Sequence[Pair]) -> list[Prediction]:
        tier: Tier = "verifier" if self._adapter else "nli"
        return [
            Prediction(_probabilities(self._logits(each)), tier, each.marks, each.truncated)
            for each in self._advance(pairs, len(self._stages))
        ]

    def skim(self, pairs: Sequence[Pair]) -> list[Prediction]:
        if self._adapter is None:
            return self.read(pairs)
        return [
            Prediction(_probabilities(each.early_logits), "early", (), each.truncated)
            for each in self._advance(pairs, 1)
        ]

    def forget(self) -> None:
        self._cache.clear()

    def _logits(self, progress: _Progress) -> Array:
        base_logits = progress.state[self._order]
        return (
            np.asarray(base_logits * self._adapter.tensors["scale"] + progress.claim_logits)
            if self._adapter
            else base_logits
        )

    def _advance(self, pairs: Sequence[Pair], stages: int) -> Iterator[_Progress]:
        for first in range(0, len(pairs), _GROUP):
            group = pairs[first : first + _GROUP]
            work = {pair: self._cache.get(pair) or self._start(pair) for pair in dict.fromkeys(group)}
            waiting = [pair for pair, each in work.items() if each.stage < stages]
            waiting.sort(key=lambda pair: -len(work[pair].state))  # longest first, so that the threads end together
            done = parallel.map_in_threads(partial(self._run, stages), [work[pair] for pair in waiting], self._threads)
            work.update(zip(waiting, done, strict=True))
            self._cache.update(work)
            yield from (work[pair] for pair in group)

    def _start(self, pair: Pair) -> _Progress:
        encoding = self._tokenizer.encode(*pair)
        state = self._network.embed(np.array(encoding.ids), np.array(encoding.type_ids))
        hypothesis = models.hypothesis_mask(encoding)
        offsets = [span for span, in_claim in zip(encoding.offsets, hypothesis, strict=True) if in_claim]
        return _Progress(state, hypothesis, offsets, bool(encoding.overflowing))

    def _run(self, stages: int, progress: _Progress) -> _Progress:
        for layers in self._stages[progress.stage : stages]:
            progress = replace(progress, state=layers(progress.state).copy(), stage=progress.stage + 1)
            if self._adapter and progress.stage < len(self._stages):
                progress = _with_heads(self._adapter, progress)
        return progress


def _with_heads(adapter: Adapter, progress: _Progress) -> _Progress:
    claim = progress.state[progress.hypothesis]
    if progress.stage == 1:
        return replace(progress, early_logits=adapter.head("early", claim.mean(axis=0)))
    at_fault = 0.5 + 0.5 * np.tanh(adapter.head("marks", claim)[:, 0] / 2)
    marks = tuple(Mark(*span, each) for span, each in zip(progress.offsets, at_fault.tolist(), strict=True))
    return replace(progress, claim_logits=adapter.head("claim", claim.mean(axis=0)), marks=marks)


def _probabilities(logits: Array | None) -> Probabilities:
    assert logits is not None
    odds = np.exp(logits.astype(np.float64) - logits.max())
    return Probabilities(*(odds / odds.sum()).tolist())
