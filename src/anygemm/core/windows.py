"""An operand whose matrix is made of the windows of an array, with no data."""

import math
from typing import NamedTuple

from .layout import Shape

#: Sizes, positions and offsets must stay below this.
REACH = 1 << 29


class Axis(NamedTuple):
    """Tap t of window i is the input at `start + i * stride + t * dilation`, or 0 outside it."""

    windows: int
    taps: int
    start: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def some_windows(self, which: slice) -> "Axis":
        kept = range(self.windows)[which]
        return self._replace(windows=len(kept), start=self.start + kept.start * self.stride)

    def some_taps(self, which: slice) -> "Axis":
        kept = range(self.taps)[which]
        return self._replace(taps=len(kept), start=self.start + kept.start * self.dilation)


class Walk(NamedTuple):
    size: int
    #: In elements, and in positions along each of the array's last axes.
    stride: int
    steps: Shape


class Side(NamedTuple):
    """The lines of an operand, or their terms, numbered in row-major order over some axes."""

    axes: tuple[Walk, ...]
    #: Where the first lies: its offset, and its positions.
    offset: int
    at: Shape

    @property
    def length(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    def offset_of(self, number: int) -> int:
        offset = self.offset
        for axis in self.axes[::-1]:
            number, along = divmod(number, axis.size)
            offset += along * axis.stride
        return offset


class Windows(NamedTuple):
    """For each group a matrix, whose element lies at the sum of its line's and its term's places.

    It is zero where the sum of their positions is outside `sizes`.
    """

    dtype: str
    #: The stride from group to group.
    group: int
    sizes: Shape
    lines: Side
    terms: Side

    @staticmethod
    def of(
        dtype: str, shape: Shape, strides: Shape, axes: tuple[Axis, ...], channels_last: bool
    ) -> "Windows":
        """From (N, G, C, *sizes). Lines are (N, *windows), and terms (C, *taps) or (*taps, C)."""
        dims = range(len(axes))
        still = (0,) * len(axes)

        def walk(dim: int, size: int, step: int) -> Walk:
            return Walk(size, step * strides[3 + dim], tuple(step * (it == dim) for it in dims))

        places = [walk(dim, it.windows, it.stride) for dim, it in enumerate(axes)]
        taps = [walk(dim, it.taps, it.dilation) for dim, it in enumerate(axes)]
        taps.insert(len(axes) if channels_last else 0, Walk(shape[2], strides[2], still))
        first = tuple(it.start for it in axes)
        offset = sum(at * stride for at, stride in zip(first, strides[3:], strict=True))
        lines = Side((Walk(shape[0], strides[0], still), *places), offset, first)
        return Windows(dtype, strides[1], tuple(shape[3:]), lines, Side(tuple(taps), 0, still))

    def transposed(self) -> "Windows":
        return self._replace(lines=self.terms, terms=self.lines)
