"""Which of `fast`'s products go to a compiled kernel, and how the others read a weight in panels.

BLAS has only float32 and float64, so it would need a wide copy of a narrow operand.
"""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...core import host
from ...core.backend import Tensor
from ...core.dtypes import ITEMSIZE
from ...core.errors import DeviceError
from ...core.layout import Layout
from ...core.problem import Problem, matrix_of
from . import fast, panels, plain
from .mode import Mode, at_each_call

#: A program whose 16-bit products all have fewer terms is better off not loading LLVM.
SMALL = 1 << 12
#: From so many rows and columns on, an Arm processor's BLAS may have matrix units to use.
_MANY = 128
#: The most values that are expanded at a time, unless one panel has more.
_EXPANDED = 1 << 21

#: The K x N values of some of a weight's panels.
Expand = Callable[[np.ndarray, Layout], np.ndarray]


def has_kernels() -> bool:
    return not plain.is_needed() and _target() is not None


def is_compiled(problem: Problem) -> bool:
    """Whether a product of `fast` runs as floats.py has it."""
    if not (_suits(problem) and has_kernels()):
        return False
    return min(problem.m, problem.n) < _MANY or not _target().arm


def pack(weight: Tensor) -> Tensor:
    """A 16-bit weight goes into panels, unless it is small or would not fill one."""
    layout = weight.layout
    wanted = ITEMSIZE[layout.dtype] == 2 and layout.size >= SMALL
    if not (wanted and layout.shape[1] >= panels.WIDTH and has_kernels()):
        return weight.copy()
    columns = weight.backend.download(weight).T
    return Tensor(weight.backend, *panels.pack(columns, layout, panels.HALVES))


def by_pieces(mode: Mode, expand: Expand) -> Mode:
    """A mode that knows only strided operands, given a few panels of the weight at a time."""

    def step(problem: Problem) -> int:
        return max(_EXPANDED // (panels.WIDTH * problem.k or 1), 1) * panels.WIDTH

    def run(problem: Problem, buffers: Mapping[str, Any]) -> None:
        for start in range(0, problem.n, step(problem)):
            piece = problem.columns(start, min(start + step(problem), problem.n))
            b = expand(buffers["b"], piece.layout("b"))
            flat, layout = host.flatten(b)
            strided = matrix_of(layout)._replace(batch=piece.b.batch)
            mode.prepare(piece._replace(b=strided))({**buffers, "b": flat})

    def explain(problem: Problem) -> str:
        piece = problem.columns(0, min(step(problem), problem.n)).expanded()
        return f"b expanded {piece.n} columns at a time, each for {mode.explain(piece)}"

    return Mode(at_each_call(run), explain)


BLAS = Mode(at_each_call(fast.multiply), fast.describe, pack)


@lru_cache(maxsize=1024)
def _suits(problem: Problem) -> bool:
    if "float64" in (problem.sums, problem.out.dtype):
        return False
    if problem.b.format in panels.FORMATS:
        return True
    # The copy of the smaller operand costs little beside the product.
    narrow_a, narrow_b = (x.dtype != "float32" for x in (problem.a, problem.b))
    larger = (narrow_a and problem.m >= problem.n) or (narrow_b and problem.n >= problem.m)
    return larger and problem.flops >= 2 * SMALL


@cache
def _target() -> Any:
    """None on a processor that there are no kernels for, where `fast` must still work."""
    from . import targets  # late, because it loads LLVM

    try:
        return targets.host()
    except DeviceError:
        return None
