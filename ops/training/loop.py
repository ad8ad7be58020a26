"""Trains an adapter on pairs, with a checkpoint from which it goes on after a stop."""

import math
import os
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor
from torch.nn import functional

from doubtline.connectors.model import models
from doubtline.connectors.model.adapter import Adapter
from doubtline.ops.training.network import TrainableNetwork
from doubtline.ops.training.pairs import TrainingPair

_RATE, _LATER_RATE = 5e-4, 2e-4  # from scratch, and from an adapter whose learning should not be lost
_WARMUP_STEPS = 25
_FEWEST_STEPS, _MOST_PASSES = 100, 3  # few examples are gone through more than once
_STEP = 16  # examples
_BATCH = 4  # examples of like length, which one thread runs together
_BATCH_TOKENS = 800  # A larger batch is split, since attention's memory grows with the square of the length.
_SORTED = 256  # examples that are sorted by length at a time, so that little is padding and the order stays random
_EARLY_LOSS, _MARKS_LOSS = 0.5, 0.7  # beside the final label's
_SAVE_SECONDS = 60

Batch = list[tuple[TrainingPair, Encoding]]
Report = Callable[[float, float], None]  # the share that is done, and the latest loss


def train(
    base: models.Deberta,
    tokenizer: Tokenizer,
    start: Adapter | None,
    pairs: Sequence[TrainingPair],
    checkpoint: Path,
    minutes: float | None,
    report: Report,
) -> Adapter:
    """With `minutes`, the rate falls to nothing in that time even if examples are left."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    torch.set_num_threads(1)  # a thread for each batch is quicker, above all on a machine that has other work
    network = TrainableNetwork(base, start, device)
    optimizer = torch.optim.AdamW(network.trained.values(), _RATE, betas=(0.9, 0.98), weight_decay=0)
    step, seconds = _resume(checkpoint, network, optimizer)
    steps = _steps(pairs, tokenizer)
    steps *= min(_MOST_PASSES, math.ceil(_FEWEST_STEPS / len(steps)))
    rate, warmup = _LATER_RATE if start else _RATE, min(_WARMUP_STEPS, len(steps) / 10)
    began = saved = time.monotonic()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _STEP // _BATCH)) as threads:
        while True:
            elapsed = seconds + time.monotonic() - began
            done = max(step / len(steps), elapsed / (60 * minutes) if minutes else 0)
            if done >= 1 or time.monotonic() - saved > _SAVE_SECONDS:
                _save(checkpoint, network, optimizer, step, elapsed)
                saved = time.monotonic()
            if done >= 1:
                return network.adapter()
            optimizer.param_groups[0]["lr"] = rate * min(1, (step + 1) / warmup, 1.5 * (1 - done))
            losses, gradients = zip(*threads.map(lambda batch: _gradients(network, batch), steps[step]), strict=True)
            for tensor, *parts in zip(network.trained.values(), *gradients, strict=True):
                tensor.grad = sum(parts) / _STEP
            torch.nn.utils.clip_grad_norm_(network.trained.values(), 1.0)
            optimizer.step()
            step += 1
            report(done, sum(losses) / sum(map(len, steps[step - 1])))


def _steps(pairs: Sequence[TrainingPair], tokenizer: Tokenizer) -> list[list[Batch]]:
    chance = random.Random(0)
    examples = [(each, tokenizer.encode(each.premise, each.hypothesis)) for each in chance.sample(pairs, len(pairs))]
    batches: list[Batch] = []
    for first in range(0, len(examples), _SORTED):
        by_length = sorted(examples[first : first + _SORTED], key=lambda each: len(each[1]))
        some = [by_length[place : place + _BATCH] for place in range(0, len(by_length), _BATCH)]
        batches += chance.sample(some, len(some))
    size = _STEP // _BATCH
    steps = (
        [part for batch in batches[first : first + size] for part in _within_memory(batch)]
        for first in range(0, len(batches), size)
    )
    return [sorted(step, key=lambda batch: -len(batch[-1][1])) for step in steps]  # so that the threads end together


def _within_memory(batch: Batch) -> list[Batch]:
    size = max(1, _BATCH_TOKENS // len(batch[-1][1]))
    return [batch[first : first + size] for first in range(0, len(batch), size)]


def _gradients(network: TrainableNetwork, batch: Batch) -> tuple[float, Sequence[Tensor]]:
    shape = len(batch), max(len(encoding) for _, encoding in batch)
    ids, mask, claim = np.zeros(shape, int), np.zeros(shape, bool), np.zeros(shape, bool)
    at_fault, mark_weights = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for row, (pair, encoding) in enumerate(batch):
        size = len(encoding)
        ids[row, :size], mask[row, :size], claim[row, :size] = encoding.ids, True, models.hypothesis_mask(encoding)
        if pair.spans is not None:
            at_fault[row, :size] = [
                any(a < end and start < b for a, b in pair.spans) for start, end in encoding.offsets
            ]
            mark_weights[row] = claim[row] / claim[row].sum()
    logits = network(ids, mask, claim)
    allowed, weights, at_fault, mark_weights = (
        torch.tensor(each, device=logits.final.device)
        for each in ([pair.allowed for pair, _ in batch], [pair.weight for pair, _ in batch], at_fault, mark_weights)
    )
    marks = functional.binary_cross_entropy_with_logits(logits.marks, at_fault, mark_weights, reduction="none").sum(1)
    final = _label_loss(logits.final, allowed)
    loss = weights @ (final + _EARLY_LOSS * _label_loss(logits.early, allowed) + _MARKS_LOSS * marks)
    return final.sum().item(), torch.autograd.grad(loss, list(network.trained.values()))


def _label_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Most labels leave two classes open, such as "wrong", so the loss is on the sum of their probabilities."""
    return -logits.log_softmax(-1).masked_fill(~allowed, -torch.inf).logsumexp(-1)


def _save(path: Path, network: TrainableNetwork, optimizer: torch.optim.Optimizer, step: int, seconds: float) -> None:
    draft = path.with_suffix(".part")
    torch.save(
        {"trained": network.trained, "optimizer": optimizer.state_dict(), "step": step, "seconds": seconds}, draft
    )
    draft.replace(path)


def _resume(path: Path, network: TrainableNetwork, optimizer: torch.optim.Optimizer) -> tuple[int, float]:
    if not path.is_file():
        return 0, 0.0
    saved = torch.load(path, map_location="cpu", weights_only=True)
    for name, tensor in network.trained.items():
        tensor.data.copy_(saved["trained"][name])
    optimizer.load_state_dict(saved["optimizer"])
    return saved["step"], saved["seconds"]
