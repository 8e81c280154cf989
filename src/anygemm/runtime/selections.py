"""What `search` and `topk` share: their k, their budget of memory, their results, and repeats."""

import gc
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from ..core import interrupts, memory
from ..core.backend import Backend, Tensor, known
from ..core.errors import OutOfMemoryError
from ..core.layout import Layout, Shape
from ..core.selection import MOST_COLUMNS, Selection
from . import shortcuts
from .discovery import HOST
from .operands import Resident
from .signs import SIGNS
from .streaming import LARGEST_BUDGET

#: The most bytes for a block of scores. Each block costs two launches.
WORKSPACE = 512 << 20
#: A smaller budget would not help.
_LEAST_BUDGET = 1 << 14

#: The values and the indices, as NumPy arrays or Tensors, and the number to choose from.
Found = tuple[Any, Any, int]
#: For a run of rows: its first row, the row after its last, and its values and indices.
Bands = Iterator[tuple[int, int, Tensor, Tensor]]


def count(k: Any) -> int:
    if isinstance(k, bool) or not hasattr(k, "__index__") or np.ndim(k):
        raise TypeError(f"k must be an integer, not {type(k).__name__}")
    return operator.index(k)


def check_count(k: int, n: int, owner: str) -> None:
    if k < 0:
        raise ValueError(f"k is {k}, but must not be negative")
    if k > n:
        raise ValueError(f"k is {k}, but {owner} only {n} to choose from")
    if n > MOST_COLUMNS:
        raise ValueError(f"{owner} {n:,} to choose from, but indices are int32; take it in parts")


def repeated(
    function: Callable[..., Found], arrays: tuple[Any, ...], rest: tuple[Any, ...]
) -> Found:
    """As in `shortcuts`, a call is learnt if it was one Selection, on the arrays where they lie.

    `function` then adds that to the list that it is given.
    """
    if not all(isinstance(x, Resident) for x in arrays):
        return function(*arrays, *rest, [])
    signs = (SIGNS[type(x)](x) for x in arrays)
    # 2.0 equals 2, but is refused as a k.
    key: tuple[Any, ...] = function, *signs, *rest, type(rest[0]), shortcuts.settings()
    try:
        shortcut = known.get(key)
    except TypeError as error:
        interrupts.pass_on(error)
        return function(*arrays, *rest, [])
    if shortcut and (found := shortcut(*arrays)):
        return found  # type: ignore[no-any-return]
    whole: list[Selection] = []
    found = function(*arrays, *rest, whole)
    if whole and not shortcut and memory.limit() is None:
        shortcuts.remember(key, _shortcut(whole[-1], *found))
    return found


def _shortcut(selection: Selection, values: Tensor, indices: Tensor, n: int) -> Callable[..., Any]:
    """It keeps none of the call's arrays alive."""
    backend, first, second = values.backend, values.layout, indices.layout
    run = backend.select_again(selection)

    def shortcut(*arrays: Resident) -> Found | None:
        buffers = {role: x._tensor.buffer for role, x in zip("ab", arrays, strict=False)}
        if not run(buffers):
            return None
        return (
            Tensor(backend, buffers["values"], first),
            Tensor(backend, buffers["indices"], second),
            n,
        )

    return shortcut


def workspace(backend: Backend, budget: int) -> int:
    return min(WORKSPACE, budget // 4, backend.largest_array // 2)


def most_rows(backend: Backend, k: int, budget: int) -> int:
    """Those whose lists are made at once."""
    return max(min(budget // 4, backend.largest_array) // (16 * k), 1)


def new_lists(
    backend: Backend, m: int, k: int, dtype: str
) -> tuple[tuple[Tensor, Tensor], dict[str, Any]]:
    values, indices = (backend.empty(Layout(it, (m, k), (k, 1))) for it in (dtype, "int32"))
    return (values, indices), {"values": values.buffer, "indices": indices.buffer}


def gather(
    backend: Backend,
    bands: Callable[[int], Bands],
    shape: Shape,
    dtype: str,
    wants_numpy: bool,
    streams: bool,
) -> tuple[Any, Any]:
    """Runs `bands` with a budget of bytes, and again with less if the device runs short."""
    limited = memory.limit() is not None
    with nullcontext() if backend is HOST else backend.turn if limited else interrupts.shield:
        # To ask a driver for its free memory takes as long as a small search does.
        budget = min(backend.room(), LARGEST_BUDGET) if limited or streams else LARGEST_BUDGET
        while True:
            try:
                found = _joined(HOST if wants_numpy else backend, bands(budget), shape, dtype)
                break
            except OutOfMemoryError:
                if backend is HOST or budget < _LEAST_BUDGET:
                    raise
            gc.collect()
            backend.empty_cache()
            budget = min(budget // 2, backend.room())
    values, indices = map(HOST.download, found) if wants_numpy else found
    return values, indices


def _joined(home: Backend, bands: Bands, shape: Shape, dtype: str) -> list[Tensor]:
    layouts, m = _dense(dtype, shape), math.prod(shape[:-1])
    if 0 in shape:
        return [*map(home.empty, layouts)]
    results: list[Tensor] = []
    for top, bottom, *lists in bands:
        if bottom - top == m:
            pairs = zip(lists, layouts, strict=True)
            return [
                (x if x.layout.dtype == it.dtype else x.copy(dtype)).to(home)._replace(layout=it)
                for x, it in pairs
            ]
        results = results or [*map(home.empty, layouts)]
        for x, whole in zip(lists, results, strict=True):
            rows = Layout.dense(whole.layout.dtype, (m, shape[-1])).select(slice(top, bottom))
            home.copy(x.to(home), whole.view(rows))
    return results


@lru_cache(maxsize=1024)
def _dense(dtype: str, shape: Shape) -> tuple[Layout, Layout]:
    return Layout.dense(dtype, shape), Layout.dense("int32", shape)
