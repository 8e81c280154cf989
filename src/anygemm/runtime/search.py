"""`search` and `topk`: checks their arguments, and brings the operands to the device in parts."""

import gc
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

from ..core import interrupts, memory
from ..core.backend import Backend, Tensor, known
from ..core.errors import OutOfMemoryError
from ..core.layout import Layout, Shape
from ..core.problem import Numerics, describe
from ..core.selection import MOST_COLUMNS, Order, Selection, listed_as
from . import arguments, discovery, metrics, operands, shortcuts
from .discovery import HOST, Handle, Needs
from .metrics import METRICS as METRICS
from .operands import Operand, Resident
from .signs import SIGNS
from .streaming import LARGEST_BUDGET, REPORTED_FLOPS, Progress
from .strips import Strips, columns, matrix, transposed

#: The most bytes for a block of scores. Each block costs two launches.
WORKSPACE = 512 << 20
#: A smaller budget would not help.
_LEAST_BUDGET = 1 << 14

#: The values and the indices, as NumPy arrays or Tensors, and the number to choose from.
Found = tuple[Any, Any, int]
#: For a run of rows: its first row, the row after its last, and its values and indices.
Bands = Iterator[tuple[int, int, Tensor, Tensor]]


class _Checked(NamedTuple):
    #: D x N.
    corpus: Layout
    numerics: Numerics
    needs: Needs


def search(
    queries: Any,
    corpus: Any,
    k: int,
    metric: str = "dot",
    mode: str | None = None,
    device: str | Handle | None = None,
    progress: Progress | None = None,
) -> tuple[Any, Any]:
    """The values and the indices. `progress` is told of the scores so far."""
    return _search(queries, corpus, k, metric, mode, device, [], progress)[:2]


def ranked(
    queries: Any, corpus: Any, k: int, metric: str, mode: str | None, device: str | Handle | None
) -> Found:
    return _repeated(_search, (queries, corpus), (k, metric, mode, device))


def topk(x: Any, k: int, largest: bool) -> Found:
    return _repeated(_topk, (x,), (k, largest))


def needs_of(queries: Any, corpus: Any, k: int, metric: str, mode: str) -> Needs:
    """Checks a search of two NumPy arrays, and reads none of their values."""
    left, right = (x.tensor.layout for x in _operands(queries, corpus))
    return _check(left, right, k, metric, mode, None).needs


def _repeated(
    function: Callable[..., Found], arrays: tuple[Any, ...], rest: tuple[Any, ...]
) -> Found:
    """As in `shortcuts`, a call is learnt if it was one Selection, on the arrays where they lie.

    `function` then adds that to the list that it is given.
    """
    if not all(isinstance(x, Resident) for x in arrays):
        return function(*arrays, *rest, [])
    signs = (SIGNS[type(x)](x) for x in arrays)
    # 2.0 equals 2, but is refused as a k.
    key = function, *signs, *rest, type(rest[0]), shortcuts.settings()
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


def _search(
    queries: Any,
    corpus: Any,
    k: int,
    metric: str,
    mode: str | None,
    device: str | Handle | None,
    whole: list[Selection],
    progress: Progress | None = None,
) -> Found:
    left, right = _operands(queries, corpus)
    arguments.check_choice(metric, "metric", METRICS)
    if mode is not None:
        arguments.check_mode(mode)
    shape, k, packed_for = left.tensor.layout.shape, _count(k), right.packed_for
    checked = _check(left.tensor.layout, right.tensor.layout, k, metric, mode, packed_for)
    home = arguments.home_of({"queries": left, "corpus": right})
    backend = discovery.choose(device, home, checked.needs)
    if packed_for and right.tensor.backend is not backend:
        raise ValueError(
            f"corpus was packed for {right.tensor.backend.id} but the search is to run on "
            f"{backend.id}; use ag.pack(corpus.T, device={backend.id!r})"
        )
    b, order = right.tensor.view(checked.corpus), Order(METRICS[metric].largest)
    (m, (depth, n)), numerics = (math.prod(shape[:-1]), b.layout.shape), checked.numerics

    def bands(budget: int) -> Bands:
        a = transposed(matrix(left.tensor))
        near_a, near_b = Strips(backend, a, budget), Strips(backend, b, budget)
        terms = metrics.Terms(metric, numerics.mode, corpus if packed_for else None, near_b)
        for top, bottom, rows in near_a.each(_most_rows(backend, k, budget)):
            found, buffers = _lists(backend, bottom - top, k, "float32")
            flops = REPORTED_FLOPS[backend.accelerated] // (2 * (bottom - top) * max(depth, 1))
            c = terms.of_queries(rows)
            for start, stop, part in near_b.each(max(flops, 256) if progress else n):
                given = {"a": rows, "b": part, "c": c, "bias": terms.of_corpus(start, stop, part)}
                problem = _problem(numerics, *(x and x.layout for x in given.values()))
                buffers |= {role: x.buffer for role, x in given.items() if x}
                selection = Selection(problem, k, order, start, _workspace(backend, budget))
                backend.select(selection, buffers)
                if rows is a and a.buffer is left.tensor.buffer and part is b and not c:
                    whole.append(selection)
                if progress:
                    progress(top * n + (bottom - top) * stop, m * n)
            yield top, bottom, *found

    wants_numpy = not (left.placed or (right.placed and not packed_for))
    streams = b.backend is not backend
    return *_results(backend, bands, (*shape[:-1], k), "float32", wants_numpy, streams), n


