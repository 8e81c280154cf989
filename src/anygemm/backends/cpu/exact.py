"""`exact` mode on the CPU: describes a product to the kernel, and shares it among the cores."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anygemm.backends.cpu import blocking, compiler, targets
from anygemm.backends.cpu.blocking import WORKSPACE, Access
from anygemm.backends.cpu.job import DTYPES, Job
from anygemm.backends.cpu.threads import available, share

__all__ = ["WORKSPACE", "describe", "multiply"]

# Bounds on a result's bits, read as an int32.
_CLAMPS = {None: (-(2**31), 2**31 - 1), "relu": (0, 2**31 - 1), "relu6": (0, 0x40C00000)}

# Workspaces that no thread is using, each with its first aligned address.
_idle: list[tuple[NDArray[np.uint8], int]] = []


def multiply(
    a: NDArray[Any],
    b: NDArray[Any],
    out: NDArray[Any],
    *,
    c: NDArray[Any] | None,
    bias: NDArray[Any] | None,
    alpha: float,
    beta: float,
    activation: str | None,
    lanes: bool,
    threads: int | None = None,
) -> None:
    """Writes activation(alpha * a @ b + beta * c + bias) to out, with the bits of the contract.

    a is batch + (m, k) and b is batch + (k, n); out, c and bias are batch + (m, n). Each is
    float32, float16 or bfloat16 in native byte order, with any strides. out is not empty, and
    overlaps nothing unless c is the very same view. alpha and beta are float32 values, and c is
    None if beta is 0. `lanes` asks for gemv's order; there is then no batch, and n is 1.
    `threads` is the most to use, by default one for each core.
    """
    target = targets.host()
    kernel = compiler.kernel(target)
    if lanes or blocking.prefers_transposed(out.shape[-2], out.shape[-1], target.tile):
        # Multiplication commutes, so the transposed product has the same bits.
        a, b, out = b.mT, a.mT, out.mT
        c, bias = (None if x is None else x.mT for x in (c, bias))
    *batch, m, n = out.shape
    k = a.shape[-1]
    plan = blocking.schedule(
        *(math.prod(batch), m, k, n, _access(a, -1), _access(b, -2 if lanes else -1)),
        *(lanes, target.tile, threads or available()),
    )

    operands = (a, b, c, bias, out)
    fields: list[int] = []
    for x in operands:
        fields += (
            (0, 0, 0, 0) if x is None else (x.ctypes.data, DTYPES.index(x.dtype), *x.strides[-2:])
        )
    fields += struct.unpack("2I", struct.pack("2f", alpha, beta))
    fields += (*_CLAMPS[activation], m, k, n, len(batch), lanes, *plan.layout)
    axes: list[int] = []
    for axis in reversed(range(len(batch))):
        axes += (batch[axis], *(0 if x is None else x.strides[axis] for x in operands))
    job = Job(*fields).encode(axes)

    # The kernel sees only addresses, so a thread holds the arrays for as long as it may run.
    def work(piece: int, _alive: object = operands) -> Iterator[None]:
        first = piece * plan.call_blocks
        last = min(first + plan.call_blocks, plan.blocks)
        workspace = _take_workspace()
        try:
            for start in range(0, max(k, 1), plan.call_k):
                kernel(job, workspace[1], first, last, start, min(start + plan.call_k, k))
                yield
        finally:
            _idle.append(workspace)

    share(work, -(-plan.blocks // plan.call_blocks), plan.threads)


def describe(m: int, k: int, n: int, lanes: bool) -> str:
    """One line on how a row-major float32 product would run. Compiles nothing."""
    tile = targets.host().tile
    transposed = lanes or blocking.prefers_transposed(m, n, tile)
    if transposed:
        m, n = n, m
    a = Access(row_major=not transposed, direct=not transposed or m == 1)
    b = Access(row_major=not transposed, direct=not transposed or lanes)
    plan = blocking.schedule(1, max(m, 1), k, max(n, 1), a, b, lanes, tile, available())
    layout, threads = plan.layout, f"{plan.threads} thread{'s' * (plan.threads > 1)}"
    if lanes:
        return f"unfused {tile.name} gemv in 32 lanes, {layout.block_n} rows a block, {threads}"
    return (
        f"unfused {tile.name} matmul{', transposed' * transposed}, {tile.rows}x{tile.cols} tile, "
        f"{layout.block_m}x{layout.block_n} blocks in slabs of {layout.block_k}, {threads}"
    )


def _access(x: NDArray[Any], axis: int) -> Access:
    """How x lies in memory, for a kernel that reads it along `axis`."""
    row, col = x.strides[-2:]
    direct = x.dtype == DTYPES[0] and x.strides[axis] == 4
    return Access(row_major=abs(col) < abs(row), direct=direct)


def _take_workspace() -> tuple[NDArray[np.uint8], int]:
    try:
        return _idle.pop()
    except IndexError:
        memory = np.zeros(WORKSPACE + 64, np.uint8)
        return memory, (memory.ctypes.data + 63) & -64
