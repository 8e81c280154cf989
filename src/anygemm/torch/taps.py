"""Which inputs each output of a resized axis reads, and with what weights.

Positions are float32, as in PyTorch, and weights are float64. NumPy finds them on the host, from
the sizes alone and by correctly rounded operations in a set order, so they are the same anywhere.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Taps(NamedTuple):
    """Both are (taps, outputs). A tap whose weight is 0 is not read."""

    places: np.ndarray
    weights: np.ndarray

    def transposed(self, inputs: int) -> "Taps":
        """Those of the gradient: for each input, the outputs that read it."""
        taps, outputs = np.nonzero(self.weights)
        order = np.argsort(self.places[taps, outputs], kind="stable")
        taps, outputs = taps[order], outputs[order]
        read = self.places[taps, outputs]
        rank = np.arange(len(read)) - np.searchsorted(read, read)
        shape = rank.max(initial=0) + 1, inputs
        index, weights = np.zeros(shape, np.int64), np.zeros(shape)
        index[rank, read], weights[rank, read] = outputs, self.weights[taps, outputs]
        return Taps(index, weights)


class Resize(NamedTuple):
    inputs: int
    outputs: int
    align_corners: bool = False
    #: The factor that the caller gave, if `outputs` was made from one.
    factor: float | None = None

    @property
    def step(self) -> float:
        """From one output to the next, in inputs."""
        if self.align_corners:
            return float(np.float32((self.inputs - 1) / (self.outputs - 1 or np.inf)))
        return float(np.float32(1 / self.factor if self.factor else self.inputs / self.outputs))

    def positions(self, before: float, after: float = 0) -> np.ndarray:
        """(i + before) * step + after, for each output i."""
        exact = (np.arange(self.outputs) + before) * self.step + after
        return exact.astype(np.float32).astype(np.float64)

    def centres(self) -> np.ndarray:
        return self.positions(0) if self.align_corners else self.positions(0.5, -0.5)


Method = Callable[[Resize], Taps]


def nearest(axis: Resize, offset: float = 0) -> Taps:
    at = np.arange(axis.outputs) if axis.inputs == axis.outputs else axis.positions(offset)
    return _clamped(axis, at[None], np.ones((1, axis.outputs)))


def nearest_exact(axis: Resize) -> Taps:
    return nearest(axis, 0.5)


def linear(axis: Resize) -> Taps:
    if axis.inputs == axis.outputs:
        return nearest(axis)
    return _around(axis, np.maximum(axis.centres(), 0), 1, _triangle)


def cubic(axis: Resize) -> Taps:
    return _around(axis, axis.centres(), 2, lambda x: keys(x, -0.75))


def smooth_linear(axis: Resize) -> Taps:
    return _antialiased(axis, 1, _triangle)


def smooth_cubic(axis: Resize) -> Taps:
    return _antialiased(axis, 2, lambda x: keys(x, -0.5))


def area(axis: Resize) -> Taps:
    at = np.arange(axis.outputs)
    first, end = at * axis.inputs // axis.outputs, -(-(at + 1) * axis.inputs // axis.outputs)
    index = first + np.arange((end - first).max())[:, None]
    return _clamped(axis, index, (index < end) / (end - first))


def _triangle(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, 1 - x, 0)


def keys(x: Any, a: float, where: Any = np.where) -> Any:
    """The cubic kernel of Keys, at a distance that is an array or a formula's value."""
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return where(x < 1, near, where(x < 2, far, 0))


def _around(
    axis: Resize, centres: np.ndarray, reach: int, kernel: Callable[[np.ndarray], np.ndarray]
) -> Taps:
    index = np.floor(centres) + np.arange(1 - reach, 1 + reach)[:, None]
    return _clamped(axis, index, kernel(np.abs(index - centres)))


def _antialiased(axis: Resize, reach: int, kernel: Callable[[np.ndarray], np.ndarray]) -> Taps:
    """The kernel widens with the step. What falls outside is dropped, and the rest adds up to 1."""
    if axis.inputs == axis.outputs:
        return nearest(axis)
    centres, width = axis.positions(0.5), max(axis.step, 1)
    first = np.maximum(np.floor(centres - reach * width + 0.5), 0)
    end = np.minimum(np.floor(centres + reach * width + 0.5), axis.inputs)
    index = first + np.arange(max((end - first).max(), 1))[:, None]
    weights = np.where(index < end, kernel(np.abs(index - centres + 0.5) / width), 0)
    # Unlike `sum`, this adds in order.
    total = weights.cumsum(0)[-1]
    return _clamped(axis, index, weights / np.where(total == 0, 1, total))


def _clamped(axis: Resize, index: np.ndarray, weights: np.ndarray) -> Taps:
    return Taps(np.clip(index, 0, axis.inputs - 1).astype(np.int64), weights)