def _topk(x: Any, k: int, largest: bool, whole: list[Selection]) -> Found:
    (tensor, placed, _), k = operands.hold(x, "x"), _count(k)
    backend, (dtype, shape) = tensor.backend, tensor.layout[:2]
    if not shape:
        raise ValueError("topk works along the last axis, but x has no axes")
    _check_count(k, shape[-1], f"the last axis of x, which is {shape}, has")
    order = Order(bool(largest), nan_first=bool(largest))

    def bands(budget: int) -> Bands:
        rows = Strips(backend, transposed(matrix(tensor)), budget)
        for top, bottom in rows.cuts(_most_rows(backend, k, budget)):
            found, buffers = _lists(backend, bottom - top, k, listed_as(dtype))
            band = Strips(backend, transposed(columns(rows.whole, top, bottom)), budget)
            for start, _, part in band.each(shape[-1]):
                selection = Selection(part.layout, k, order, start, _workspace(backend, budget))
                backend.select(selection, buffers | {"a": part.buffer})
                is_all = part.buffer is tensor.buffer and part.layout.size == tensor.layout.size
                if is_all and selection.dtype == dtype:
                    whole.append(selection)
            yield top, bottom, *found

    return *_results(backend, bands, (*shape[:-1], k), dtype, not placed, False), shape[-1]


def _operands(queries: Any, corpus: Any) -> tuple[Operand, Operand]:
    """Python's numbers take the other operand's type."""
    if operands.is_untyped(queries):
        right = operands.take(corpus, "corpus")
        return operands.take(queries, "queries", right.tensor.layout.dtype), right
    left = operands.unpacked(operands.take(queries, "queries"), "queries")
    return left, operands.take(corpus, "corpus", left.tensor.layout.dtype)


def _count(k: Any) -> int:
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an integer, not {type(k).__name__}")
    return operator.index(k)


def _check_count(k: int, n: int, owner: str) -> None:
    if k < 0:
        raise ValueError(f"k is {k}, but must not be negative")
    if k > n:
        raise ValueError(f"k is {k}, but {owner} only {n} to choose from")
    if n > MOST_COLUMNS:
        raise ValueError(f"{owner} {n:,} to choose from, but indices are int32; take it in parts")


@lru_cache(maxsize=1024)
def _check(
    queries: Layout, corpus: Layout, k: int, metric: str, mode: str | None, packed_for: str | None
) -> _Checked:
    both = f"queries is {queries.shape} and corpus is {corpus.shape}"
    if not queries.shape or len(corpus.shape) != 2:
        raise ValueError(f"search takes (Q, D) queries and an (N, D) corpus, but {both}")
    b = corpus if packed_for else corpus.permute((1, 0))
    if queries.shape[-1] != b.shape[0]:
        hint = "; a packed corpus is D x N, so pack corpus.T" if packed_for else ""
        sizes = f"{queries.shape[-1]} and {b.shape[0]}"
        raise ValueError(f"{both}: the lengths of their vectors, {sizes}, must be equal{hint}")
    _check_count(k, b.shape[1], "the corpus has")
    mode = mode or packed_for or "fast"
    if packed_for not in (None, mode):
        raise ValueError(
            f"mode is {mode!r}, but corpus was packed for {packed_for!r}; "
            f"leave mode out, or use ag.pack(corpus.T, mode={mode!r})"
        )
    if b.format.encoding:
        b = b._replace(dtype=queries.dtype)
    arguments.check_mode(mode, [("queries", queries.dtype), ("corpus", b.dtype)])
    sizes_of = [x.compact().footprint() for x in (queries, b)]
    flops = 2 * queries.size * b.shape[1]
    needs = Needs(tuple({queries.dtype, b.dtype}), max(sizes_of), sum(sizes_of), flops)
    return _Checked(b, METRICS[metric].epilogue._replace(mode=mode), needs)


@lru_cache(maxsize=1024)
def _problem(
    numerics: Numerics, a: Layout, b: Layout, c: Layout | None, bias: Layout | None
) -> Any:
    """The queries and their terms come as columns. The scores have no place yet."""
    out = Layout.dense("float32", (a.shape[1], b.shape[1]))
    return describe(a.permute((1, 0)), b, out, c and c.permute((1, 0)), bias, numerics, False)


def _workspace(backend: Backend, budget: int) -> int:
    return min(WORKSPACE, budget // 4, backend.largest_array // 2)


def _most_rows(backend: Backend, k: int, budget: int) -> int:
    """Those whose lists are made at once."""
    return max(min(budget // 4, backend.largest_array) // (16 * k), 1)


def _lists(
    backend: Backend, m: int, k: int, dtype: str
) -> tuple[tuple[Tensor, Tensor], dict[str, Any]]:
    values, indices = (backend.empty(Layout(it, (m, k), (k, 1))) for it in (dtype, "int32"))
    return (values, indices), {"values": values.buffer, "indices": indices.buffer}


def _results(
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
