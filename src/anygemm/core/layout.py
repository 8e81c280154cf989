"""Where the elements of an array lie in its buffer, and the views that change it."""

import math
import operator
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from .dtypes import ITEMSIZE
from .formats import STRIDED, Format
from .formats import ceil_div as ceil_div
from .formats import round_up as round_up

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Strides and offset count elements. An axis with stride 0 is broadcast."""

    dtype: str
    shape: Shape
    strides: Shape
    offset: int = 0
    #: Only kernels can read any other than STRIDED.
    format: Format = STRIDED

    @staticmethod
    def dense(dtype: str, shape: Shape) -> "Layout":
        """Row-major, with no gaps."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(dtype, shape, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEMSIZE[self.dtype]

    def span(self) -> tuple[int, int]:
        """The first element of the buffer that the view touches, and one past the last."""
        if 0 in self.shape:
            return self.offset, self.offset
        if self.format.encoding:
            (down, across), (row, col), (k, n) = (
                self.format.block,
                self.strides[-2:],
                self.shape[-2:],
            )
            last = (k // down - 1) * row + (n - 1) // across * col + (n - 1) % across
            return self.offset, round_up(self.offset + last + 1, across)
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(step for step in reach if step < 0)
        return self.offset + low, self.offset + sum(reach) - low + 1

    def footprint(self) -> int:
        """The bytes of a buffer that just holds the view."""
        return self.span()[1] * self.format.itemsize(self.dtype)

    def is_row_major(self) -> bool:
        dense = Layout.dense(self.dtype, self.shape).strides
        axes = zip(self.shape, self.strides, dense, strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in axes)

    def repeats(self) -> bool:
        """Whether two indices may name one element, so that the view cannot be written."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += (size - 1) * stride
        return False

    def memory_order(self) -> list[int]:
        """The axes, slowest first."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def compact(self) -> "Layout":
        """The same order in memory and the same broadcast axes, with the gaps closed."""
        if self.format.encoding:
            return self._replace(offset=0)
        strides = [0] * len(self.shape)
        step = 1
        for axis in reversed(self.memory_order()):
            if self.strides[axis] != 0:
                strides[axis] = step
                step *= self.shape[axis]
        return Layout(self.dtype, self.shape, tuple(strides))

    def packed(self, format: Format, by_columns: bool = False) -> tuple["Layout", int]:
        """A stack of matrices in another format, and its bytes. Broadcast axes stay so."""
        order = -1 if by_columns else 1
        offset, row, col, step = format.arrange(format, *self.shape[-2:][::order])
        strides = [row, col][::order]
        for size, stride in zip(self.shape[-3::-1], self.strides[-3::-1], strict=True):
            strides.insert(0, step if stride else 0)
            step *= size if stride else 1
        layout = Layout(self.dtype, self.shape, tuple(strides), offset, format)
        return layout, (offset + step) * format.itemsize(self.dtype)

    def distinct(self) -> "Layout":
        """With each broadcast axis cut to one element."""
        axes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(size if stride else min(size, 1) for size, stride in axes))

    def permute(self, axes: Sequence[int]) -> "Layout":
        shape = tuple([self.shape[axis] for axis in axes])
        strides = tuple([self.strides[axis] for axis in axes])
        return Layout(self.dtype, shape, strides, self.offset, self.format)

    def insert_axis(self, axis: int) -> "Layout":
        return self._replace(
            shape=(*self.shape[:axis], 1, *self.shape[axis:]),
            strides=(*self.strides[:axis], 0, *self.strides[axis:]),
        )

    def broadcast(self, shape: Shape) -> "Layout":
        """Stretched to a shape that it is known to fit. Axes of one element get stride 0."""
        kept = (0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + (*kept,))

    def select(self, key: Any) -> "Layout":
        """NumPy's basic indexing: integers, slices, None and one ellipsis."""
        parts = list(key) if isinstance(key, tuple) else [key]
        ellipses = [at for at, part in enumerate(parts) if part is Ellipsis]
        spare = len(self.shape) - sum(part is not None and part is not Ellipsis for part in parts)
        if spare < 0 or len(ellipses) > 1:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        at = ellipses[0] if ellipses else len(parts)
        parts[at : at + 1] = [slice(None)] * spare

        axes = iter(zip(self.shape, self.strides, strict=True))
        shape, strides, offset = [], [], self.offset
        for part in parts:
            size, stride = (1, 0) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                taken = range(size)[part or slice(None)]
                shape.append(len(taken))
                strides.append(stride * taken.step if len(taken) > 1 else stride)
                offset += stride * taken.start
            else:
                offset += stride * _position(part, size)
        return Layout(self.dtype, tuple(shape), tuple(strides), 0 if 0 in shape else offset)

    def reshape(self, shape: Shape) -> "Layout | None":
        """The same elements in another shape, or None if that takes a copy."""
        if self.size <= 1:
            return Layout.dense(self.dtype, shape)._replace(offset=self.offset)
        runs = merge_axes(self.shape, [self.strides])
        strides: list[int] = []
        left, stride = 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (stride,) = runs.pop()
            if left % size:
                return None
            strides.insert(0, stride)
            left, stride = left // size, stride * size
        return Layout(self.dtype, shape, tuple(strides), self.offset)


def _position(index: Any, size: int) -> int:
    if isinstance(index, bool | np.bool_) or not hasattr(index, "__index__") or np.ndim(index):
        raise TypeError(
            f"an ag.Array does not take this {type(index).__name__} as an index; it takes "
            "integers, slices, None and ..., and, only to read and only in first place, an array "
            "of integers; for more, index .numpy()"
        )
    position = operator.index(index)
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of bounds for an axis of size {size}")
    return position % size


def next_power(n: int) -> int:
    """The least power of two that is not below it."""
    return 1 << max(n - 1, 0).bit_length()


def joint_shape(*shapes: Shape) -> Shape | None:
    """What they broadcast to, if they do. Unlike NumPy's, this takes any size and any axes."""
    axes = [{*sizes} - {1} for sizes in zip_longest(*(x[::-1] for x in shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        return None
    return tuple([max(sizes, default=1) for sizes in reversed(axes)])


def merge_axes(shape: Shape, operands: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """Join neighbouring axes that every operand walks as one, and drop axes of one element.

    Returns each remaining axis as its size and the operands' strides.
    """
    merged: list[tuple[int, Shape]] = []
    for axis, size in enumerate(shape):
        strides = tuple(operand[axis] for operand in operands)
        if size == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * size for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged
