"""`fixed` mode on the CPU: products, and weights that are quantised once."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import compiler, fixed_blocking, launch, targets
from .blocking import WORKSPACE
from .fixed_blocking import Method, Storage
from .job import INT24
from .threads import available

__all__ = ["WORKSPACE", "Weight", "describe", "multiply", "pack", "packed_bytes"]


@dataclass(frozen=True, eq=False)
class Weight:
    """A buffer that `pack` filled, with the shape of the weight that it was given."""

    buffer: NDArray[np.uint8]
    k: int
    n: int

    def __post_init__(self) -> None:
        buffer, size = self.buffer, packed_bytes(self.k, self.n)
        if buffer.dtype != np.uint8 or buffer.strides != (1,) or buffer.size < size:
            raise ValueError(
                f"a packed {self.k} x {self.n} weight is {size} contiguous uint8, "
                f"not {buffer.dtype} of shape {buffer.shape} and strides {buffer.strides}"
            )

    @staticmethod
    def filling(buffer: NDArray[np.uint8], k: int) -> "Weight":
        return Weight(buffer, k, (buffer.size - packed_bytes(k, 0)) // (3 * k + 4))

    def columns(self, start: int, stop: int) -> "Weight":
        """A copy, unless they are all of it, since the kernel finds the peaks behind the values."""
        if (start, stop) == (0, self.n):
            return self
        line, peaks = 3 * self.k, self.buffer[3 * self.k * self.n :]
        parts = self.buffer[line * start : line * stop], peaks[4 * start : 4 * stop]
        return Weight(np.concatenate([*parts, peaks[4 * self.n :]]), self.k, stop - start)

    def view(self, batch: tuple[int, ...] = ()) -> NDArray[Any]:
        """The quantised values as an operand of the kernel, which finds the shifts behind them."""
        strides = (0,) * len(batch) + (3, 3 * self.k)
        return np.ndarray((*batch, self.k, self.n), INT24, self.buffer, strides=strides)


def packed_bytes(k: int, n: int) -> int:
    """The size of a packed k x n weight. kernels/fixed/pack.ll has the layout."""
    return 3 * k * n + 4 * n + 64


def pack(b: NDArray[Any], *, threads: int | None = None) -> NDArray[np.uint8]:
    """Quantises a 2-D weight, of any type and strides that `multiply` takes, into a new buffer."""
    k, n = b.shape
    weight = Weight(np.zeros(packed_bytes(k, n), np.uint8), k, n)
    _fill(weight, b, threads)
    return weight.buffer


def multiply(
    a: NDArray[Any],
    b: NDArray[Any] | Weight,
    out: NDArray[Any],
    *,
    c: NDArray[Any] | None,
    bias: NDArray[Any] | None,
    alpha: float,
    beta: float,
    activation: str | None,
    threads: int | None = None,
) -> None:
    """Writes activation(alpha * a @ b + beta * c + bias) to out, with the bits of the contract.

    a is batch + (m, k) and b is batch + (k, n); out, c and bias are batch + (m, n). Each is
    float32, float16 or bfloat16 in native byte order, with any strides. out is not empty, and
    overlaps nothing unless c is the very same view. alpha and beta are float32 values, and c is
    None if beta is 0. A Weight serves every matrix of the batch. `threads` is the most to use, by
    default one for each core, and each has WORKSPACE bytes of scratch memory.
    """
    target = targets.host()
    if isinstance(b, Weight):
        b = b.view(out.shape[:-2])
    if fixed_blocking.prefers_transposed(*out.shape[-2:]):
        # Rows and columns are quantised alike, so the transposed product has the same bits.
        a, b, out = b.mT, a.mT, out.mT
        c, bias = (None if x is None else x.mT for x in (c, bias))
    *batch, m, n = out.shape
    k = a.shape[-1]
    plan = fixed_blocking.schedule(
        math.prod(batch), m, k, n, _storage(b), target.tile, threads or available()
    )
    kernel, operands = compiler.kernel(target, "fixed"), (a, b, c, bias, out)
    launch.run(kernel, plan, operands, out.shape, range(-k, k), alpha, beta, activation)


def describe(m: int, k: int, n: int, packed: bool = False) -> str:
    """One line on how a row-major product would run. Compiles nothing."""
    tile = targets.host().tile
    storage = Storage.PACKED if packed else Storage.ROWS
    transposed = fixed_blocking.prefers_transposed(m, n)
    if transposed:
        m, n, storage = n, m, Storage.COLUMNS
    plan = fixed_blocking.schedule(1, max(m, 1), k, max(n, 1), storage, tile, available())
    layout = plan.layout
    method = (
        "dot products" if layout.method is Method.DOTS else f"{tile.rows}x{tile.fixed_cols} tile"
    )
    return (
        f"24-bit integers in {tile.name} float64{', b packed' * packed}"
        f"{', transposed' * transposed}, {method}, {layout.block_m}x{layout.block_n} blocks in "
        f"slabs of {layout.block_k}, {plan.threads} thread{'s' * (plan.threads > 1)}"
    )


def _fill(weight: Weight, b: NDArray[Any], threads: int | None) -> None:
    k, n = b.shape
    if n:
        target = targets.host()
        plan = fixed_blocking.packing(k, n, _storage(b), target.tile, threads or available())
        operands = (b.T, None, None, None, weight.view().T)
        launch.run(compiler.kernel(target, "fixed"), plan, operands, (n, 1), range(-k, k))


def _storage(b: NDArray[Any]) -> Storage:
    if b.dtype == INT24:
        return Storage.PACKED
    row, col = b.strides[-2:]
    return Storage.ROWS if abs(col) < abs(row) else Storage.COLUMNS
