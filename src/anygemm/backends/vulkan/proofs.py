"""Makes a cooperative kernel multiply a small product rightly before its first use.

Vulkan validates nothing, and a driver that lacks a type or shares out a matrix in an unforeseen way
gives wrong values in silence. The product has every layout and type of the kernel's, ragged edges
and several slabs, and its sums are exact in any order, so the result must be too.
"""

import numpy as np

from ...core import dtypes
from ...core.backend import Tensor
from ...core.formats import WIDE
from ...core.layout import Layout, round_up
from ...core.problem import Numerics, describe
from ...core.quantised import Encoding
from ..gpu import copies, planner
from ..gpu.device import Gpu
from ..gpu.family import Access
from ..gpu.launch import Kernel
from ..gpu.mode import Choice


def bare(kernel: Kernel) -> Kernel:
    """Kernels that differ only in the epilogue, which is portable code, share a proof."""
    return Kernel(kernel.config, kernel.operands[:3], arithmetic=kernel.arithmetic)


def holds(gpu: Gpu, kernel: Kernel) -> bool:
    from ...spec import reference  # late, because few programs need it

    config, operands, rng = kernel.config, dict(kernel.operands), np.random.default_rng(0)
    mode = "fast" if kernel.arithmetic == "fused" else config.modes[-1]
    (rows, cols), dtype = config.tile, operands["a"].dtype
    m, k, n = rows + 3, 2 * config.step + 5, cols + (4 if operands["out"].vector else 3)
    if encoding := operands["b"].format.encoding:
        # Each output is one value of the weight.
        k = round_up(k, encoding.depth)
        a: np.ndarray = np.eye(m := max(m, k), k)
        y = gpu.pack_blocks(_blocks(rng, encoding, k, n), encoding)
        y = y.view(y.layout._replace(dtype=dtype))
    else:
        # Every digit of `fixed` is used. In 16 bits, sums are long enough to be rounded at the end.
        most = 1 << 22 if mode == "fixed" else 32
        a, b = (rng.integers(-most, most, shape) * 1.0 for shape in ((m, k), (k, n)))
        if mode == "tensor":
            a[::2] *= 2.0**-14
            b[:, ::2] *= 2.0**-14
        y = _place(gpu, b, operands["b"])
    x, out = _place(gpu, a, operands["a"]), gpu.empty(Layout.dense(operands["out"].dtype, (m, n)))
    problem = describe(x.layout, y.layout, out.layout, None, None, Numerics(mode), False)
    if encoding:
        weight = gpu.empty(problem.expanded().layout("b"))
        expansion = copies.plan_expansion(problem, names := {"b": "b"})._replace(temporaries=())
        gpu.run_plan(expansion, {"b": y.buffer, names["b"]: weight.buffer})
        b = gpu.download(weight).astype(np.float64)

    choice = Choice(config, 2 if operands["out"].format is WIDE else 1)
    plan = planner.plan_product(problem, gpu.target._replace(choose=lambda _: choice))
    gpu.run_plan(plan, {"a": x.buffer, "b": y.buffer, "out": out.buffer})
    found = gpu.download(out)
    if mode == "fixed":
        a, b = a.astype(np.float32), b.astype(np.float32)
        sums = reference.matmul(a, b, mode=mode)
    else:
        sums = (a @ b).astype(np.float32)
    return np.array_equal(found, reference.convert(sums, found.dtype))


def _place(gpu: Gpu, values: np.ndarray, access: Access) -> Tensor:
    """In aligned lines that run the way the kernel reads, with NaN after each."""
    lines = values if access.by_rows else values.T
    padded = np.full((len(lines), round_up(lines.shape[1], 8)), np.nan, dtypes.NUMPY[access.dtype])
    padded[:, : lines.shape[1]] = lines
    layout = Layout.dense(access.dtype, padded.shape)._replace(shape=lines.shape)
    return gpu.upload(padded).view(layout if access.by_rows else layout.permute((1, 0)))


def _blocks(rng: np.random.Generator, encoding: Encoding, k: int, n: int) -> np.ndarray:
    """Random, but for scales that keep the values finite. Some values are subnormal."""
    blocks = rng.integers(0, 256, (n, k // encoding.depth, encoding.nbytes), np.uint8)
    if encoding.scaling == "power":
        blocks[..., encoding.scales] = rng.integers(100, 130, blocks.shape[:2])
    for at in encoding.halves:
        blocks[..., at + 1] = rng.integers(0, 0x38, blocks.shape[:2])
    return blocks
