"""Takes an array's rows by integers, and writes to a view of it."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.backend import Tensor
from ..core.layout import Layout, joint_shape, merge_axes
from ..formulas import arrays
from ..formulas.trace import Value, where
from . import arithmetic, operands, rows
from .discovery import HOST
from .operands import Resident


def is_array(key: Any) -> bool:
    """Whether an index holds many, or is on a device, as opposed to being one that gives a view."""
    return isinstance(key, list | range | Resident) or bool(getattr(key, "shape", ()))


def extent(indices: Tensor) -> range:
    """From the least to the greatest. On a GPU this waits for them."""
    if not indices.layout.size:
        return range(0)
    if indices.backend is HOST:
        ends = [find(HOST.download(indices)) for find in (np.min, np.max)]
    else:
        axes = tuple(range(len(indices.layout.shape)))
        found = [rows.apply(it, [indices], "int32", axes) for it in (arrays.least, arrays.greatest)]
        ends = [indices.backend.download(x).item() for x in found]
    return range(int(ends[0]), int(ends[1]) + 1)


def take(table: Tensor, key: Any, bounds: range | None) -> Tensor:
    """`bounds` holds all of the key's integers, if that is known without a look at them."""
    backend, (dtype, shape, *_) = table.backend, table.layout
    indices, count = _indices(key, shape[0]), shape[0]
    if bounds is None or bounds.start < -count or bounds.stop > count:
        bounds = extent(indices)
        if bounds:
            _check(bounds[0], bounds[-1], count)
    result = backend.empty(Layout.dense(dtype, indices.layout.shape + shape[1:]))
    if result.layout.size:
        indices = indices.to(backend).reshaped((indices.layout.size,))
        if bounds.start < 0:
            indices = rows.apply(_from_the_start, [indices, count], "int32")
        row = [size for size, _ in merge_axes(shape[1:], [table.layout.strides[1:]])] or [1]
        # A kernel walks three axes of a row. For more, the whole table is copied.
        row = row if len(row) <= 3 else [math.prod(row)]
        _take(table.reshaped((count, *row)), indices, result.reshaped((indices.layout.size, *row)))
    return result


def assign(target: Tensor, value: Any) -> None:
    """It is cast and broadcast as NumPy would."""
    backend, (dtype, shape, *_) = target.backend, target.layout
    if not backend.writable(target):
        raise ValueError("the array is read-only, as is the one whose memory it shares")
    if target.layout.repeats():
        raise ValueError("the array is a broadcast or overlapping view, so it cannot be written")
    if backend is not HOST and type(value) in (int, int if dtype == "int32" else float):
        # An upload would cut short the device's batch of work.
        return rows.write(arrays.same, [arithmetic.number(value, dtype)], target)
    source = operands.hold(value, "the value", dtype, cast=dtype).tensor
    if source.buffer is target.buffer and source.layout == target.layout:
        return  # As after x[1:] += y.
    given = source.layout.shape
    spare = max(len(given) - len(shape), 0)
    if joint_shape(given, shape) != (1,) * spare + shape:
        raise ValueError(f"a value of shape {given} cannot be written to a view of shape {shape}")
    source = source.view(source.layout.select((0,) * spare))
    if source.backend is not backend and not backend.holds(source.layout.dtype):
        source = arithmetic.converted(source, dtype)
    source = source.to(backend)
    if source.layout.dtype != dtype or backend.overlaps(source, target):
        source = arithmetic.converted(source, dtype)
    backend.copy(source.view(source.layout.broadcast(shape)), target)


def _indices(key: Any, count: int) -> Tensor:
    if isinstance(key, Resident):
        indices = operands.hold(key, "the index").tensor
        if indices.layout.dtype != "int32":
            raise _not_integers(indices.layout.dtype)
        return indices
    is_foreign = hasattr(key, "__dlpack__")
    array = (operands.elements if is_foreign else operands.as_numpy)(key, "the index")
    if array.size and array.dtype.kind not in "iu":
        raise _not_integers(array.dtype)
    if array.size and array.dtype != np.int32:  # Before they are narrowed.
        _check(int(array.min()), int(array.max()), count)
    return HOST.upload(array.astype(np.int32, copy=False))


def _not_integers(dtype: object) -> TypeError:
    return TypeError(f"indices must be integers, not {dtype}; for a mask, index .numpy()")


def _check(least: int, greatest: int, count: int) -> None:
    if least < -count or greatest >= count:
        index = least if least < -count else greatest
        raise IndexError(f"index {index} is out of bounds for an axis of size {count}")


def _from_the_start(index: Value, count: Value) -> Value:
    return where(index < 0, index + count, index)


def _take(table: Tensor, indices: Tensor, target: Tensor) -> None:
    """Any of them may span several buffers."""
    backend = table.backend
    if table.layout.select(0).nbytes > backend.largest_array:
        backend.copy(take(table.to(HOST), backend.download(indices), None).to(backend), target)
        return
    for first, part in _pieces(target, indices):
        some = indices.view(indices.layout.select(slice(first, first + part.layout.shape[0])))
        out = backend.reach(part) or backend.empty(Layout.dense(*part.layout[:2]))
        for start, piece in _pieces(table):
            moved = rows.apply(operator.sub, [some, start], "int32") if start else some
            near, wanted = (backend.reach(x) or x.copy() for x in (piece, moved))
            backend.take(near, wanted, out)
        if not backend.reach(part):
            backend.copy(out, part)


def _pieces(x: Tensor, *beside: Tensor, first: int = 0) -> Iterator[tuple[int, Tensor]]:
    """Runs of rows, each with its first's number. Each lies in one buffer, or is small to copy."""
    backend, count = x.backend, x.layout.shape[0]
    is_small = all(it.layout.nbytes <= backend.largest_array // 16 for it in (x, *beside))
    if count == 1 or is_small or all(map(backend.reach, (x, *beside))):
        yield first, x
        return
    for half in slice(0, count // 2), slice(count // 2, count):
        halves = (it.view(it.layout.select(half)) for it in (x, *beside))
        yield from _pieces(*halves, first=first + half.start)
