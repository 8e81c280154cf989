"""`fast` on the host: NumPy's BLAS, on pieces small enough to keep every temporary bounded."""

import math
import os
from collections.abc import Iterator, Mapping
from contextvars import Context
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...core import host, interrupts
from ...core.layout import Layout, ceil_div
from ...core.partition import pieces
from ...core.problem import Numerics, Problem
from . import activations
from .widening import widen

#: The most elements in a widened copy of a or of b, or in a block of sums.
BLOCK = 1 << 22
#: Work that passes over memory several times does so in blocks that stay in the cache.
_CACHED = 1 << 16
#: The operations in one call of BLAS, which Ctrl-C cannot interrupt: well under a second.
_LONGEST_CALL = 10**10 * max(os.cpu_count() or 1, 2)
#: NumPy keeps its way with float errors in a context. To copy one is far quicker than to set it.
_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")


class _Piece(NamedTuple):
    layouts: dict[str, Layout]
    #: The values of k in one call of BLAS.
    step: int


class _Schedule(NamedTuple):
    #: The type of the sums.
    dtype: str
    #: Those of a and b that BLAS cannot read where they are.
    copied: tuple[str, ...]
    sums_in_out: bool
    pieces: list[_Piece]


@interrupts.ignoring_float_errors
def multiply(problem: Problem, buffers: Mapping[str, np.ndarray]) -> None:
    schedule, numerics = _schedule(problem), problem.numerics
    for layouts, step in schedule.pieces:
        x = {role: host.view(buffers[role], layout) for role, layout in layouts.items()}
        sums = x["out"] if schedule.sums_in_out else np.empty(x["out"].shape, schedule.dtype)
        for start in range(0, problem.k or 1, step):
            a, b = x["a"][..., start : start + step], x["b"][..., start : start + step, :]
            a = _for_blas(a, schedule.dtype) if "a" in schedule.copied else a
            b = _for_blas(b, schedule.dtype) if "b" in schedule.copied else b
            if start:
                sums += a @ b
            else:
                np.matmul(a, b, out=sums)
        if problem.c or problem.bias or numerics.activation or numerics.alpha != 1:
            _finish(numerics, sums, x.get("c"), x.get("bias"))
        if not schedule.sums_in_out:
            x["out"][...] = sums


def is_numpys(problem: Problem, a: np.ndarray, b: np.ndarray) -> bool:
    """Whether all that `multiply` does for two arrays is to compute their `a @ b`."""
    bare = problem.numerics == Numerics() and not (problem.c or problem.bias)
    if not (bare and a.ndim <= 2 >= b.ndim and a.ndim + b.ndim > 2 and problem.k):
        return False
    _, copied, sums_in_out, (first, *others) = _schedule(problem)
    as_given = host.is_plain(a) and host.is_plain(b) and not copied
    return as_given and sums_in_out and not others and first.step >= problem.k


def as_numpy_does(a: np.ndarray, b: np.ndarray, *_: None) -> Any:
    """The product of two arrays for which `is_numpys`, or None if there is no memory for it."""
    try:
        return _QUIET.copy().run(np.matmul, a, b)
    except MemoryError as error:
        interrupts.pass_on(error)
        return None


def describe(problem: Problem) -> str:
    dtype, copied, _, parts = _schedule(problem)
    calls = sum(ceil_div(problem.k or 1, step) for _, step in parts)
    copies = f", on copies of {' and '.join(copied)}" if copied else ""
    return f"NumPy's BLAS in {dtype}, {calls} call{'s' * (calls > 1)}{copies}"


def _blas_reads(layout: Layout, dtype: str) -> bool:
    """Whether BLAS can use the matrices where they are. NumPy's own loop is 50 times slower."""
    (rows, cols), (row, col) = layout.shape[-2:], layout.strides[-2:]
    by_rows = (col == 1 or cols == 1) and (row >= cols or rows == 1)
    by_cols = (row == 1 or rows == 1) and (col >= rows or cols == 1)
    return layout.dtype == dtype and (by_rows or by_cols)


def _for_blas(array: np.ndarray, dtype: str) -> np.ndarray:
    """A dense copy that runs the same way in memory. A broadcast batch axis is cut to one entry."""
    array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides[:-2])]
    row, col = map(abs, array.strides[-2:])
    return widen(array.mT, dtype).mT if 0 < row < col else widen(array, dtype)


def _copy_size(layout: Layout) -> int:
    """The elements that `_for_blas` copies."""
    entries = (n for n, stride in zip(layout.shape[:-2], layout.strides, strict=False) if stride)
    return math.prod(entries) * math.prod(layout.shape[-2:])


@lru_cache(maxsize=256)
def _schedule(problem: Problem) -> _Schedule:
    dtype = problem.sums
    copied = tuple(role for role in "ab" if not _blas_reads(problem.layout(role), dtype))
    sums_in_out = _blas_reads(problem.layout("out"), dtype) and not problem.in_place

    def largest_copy(piece: Problem) -> int:
        return max((_copy_size(piece.layout(role)) for role in copied), default=0)

    # A copy that few rows or columns use is worth no trip to memory: it stays in the cache.
    uses = min(problem.m, problem.n)
    budget = min(BLOCK, 2 * _CACHED * uses)
    # The outputs are cut until a part of each sum can be this long. Long parts mean few passes
    # over the sums, and long runs of memory if the larger operand lies along K.
    large = problem.b.transposed() if problem.n >= problem.m else problem.a
    depth = min(problem.k, 2048 if abs(large.col) < abs(large.row) else min(32 * uses, 2048))

    def fits(piece: Problem) -> bool:
        if piece.flops > _LONGEST_CALL and piece.batch_size * piece.m * piece.n > _CACHED:
            return False
        if sums_in_out and largest_copy(piece) <= budget:
            return True
        outputs = piece.batch_size * piece.m * piece.n
        return outputs <= BLOCK and largest_copy(piece.terms(0, depth)) <= budget

    def planned(piece: Problem) -> _Piece:
        step = piece.k * budget // max(largest_copy(piece), budget)
        step = max(1, min(step, piece.k * _LONGEST_CALL // max(piece.flops, 1)))
        return _Piece({role: piece.layout(role) for role, _ in piece.matrices()}, step)

    return _Schedule(dtype, copied, sums_in_out, [planned(x) for x in pieces(problem, fits)])


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cover a shape in blocks of at most _CACHED elements."""
    inner = math.prod(shape[1:])
    if inner > _CACHED:
        yield from ((first, *rest) for first in range(shape[0]) for rest in _blocks(shape[1:]))
    else:
        step = _CACHED // inner
        yield from ((slice(first, first + step),) for first in range(0, shape[0], step))


def _finish(
    numerics: Numerics, sums: np.ndarray, c: np.ndarray | None, bias: np.ndarray | None
) -> None:
    for block in _blocks(sums.shape):
        y = sums[block]
        if numerics.alpha != 1:
            y *= numerics.alpha
        if c is not None:
            y += numerics.beta * host.distinct(c[block]).astype(y.dtype, copy=False)
        if bias is not None:
            y += host.distinct(bias[block]).astype(y.dtype, copy=False)
        if numerics.activation:
            activations.IN_PLACE[numerics.activation](y)
