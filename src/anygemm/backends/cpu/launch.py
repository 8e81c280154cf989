"""Describes a product to a compiled kernel, and shares its blocks among the cores."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core import dtypes
from ...core.layout import ceil_div
from ...core.problem import Matrix, Numerics, Problem
from . import compiler, panels
from .blocking import WORKSPACE, Schedule
from .compiler import Kernel
from .job import CODES, CURVES, Job
from .mode import Prepared
from .targets import Target
from .threads import share

# Bounds on a result's bits, read as an int32.
_CLAMPS = {None: (-(2**31), 2**31 - 1), "relu": (0, 2**31 - 1), "relu6": (0, 0x40C00000)}
_ADDRESSES = struct.Struct("5q")

# Workspaces that no thread is using, each with its first aligned address.
_idle: list[tuple[NDArray[np.uint8], int]] = []


class Operand(NamedTuple):
    """All that a kernel is told of an array, but for where its buffer is. Sizes are in bytes."""

    dtype: np.dtype[Any]
    strides: Sequence[int]
    offset: int = 0
    #: The Job's b_depth, b_block, b_loader and b_tile.
    panels: Sequence[int] = (0, 0, 0, 0)


class Launch:
    """Takes every block through `steps`, which end at K. It can be called again and again."""

    def __init__(
        self,
        kernel: Kernel,
        plan: Schedule[Any],
        operands: Sequence[Operand | None],
        shape: Sequence[int],
        steps: range,
        numerics: Numerics,
    ) -> None:
        """operands are a, b, c, bias and out, and shape is batch + (m, n)."""
        *batch, m, n = shape
        fields, activation = [0] * len(operands), numerics.activation
        for x in operands:
            fields += (0, 0, 0) if x is None else (CODES[x.dtype], *x.strides[-2:])
        fields += operands[1].panels if operands[1] else (0, 0, 0, 0)
        fields += struct.unpack("2I", struct.pack("2f", numerics.alpha, numerics.beta))
        fields += _CLAMPS.get(activation, _CLAMPS[None])
        fields.append(CURVES.index(activation) + 1 if activation in CURVES else 0)
        fields += (m, steps.stop, n, len(batch))
        axes: list[int] = []
        for axis in reversed(range(len(batch))):
            axes += (batch[axis], *(0 if x is None else x.strides[axis] for x in operands))
        self._job = Job(*fields).encode(plan.layout, axes)[_ADDRESSES.size :]
        self._offsets = [x.offset if x else 0 for x in operands]
        self._kernel, self._plan, self._stop = kernel, plan, steps.stop
        # An empty K still takes one call, for the epilogue.
        self._starts = steps[:: plan.call_steps] or range(1)
        self._is_one_call = plan.call_blocks >= plan.blocks and len(self._starts) == 1

    def __call__(self, buffers: Sequence[NDArray[Any] | None]) -> None:
        kernel, plan, places = self._kernel, self._plan, zip(buffers, self._offsets, strict=True)
        job = _ADDRESSES.pack(*[0 if x is None else x.ctypes.data + at for x, at in places])
        job += self._job
        if self._is_one_call:
            workspace = _take_workspace()
            try:
                return kernel(job, workspace[1], 0, plan.blocks, self._starts[0], self._stop)
            finally:
                _idle.append(workspace)

        # The kernel sees only addresses, so a thread holds the arrays for as long as it may run.
        def work(piece: int, _alive: object = buffers) -> Iterator[None]:
            first = piece * plan.call_blocks
            last = min(first + plan.call_blocks, plan.blocks)
            workspace = _take_workspace()
            try:
                for start in self._starts:
                    stop = min(start + plan.call_steps, self._stop)
                    kernel(job, workspace[1], first, last, start, stop)
                    yield
            finally:
                _idle.append(workspace)

        share(work, -(-plan.blocks // plan.call_blocks), plan.threads)


def prepare(
    problem: Problem, turned: bool, target: Target, kernel: Kernel, plan: Schedule[Any]
) -> Prepared:
    """If it is `turned`, the plan is that of the transposed product."""
    p = problem.transposed() if turned else problem
    roles = [*("ba" if turned else "ab"), p.c and "c", p.bias and "bias", "out"]
    own_tile = has_own_tile(p, target)
    operands = [x and operand(x, p.k, target, own_tile) for x in (p.a, p.b, p.c, p.bias, p.out)]
    launch = Launch(kernel, plan, operands, (*p.batch, p.m, p.n), range(p.k), p.numerics)
    return lambda buffers: launch([buffers[role] if role else None for role in roles])


def has_own_tile(problem: Problem, target: Target) -> bool:
    """Whether kernels/nibbles.ll takes it."""
    encoding, alone = problem.b.format.encoding, problem.m == 1 and problem.numerics.mode == "fast"
    return alone and encoding is not None and encoding.bits == 4 and target.looks_up_floats


def operand(x: Matrix, k: int, target: Target, own_tile: bool = False) -> Operand:
    size, dtype, encoding = x.format.itemsize(x.dtype), dtypes.NUMPY[x.dtype], x.format.encoding
    if x.format not in panels.FORMATS:
        return Operand(dtype, [size * step for step in (*x.batch, x.row, x.col)], size * x.offset)
    depth, loader = x.format.block[0], compiler.loader(target, encoding) if encoding else 0
    tile = compiler.row_tile(target, encoding) if encoding and own_tile else 0
    strides = *x.batch, ceil_div(panels.WIDTH * size, depth), k // depth * size
    return Operand(dtype, strides, size * x.offset, (depth, size, loader, tile))


def run(
    kernel: Kernel,
    plan: Schedule[Any],
    arrays: Sequence[NDArray[Any] | None],
    shape: Sequence[int],
    steps: range,
    alpha: float = 1.0,
    beta: float = 0.0,
    activation: str | None = None,
) -> None:
    """One Launch, of views that say themselves how they lie."""
    operands = [None if x is None else Operand(x.dtype, x.strides) for x in arrays]
    numerics = Numerics(alpha=alpha, beta=beta, activation=activation)
    Launch(kernel, plan, operands, shape, steps, numerics)(arrays)


def _take_workspace() -> tuple[NDArray[np.uint8], int]:
    try:
        return _idle.pop()
    except IndexError:
        memory = np.zeros(WORKSPACE + 64, np.uint8)
        return memory, (memory.ctypes.data + 63) & -64
