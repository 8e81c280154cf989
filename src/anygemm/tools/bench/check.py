"""Checks a product on a grid of its outputs, so that no large array crosses the bus."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np

from ...core.modes import MODES
from ...spec import reference
from .. import truth
from . import quantised
from .suite import Case, Operands

Fetch = Callable[[Any], np.ndarray]


class Sample:
    """Some rows of a and columns of b, the last ones among them, and what they multiply to."""

    def __init__(self, case: Case, operands: Operands, fetch: Fetch) -> None:
        self._case = case
        count = min(16, max(4, 2**16 // case.k))
        self._entries = (_spread(case.batch, 3),) if case.batch > 1 else ()
        self._rows, self._cols = _spread(case.m, count), _spread(case.n, count)
        self._a = fetch(operands.a[*self._entries, self._rows])
        self._b = fetch(operands.b[*self._entries, :, self._cols])
        self._bias = fetch(operands.bias[self._cols]) if case.gelu else np.zeros(1)
        # A shift of `fixed` comes from a whole row or column, and the sample holds them whole.
        self._truth = cache(partial(truth.of, self._a, self._b))

    def outputs(self, result: Any) -> Any:
        """The view of a result that the sample covers."""
        matrices = result[:, None] if result.ndim == 1 else result
        return matrices[*self._entries, self._rows, self._cols]

    def matches(self, outputs: np.ndarray, mode: str) -> bool:
        """Whether the outputs keep the mode's promise."""
        if mode == "exact":
            return outputs.tobytes() == reference.convert(self._exact, outputs.dtype).tobytes()
        if MODES[mode].reproducible:
            return self._truth(mode, outputs.dtype).matches(outputs)
        if self.is_close(outputs):
            return True
        if not (case := self._case).format:
            return False
        # `fast` need not round a quantised weight's values to a's type.
        weight = quantised.seeded(case.format, case.k, case.n)
        values = weight.values[weight.columns[self._cols]].T
        return truth.in_float64(self._a, values).matches(outputs)

    def is_close(self, outputs: np.ndarray, narrow_sums: bool = False) -> bool:
        """Against float64. `narrow_sums` lets a peer round partial sums to the result's type."""
        values, error = self._in_float64
        if narrow_sums:
            stored = ml_dtypes.finfo(outputs.dtype)  # type: ignore[no-untyped-call]
            # A sample of one or two outputs may be far smaller than their partial sums were.
            a, b = (np.square(x, dtype=np.float64) for x in (self._a, self._b))
            largest = max(np.abs(values).max(), np.sqrt((a @ b).max()))
            error = error + 8 * float(stored.eps) * largest
        return truth.Truth(values, error).matches(outputs)

    @cached_property
    def _in_float64(self) -> truth.Truth:
        activation = "gelu" if self._case.gelu else None
        return truth.in_float64(self._a, self._b, bias=self._bias, activation=activation)

    @cached_property
    def _exact(self) -> reference.Floats:
        if self._case.gemv:
            return reference.gemv(self._a, self._b[:, 0])[:, None]
        # The reference steps through K in Python. NumPy's running sum has the same order, and
        # differs only if a partial sum should have been flushed.
        terms = reference.mul(self._a[..., :, None, :], self._b.mT[..., None, :, :])
        sums = np.add.accumulate(terms, axis=-1)
        if np.array_equal(reference.flush(sums), sums):
            return sums[..., -1]
        return reference.matmul(self._a, self._b)


def _spread(size: int, count: int) -> slice:
    """Up to `count` indices that end at the last. An odd step visits every place in a tile."""
    step = -(-size // count) | 1
    return slice((size - 1) % step, size, step)
