"""`search`: checks its arguments, and brings the operands to the device in parts."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ..core.backend import Tensor
from ..core.layout import Layout
from ..core.problem import Numerics, Problem, describe
from ..core.selection import BAND, Order, Selection, spans
from . import arguments, discovery, metrics, operands, selections
from .discovery import Handle, Needs
from .metrics import METRICS as METRICS
from .operands import Operand
from .selections import Bands, Found
from .streaming import REPORTED_FLOPS, Progress
from .strips import Strips, columns, matrix, transposed


class _Checked(NamedTuple):
    #: D x N.
    corpus: Layout
    numerics: Numerics
    needs: Needs


class _Band(NamedTuple):
    """Some queries on the device, as columns, with their terms and their lists."""

    top: int
    bottom: int
    queries: Tensor
    terms: Tensor | None
    found: tuple[Tensor, Tensor]
    buffers: dict[str, Any]


def ranked(
    queries: Any,
    corpus: Any,
    k: int,
    metric: str,
    mode: str | None,
    device: str | Handle | None,
    progress: Progress | None = None,
) -> Found:
    """`progress` is told of the scores so far. Without it, a repeated call takes one lookup."""
    if progress:
        return _search(queries, corpus, k, metric, mode, device, [], progress)
    return selections.repeated(_search, (queries, corpus), (k, metric, mode, device))


def needs_of(queries: Any, corpus: Any, k: int, metric: str, mode: str) -> Needs:
    """Checks a search of two NumPy arrays, and reads none of their values."""
    left, right = (x.tensor.layout for x in _operands(queries, corpus))
    return _check(left, right, k, metric, mode, None).needs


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
    shape, k, packed_for = left.tensor.layout.shape, selections.count(k), right.packed_for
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
        terms = metrics.Terms(metric, corpus if packed_for else None, near_b)
        workspace, done = selections.workspace(backend, budget), 0
        height = min(max(BAND, workspace // (4 * n)), m)
        brief = REPORTED_FLOPS[backend.accelerated] // (2 * height * max(depth, 1))
        most = min(selections.most_rows(backend, k, budget), max(height, near_a.fitting(budget)))
        # The corpus passes once for all the queries that the device can hold.
        for first, _, strip in near_a.each(most):
            held = [*_bands(strip, first, height, k, terms)]
            for start, stop, part in near_b.each(max(brief, 256) if progress else n):
                bias = terms.of_corpus(start, stop, part)
                for top, bottom, rows, c, _, lists in held:
                    given = {"a": rows, "b": part, "c": c, "bias": bias}
                    problem = _problem(numerics, *(x and x.layout for x in given.values()))
                    selection = Selection(problem, k, order, start, workspace)
                    backend.select(
                        selection, lists | {it: x.buffer for it, x in given.items() if x}
                    )
                    lies_whole = rows is a and a.buffer is left.tensor.buffer and part is b
                    if lies_whole and not c:
                        whole.append(selection)
                    done += (bottom - top) * (stop - start)
                    if progress:
                        progress(done, m * n)
            yield from ((it.top, it.bottom, *it.found) for it in held)

    wants_numpy = not (left.placed or (right.placed and not packed_for))
    streams = b.backend is not backend
    return *selections.gather(backend, bands, (*shape[:-1], k), "float32", wants_numpy, streams), n


def _bands(strip: Tensor, first: int, height: int, k: int, terms: metrics.Terms) -> Iterator[_Band]:
    """Several are each copied to a buffer of their own, so that one plan serves them all."""
    for top, bottom in spans(strip.layout.shape[1], height):
        rows = columns(strip, top, bottom)
        if rows is not strip or first:
            rows = transposed(transposed(rows).copy())
        lists = selections.new_lists(strip.backend, bottom - top, k, "float32")
        yield _Band(first + top, first + bottom, rows, terms.of(rows), *lists)


def _operands(queries: Any, corpus: Any) -> tuple[Operand, Operand]:
    left, right = arguments.factors(queries, corpus, "queries", "corpus")
    return operands.unpacked(left, "queries"), right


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
    selections.check_count(k, b.shape[1], "the corpus has")
    mode = mode or packed_for or "fast"
    if packed_for not in (None, mode):
        raise ValueError(
            f"mode is {mode!r}, but corpus was packed for {packed_for!r}; "
            f"leave mode out, or use ag.pack(corpus.T, mode={mode!r})"
        )
    arguments.check_mode(mode, [("queries", queries.dtype), ("corpus", b.dtype)])
    sizes_of = [x.compact().footprint() for x in (queries, b)]
    flops = 2 * queries.size * b.shape[1]
    needs = Needs(tuple({queries.dtype, b.dtype}), max(sizes_of), sum(sizes_of), flops)
    return _Checked(b, METRICS[metric].epilogue._replace(mode=mode), needs)


@lru_cache(maxsize=1024)
def _problem(
    numerics: Numerics, a: Layout, b: Layout, c: Layout | None, bias: Layout | None
) -> Problem:
    """The queries and their terms come as columns. The scores have no place yet."""
    out = Layout.dense("float32", (a.shape[1], b.shape[1]))
    return describe(a.permute((1, 0)), b, out, c and c.permute((1, 0)), bias, numerics, False)
