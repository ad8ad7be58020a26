"""Matrix products for an ONNX graph, in floats or in 8-bit integers.

Plain rounding moves DeBERTa's probabilities by half, since a few of its values are hundreds of times the rest. So these
outliers are handled first, in three ways that need no calibration text. Each token has its own scale.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# A Hadamard rotation, which spreads a large value over its neighbours, and is its own inverse.
_SPREAD: Floats = (reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 5) / 32**0.5).astype(np.float32)
_WEIGHT_STEPS = 63  # 7 bits: without VNNI, a CPU adds pairs of products in 16 bits, and 8-bit weights would overflow
_STEP, _ZERO = np.array(1 / 127, np.float32), np.array(128, np.uint8)
_FLOAT_NEURONS = 16


class Products:
    """Writes `state @ weight` in floats."""

    def __init__(self, op: Callable[..., str]) -> None:
        self.op = op

    def plain(self, state: str, weight: Floats) -> str:
        return self.op("MatMul", state, weight)

    def widening(self, state: str, weight: Floats, gain: Floats) -> str:
        """The feed-forward block's first product, after a normalisation with this gain."""
        return self.plain(state, weight)

    def narrowing(self, state: str, weight: Floats) -> str:
        """The feed-forward block's second product."""
        return self.plain(state, weight)


class Int8Products(Products):
    def __init__(self, op: Callable[..., str]) -> None:
        super().__init__(op)
        self._rounded: dict[str, tuple[str, str]] = {}

    def plain(self, state: str, weight: Floats) -> str:
        if state not in self._rounded:  # queries, keys and values share their input
            self._rounded[state] = self._round(state)
        integers, peaks = self._rounded[state]
        spread = (_SPREAD @ weight.reshape(-1, len(_SPREAD), weight.shape[1])).reshape(weight.shape)
        steps = np.abs(spread).max(axis=0) / _WEIGHT_STEPS
        product = self.op(
            "MatMulIntegerToFloat", integers, np.round(spread / steps).astype(np.int8), _STEP, steps, _ZERO
        )
        return self.op("Mul", product, peaks)

    def widening(self, state: str, weight: Floats, gain: Floats) -> str:
        """Divides the input by the largest gains and multiplies the weights by them, to shrink its outliers."""
        excess = np.maximum(np.abs(gain) / np.median(np.abs(gain)), 1)
        return self.plain(self.op("Mul", state, 1 / excess), weight * excess[:, None])

    def narrowing(self, state: str, weight: Floats) -> str:
        """The neurons with the largest weights stay in floats."""
        heavy = np.sort(np.argsort(np.linalg.norm(weight, axis=1))[-_FLOAT_NEURONS:])
        light = weight.copy()
        light[heavy] = 0
        float_part = super().plain(self.op("Gather", state, heavy, axis=-1), weight[heavy])
        return self.op("Add", self.plain(state, light), float_part)

    def _round(self, state: str) -> tuple[str, str]:
        op = self.op
        spread = op("Reshape", op("MatMul", op("Reshape", state, [-1, len(_SPREAD)]), _SPREAD), op("Shape", state))
        peaks = op("Max", op("ReduceMax", spread, [-1]), op("Neg", op("ReduceMin", spread, [-1])))
        return op("QuantizeLinear", op("Div", spread, peaks), _STEP, _ZERO), peaks
