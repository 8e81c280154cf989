"""Makes a compiled float kernel of `exact` prove itself against the integer kernel behind it.

WGSL lets a compiler fuse, reorder and flush as it likes, and it may do so in one kernel and not in
the next. So each kernel runs, exactly as it was compiled, on data that magnifies those faults
until they show through an activation and a 16-bit result.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from ...core import dtypes
from ...core.backend import Tensor
from ...core.formats import LANES
from ...core.layout import Layout, round_up
from ...core.problem import matrix_of
from ..gpu import tiles
from ..gpu.device import Gpu
from ..gpu.family import Access, Arithmetic
from ..gpu.launch import Kernel, Plan

Trial = tuple[np.ndarray, np.ndarray, float]
_SMALLEST = 2.0**-126


class Proofs:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._judges: dict[Kernel, Kernel] = {}
        self._verdicts: dict[Kernel, bool] = {}

    def first_failure(self, plan: Plan) -> Kernel | None:
        # Each float kernel is followed by the integer kernel that stands behind it.
        for shortcut, judge in pairwise(launch.kernel for launch in plan.launches):
            if shortcut.guard and shortcut.arithmetic != "integer":
                self._judges[shortcut] = judge
                if not self.holds(shortcut, shortcut.arithmetic):
                    return shortcut
        return None

    def holds(self, planned: Kernel, arithmetic: Arithmetic) -> bool:
        """Whether a kernel of some earlier plan is right with that arithmetic."""
        kernel, judge = planned._replace(arithmetic=arithmetic), self._judges[planned]
        if kernel not in self._verdicts:
            run = partial(_run, self._gpu)
            self._verdicts[kernel] = all(
                run(kernel, *it) == run(judge, *it) for it in trials(kernel)
            )
        return self._verdicts[kernel]


def trials(kernel: Kernel) -> Iterator[Trial]:
    """Stacks of a and b, and an alpha that brings their products to an ordinary size."""
    rng = np.random.default_rng(0)
    operands = dict(kernel.operands)
    rows, cols = kernel.config.tile
    # Every accumulator is tried, in the main loop and in the odd part of K.
    entries, half = max(2, 64 // (rows * cols)), max(kernel.config.step, 32) + 2

    # The second half of each sum cancels the first, so only the rounding errors are left.
    def spread(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape) * 2.0 ** rng.integers(-4, 5, shape)

    a, b = spread(entries, rows, half), spread(entries, half, cols)
    shuffled = rng.permutation(half)
    a, b = np.concatenate([a, -a[:, :, shuffled]], 2), np.concatenate([b, b[:, shuffled]], 1)
    yield a, b, 1.0

    # Two float16 values cannot come near underflow.
    a_is_small = operands["a"].dtype == "float32" or operands["b"].dtype == "float16"
    if kernel.arithmetic != "flushing" or operands["a" if a_is_small else "b"].dtype == "float16":
        return
    # Inputs, products and partial sums on both sides of the smallest normal number.
    yield (a * _SMALLEST, b, 2.0**120) if a_is_small else (a, b * _SMALLEST, 2.0**120)

    # Single products within a few steps of it, where flushing before rounding gives other bits.
    other = dtypes.NUMPY[operands["b" if a_is_small else "a"].dtype]
    factor = rng.uniform(0.5, 1, 256).astype(other).astype(np.float64)
    small = _SMALLEST / factor * (1 + rng.uniform(-1, 0.5, 256) * 2.0**-23)
    a, b = np.zeros((256, 1, 4)), np.zeros((256, 4, min(cols, 4)))
    a[:, 0, 0], b[:, 0, 0] = (small, factor) if a_is_small else (factor, small)
    yield a, b, 2.0**120


def _run(gpu: Gpu, kernel: Kernel, a: np.ndarray, b: np.ndarray, alpha: float) -> bytes:
    (entries, m, k), n = a.shape, b.shape[-1]
    operands = dict(kernel.operands)
    zeros = np.zeros((entries, m, 32 if operands["out"].format is LANES else n))
    values = {"a": a, "b": b}
    if kernel.scales:  # It has no alpha, and zeros would hide every fault.
        values |= {"c": zeros + alpha, "bias": zeros + 1}
    tensors = {role: _place(gpu, values.get(role, zeros), x) for role, x in operands.items()}
    matrices = {role: matrix_of(tensor.layout) for role, tensor in tensors.items()}
    # With every flag set, the integer kernel computes all. A float kernel ignores what it finds.
    tensors["guard"] = gpu.upload(np.ones(entries * m * n, np.float32))
    tensors["carry"] = gpu.upload(np.zeros(entries * m * max(n + 3, 32), np.float32))
    if kernel.sieve:  # Every output passes.
        tensors["bars"] = gpu.upload(np.full(m, -np.inf, np.float32))
        tensors["marks"] = gpu.upload(np.zeros(entries * m * n, np.float32))
    names, scalars = (
        {role: role for role in tensors},
        {"k": k, "part": k, "alpha": alpha, "beta": 1},
    )
    launch = tiles.over(kernel, (entries,), m, n, matrices, names, 0, 1, **scalars)
    gpu.run_plan(Plan((launch,)), {role: tensor.buffer for role, tensor in tensors.items()})
    out = tensors["out"]
    whole = Layout.dense(out.layout.dtype, (entries * out.layout.strides[0],))
    return gpu.download(out.view(whole)).tobytes()


def _place(gpu: Gpu, values: np.ndarray, access: Access) -> Tensor:
    """In aligned lines that run the way the kernel reads, which suits scalar access too."""
    lines = values if access.by_rows else values.mT
    padded = np.zeros((*lines.shape[:2], round_up(lines.shape[2], 4)), dtypes.NUMPY[access.dtype])
    with np.errstate(under="ignore"):
        padded[:, :, : lines.shape[2]] = lines
    layout = Layout.dense(access.dtype, padded.shape)._replace(shape=lines.shape)
    return gpu.upload(padded).view(layout if access.by_rows else layout.permute((0, 2, 1)))
