"""Confidence from token logprobs."""

import math
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from doubtline.schemas.events import Level, Token

_SENTINEL = -9000.0  # servers send -9999 for minus infinity
_MAX_LOGPROB = 1e-4  # a higher value is taken for a logit
_BANDS: tuple[tuple[float, Level], ...] = ((0.95, "minimal"), (0.85, "mild"), (0.7, "moderate"), (0.5, "high"))


def is_usable(logprob: float | None) -> TypeGuard[float]:
    return logprob is not None and _SENTINEL < logprob <= _MAX_LOGPROB  # false for NaN too


def are_logits(tokens: Sequence[Token]) -> bool:
    return any(token.logprob is not None and token.logprob > _MAX_LOGPROB for token in tokens)


def windows(logprobs: ArrayLike, method: str, size: int) -> NDArray[np.float64]:
    """The confidence of the window that ends at each token: its lowest probability, or their geometric mean."""
    values = np.minimum(np.asarray(logprobs, np.float64), 0)
    view = sliding_window_view(np.concatenate([np.zeros(size - 1), values]), size)
    counts = np.minimum(np.arange(1, len(values) + 1), size)
    return np.asarray(np.exp(view.min(axis=1) if method == "min" else view.sum(axis=1) / counts))


def lowest(logprobs: Sequence[float], method: str, size: int) -> float:
    """The confidence of a whole answer: that of its worst full window."""
    return float(windows(logprobs, method, size)[min(size, len(logprobs)) - 1 :].min())


def latest(logprobs: Sequence[float], method: str, size: int) -> float:
    """The last of `windows`, without the cost of an array."""
    window = logprobs[-size:]
    return math.exp(min(0.0, min(window) if method == "min" else sum(window) / len(window)))


def band(confidence: float) -> Level:
    return next((level for floor, level in _BANDS if confidence >= floor), "severe")


def top_probabilities(token: Token) -> NDArray[np.float64]:
    """The top candidates' probabilities, highest first, whatever order the server sent them in."""
    return np.sort(np.exp([each.logprob for each in token.top if is_usable(each.logprob)]))[::-1]


def entropy(token: Token) -> float:
    """The entropy of the top candidates: 0 when one is certain, and 1 when all are equally likely."""
    top = top_probabilities(token)
    top = top[top > 0]
    if len(top) < 2:
        return 0.0
    top = top / top.sum()
    return float(-(top * np.log(top)).sum() / np.log(len(top)))


def margin(token: Token) -> float:
    """The difference in probability between the two likeliest candidates."""
    top = top_probabilities(token)
    return float(top[0] - top[1]) if len(top) > 1 else 1.0
