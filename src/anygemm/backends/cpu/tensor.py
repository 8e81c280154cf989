"""`tensor` mode on the CPU: a replay, bit for bit, of the sum that tensor cores compute."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.layout import ceil_div
from ...core.problem import Problem
from . import blocking, compiler, launch, panels, tensor_blocking
from .blocking import LINE, Access, Schedule
from .mode import Prepared
from .targets import Target
from .tensor_blocking import TensorLoops


def prepare(problem: Problem, target: Target, cores: int) -> Prepared:
    """a and b are both float16 or both bfloat16."""
    turned, plan = _schedule(problem, target, cores)
    return launch.prepare(problem, turned, target, compiler.kernel(target, "tensor"), plan)


def describe(problem: Problem, target: Target, cores: int) -> str:
    turned, plan = _schedule(problem, target, cores)
    tile, loops = tensor_blocking.row_of(target.tile), plan.layout
    return (
        f"replay in {tile.name} float32{', transposed' * turned}{panels.describe(problem)}, "
        f"1x{tile.cols} tile, {loops.block_m}x{loops.block_n} blocks in slabs of {loops.block_k}, "
        f"{plan.threads} thread{'s' * (plan.threads > 1)}"
    )


def _schedule(problem: Problem, target: Target, cores: int) -> tuple[bool, Schedule[TensorLoops]]:
    tile = tensor_blocking.row_of(target.tile)
    # The contract treats a and b alike, so the transposed product has the same bits.
    turned = blocking.prefers_transposed(problem, tile)
    p = problem.transposed() if turned else problem
    b = Access(abs(p.b.col) < abs(p.b.row), False, panels=32 * (p.b.format in panels.FORMATS))
    return turned, tensor_blocking.schedule(p.batch_size, p.m, p.k, p.n, b, tile, cores)


def pack(b: NDArray[Any]) -> NDArray[Any]:
    """A row-major copy of a 2-D weight, laid out for the kernel that reads it in place.

    That kernel follows 16 rows at once. Where rows are long, each starts on a cache line and they
    lie an odd number of lines apart, so that they do not compete for one set of the cache.
    """
    (k, n), line = b.shape, LINE // b.itemsize
    pitch = (ceil_div(n, line) | 1) * line if n >= 32 * line else n
    memory = np.zeros(k * pitch + line, b.dtype)
    start = -memory.ctypes.data % LINE // b.itemsize
    weight = memory[start : start + k * pitch].reshape(k, pitch)[:, :n]
    weight[...] = b
    return weight
