"""`fast` on the host: NumPy's BLAS, on pieces small enough to keep every temporary bounded."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from ... import dtypes, host
from ...layout import Layout
from ...partition import pieces
from ...problem import Problem
from . import activations

#: The most elements in a widened copy of a or of b, or in a block of sums.
BLOCK = 1 << 22
#: The epilogue makes several passes, so it works on blocks that stay in the cache.
_EPILOGUE_BLOCK = 1 << 16


def multiply(problem: Problem, buffers: Mapping[str, np.ndarray]) -> None:
    def view(piece: Problem, role: str) -> np.ndarray:
        return host.view(buffers[role], piece.layout(role))

    dtype = _sum_type(problem)
    with np.errstate(all="ignore"):
        for piece, sums_in_out in _schedule(problem):
            out = view(piece, "out")
            sums = out if sums_in_out else np.empty(out.shape, dtype)
            for index, part in enumerate(_parts(piece)):
                a, b = (_for_blas(view(part, r), part.layout(r), dtype) for r in "ab")
                if index == 0:
                    np.matmul(a, b, out=sums)
                else:
                    sums += a @ b
            if _has_epilogue(piece):
                c, bias = (view(piece, r) if getattr(piece, r) else None for r in ("c", "bias"))
                _finish(piece, sums, c, bias)
            if not sums_in_out:
                out[...] = sums


def describe(problem: Problem) -> str:
    calls = sum(len(_parts(piece)) for piece, _ in _schedule(problem))
    return f"NumPy's BLAS in {_sum_type(problem)}, {calls} call{'s' * (calls > 1)}"


def _sum_type(problem: Problem) -> str:
    return dtypes.wider(dtypes.wider(problem.a.dtype, problem.b.dtype), "float32")


def _has_epilogue(problem: Problem) -> bool:
    numerics = problem.numerics
    return bool(problem.c or problem.bias or numerics.activation or numerics.alpha != 1)


def _blas_reads(layout: Layout, dtype: str) -> bool:
    """Whether BLAS can use the matrices where they are. NumPy's own loop is 50 times slower."""
    (rows, cols), (row, col) = layout.shape[-2:], layout.strides[-2:]
    by_rows = (col == 1 or cols == 1) and (row >= cols or rows == 1)
    by_cols = (row == 1 or rows == 1) and (col >= rows or cols == 1)
    return layout.dtype == dtype and (by_rows or by_cols)


def _for_blas(array: np.ndarray, layout: Layout, dtype: str) -> np.ndarray:
    if _blas_reads(layout, dtype):
        return array
    entries = tuple(slice(None) if stride else slice(1) for stride in array.strides[:-2])
    order = "F" if array.ndim == 2 and array.strides[0] == array.itemsize else "C"
    copy = array[entries].astype(dtype, order=order)
    return np.broadcast_to(copy, array.shape)


def _copied(problem: Problem) -> int:
    """The elements in the larger copy that BLAS needs of a or b."""
    layouts = [problem.layout(role) for role in "ab"]
    return max(0 if _blas_reads(x, _sum_type(problem)) else x.size for x in layouts)


@lru_cache(maxsize=256)
def _parts(problem: Problem) -> list[Problem]:
    """Cut the sums so that the copies fit."""
    step = max(1, problem.k * BLOCK // max(_copied(problem), BLOCK))
    starts = range(0, max(problem.k, 1), step)
    return [problem.terms(start, min(start + step, problem.k)) for start in starts]


@lru_cache(maxsize=256)
def _schedule(problem: Problem) -> list[tuple[Problem, bool]]:
    """The pieces, each with whether its sums can go straight to out."""
    direct = _blas_reads(problem.layout("out"), _sum_type(problem)) and not problem.in_place

    def fits(piece: Problem) -> bool:
        if direct and _copied(piece) <= BLOCK:
            return True
        # Cutting the outputs first keeps the parts of a sum long, and the passes over it few.
        shallow = piece.terms(0, min(piece.k, 2048))
        return piece.batch_size * piece.m * piece.n <= BLOCK and _copied(shallow) <= BLOCK

    return [(piece, direct) for piece in pieces(problem, fits)]


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cover a shape in blocks of about _EPILOGUE_BLOCK elements."""
    inner = int(np.prod(shape[1:]))
    if inner > _EPILOGUE_BLOCK:
        yield from ((first, *rest) for first in range(shape[0]) for rest in _blocks(shape[1:]))
    else:
        step = _EPILOGUE_BLOCK // inner
        yield from ((slice(first, first + step),) for first in range(0, shape[0], step))


def _finish(
    problem: Problem, sums: np.ndarray, c: np.ndarray | None, bias: np.ndarray | None
) -> None:
    numerics = problem.numerics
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
