"""Keeps each row's best on the host. Scores come in blocks that stay in the cache, and only the
few that beat their row's k-th best are sorted."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ...core import host, interrupts
from ...core.layout import Layout, round_up
from ...core.problem import Problem
from ...core.selection import Order, Selection, growing, spans

Run = Callable[[Problem, Mapping[str, Any]], None]

#: The scores in a block, and the most rows that they lie in.
_BLOCK, _BAND = 1 << 21, 1024
_SMALLEST_NORMAL = 2.0**-126


@interrupts.ignoring_float_errors
def select(selection: Selection, buffers: Mapping[str, Any], run: Run) -> None:
    (m, n), (scores, k, order, first, _) = selection.shape, selection
    values, indices = (buffers[name].reshape(m, k) for name in ("values", "indices"))
    narrowest = round_up(min(max(4 * k, 256), n), 32)
    band = max(min(_BLOCK // narrowest, _BAND if isinstance(scores, Problem) else _BLOCK // n), 1)
    for top, bottom in spans(m, band):
        widest = max(_BLOCK // (bottom - top) // 32 * 32, narrowest)
        cuts = growing(n, first, narrowest, widest)
        if isinstance(scores, Problem):
            blocks = _products(scores.rows(top, bottom), cuts, min(widest, n), buffers, run)
        else:
            rows = host.view(buffers["a"], scores)[top:bottom]
            blocks = (rows[:, start:stop].astype(values.dtype, copy=False) for start, stop in cuts)
        seen = first
        for block in blocks:
            _join(block, seen, values[top:bottom], indices[top:bottom], order)
            seen += block.shape[1]


def _products(
    whole: Problem,
    cuts: Iterator[tuple[int, int]],
    widest: int,
    buffers: Mapping[str, Any],
    run: Run,
) -> Iterator[np.ndarray]:
    flat, numerics = np.empty(whole.m * widest, np.float32), whole.numerics
    for start, stop in cuts:
        place = Layout.dense("float32", (whole.m, stop - start))
        part, block = whole.columns(start, stop).placed("out", place), host.view(flat, place)
        run(part.raw(place) if numerics.scales else part, {**buffers, "out": flat})
        for role in ("c", "bias") if numerics.scales else ():
            factors = host.view(buffers[role], part.layout(role))
            block = block * factors if numerics.mode == "fast" else _exact_product(block, factors)
        yield block


def _exact_product(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """NumPy's differs from that of `exact` only at the lower end of the range."""
    from ...spec import reference  # late, because it loads ml_dtypes

    product: np.ndarray = x * y
    tiny = np.abs(product) <= _SMALLEST_NORMAL
    product[tiny] = reference.mul(x[tiny], y[tiny])
    return product


def _join(
    block: np.ndarray, seen: int, values: np.ndarray, indices: np.ndarray, order: Order
) -> None:
    """The lists hold the best of `seen` columns, and get those of a block that comes next."""
    (m, n), k = block.shape, values.shape[1]
    kept, rows = min(seen, k), np.arange(m)
    columns: np.ndarray = np.broadcast_to(np.arange(n), (m, n))
    keys = None
    if kept == k:
        # NaN on either side passes, and is put in its place by the sort.
        fails = (np.less_equal if order.largest else np.greater_equal)(block, values[:, -1:])
        passed = np.flatnonzero(np.logical_not(fails, out=fails))
        if not passed.size:
            return
        if passed.size < block.size // 4:
            rows, columns, used = _gathered(passed, n)
            block = block[rows[:, None], columns]
            keys = _keys(block, order)
            keys[~used] = np.iinfo(keys.dtype).max
    keys = _keys(block, order) if keys is None else keys
    keys = np.hstack([_keys(values[rows, :kept], order), keys])
    ranked = _least(keys, k)
    for lists, new in (values, block), (indices, columns + seen):
        joined = np.take_along_axis(np.hstack([lists[rows, :kept], new]), ranked, 1)
        if joined.dtype.kind == "f":
            joined[np.isnan(joined)] = np.nan
        lists[rows, : ranked.shape[1]] = joined


def _gathered(passed: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From flat positions to their rows, a matrix of their columns, and which of those count."""
    row, column = np.divmod(passed, n)
    rows, counts = np.unique(row, return_counts=True)
    used = np.arange(counts.max()) < counts[:, None]
    columns = np.zeros(used.shape, np.intp)
    columns[used] = column
    return rows, columns, used


def _keys(x: np.ndarray, order: Order) -> np.ndarray:
    """Integers of the same width, of which the least belongs to the best value."""
    if x.dtype.kind == "i":
        return ~x if order.largest else x.copy()
    bits = x.view(f"i{x.itemsize}")
    extremes = np.iinfo(bits.dtype)
    sizes = bits & extremes.max
    keys: np.ndarray = np.where((bits < 0) == order.largest, sizes, -sizes)
    keys[np.isnan(x)] = extremes.min if order.nan_first else extremes.max
    return keys


def _least(keys: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k least, in order. Of equal keys the first wins."""
    if keys.itemsize == 8:
        return np.argsort(keys, axis=1, kind="stable")[:, :k]
    # With its column beside it no key has an equal, so NumPy's vector sorts serve.
    unique: np.ndarray = (keys.astype(np.int64) << 32) + np.arange(keys.shape[1])
    if keys.shape[1] > 4 * k:
        unique.partition(k - 1, axis=1)
        unique = unique[:, :k]
    unique.sort(axis=1)
    unique &= 0xFFFFFFFF
    return unique[:, :k]
