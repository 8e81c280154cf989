"""Walks over a matrix in strips of whole columns, each within reach of a device's kernels.

The matrix stays where it is: on the host, or on the device in more buffers than a kernel can bind.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..core.backend import Backend, Tensor
from ..core.dtypes import ITEMSIZE
from ..core.layout import round_up
from ..core.problem import matrix_of
from ..core.selection import spans
from .streaming import GATHERED

#: A strip from the host is no larger, so that the next can travel while it is used.
_UPLOADED = 256 << 20
#: A packed weight is cut only at multiples of this.
_GRAIN = 32


def matrix(x: Tensor) -> Tensor:
    """With all axes but the last as one, which may take a copy."""
    shape = x.layout.shape
    return x if len(shape) == 2 else x.reshaped((math.prod(shape[:-1]), shape[-1]))


def transposed(x: Tensor) -> Tensor:
    return x.view(x.layout.permute((1, 0)))


def columns(x: Tensor, start: int, stop: int) -> Tensor:
    layout = x.layout
    if stop - start == layout.shape[1]:
        return x
    offset = matrix_of(layout).moved(0, start).offset
    return x.view(layout._replace(shape=(layout.shape[0], stop - start), offset=offset))


class Strips:
    def __init__(self, backend: Backend, whole: Tensor, budget: int) -> None:
        """A copy takes at most an eighth of the budget, unless it is one column."""
        self.backend, self.whole, self.budget = backend, whole, budget
        self._feed: Callable[[Any], Tensor] | None = None

    def each(self, most: int) -> Iterator[tuple[int, int, Tensor]]:
        """A strip may be used only by work that is queued before the next is asked for."""
        for start, stop in self.cuts(most):
            yield start, stop, self.near(columns(self.whole, start, stop))

    def cuts(self, most: int) -> Iterator[tuple[int, int]]:
        """Ranges of at most so many columns."""
        n = self.whole.layout.shape[1]
        if self.whole.backend is not self.backend:
            most = min(most, self.fitting(_UPLOADED))
        if most < n and most > _GRAIN:
            most -= most % (256 if most > 256 else _GRAIN)
        for start, stop in spans(n, most):
            yield from self._halves(start, stop)

    def fitting(self, nbytes: int) -> int:
        """The columns of a copy."""
        line = max(self.whole.layout.shape[0], 1) * ITEMSIZE[self.whole.layout.dtype]
        return max(min(nbytes, self.budget // 8, self.backend.largest_array) // line, 1)

    def near(self, x: Tensor) -> Tensor:
        if x.backend is self.backend:
            return self.backend.reach(x) or x.copy()
        if x is self.whole:
            return x.to(self.backend)
        self._feed = self._feed or self.backend.feeder()
        return self._feed(x.backend.download(x))

    def _halves(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Most of an array in several buffers is used in place, and only its seams are copied."""
        whole, width = self.whole, stop - start
        is_near = whole.backend is not self.backend or self.backend.reach(
            columns(whole, start, stop)
        )
        if is_near or (width <= self.fitting(GATHERED) and not whole.layout.format.encoding):
            yield start, stop
        else:
            middle = start + round_up(width // 2, _GRAIN if width > _GRAIN else 1)
            yield from self._halves(start, middle)
            yield from self._halves(middle, stop)
