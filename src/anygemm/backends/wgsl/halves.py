"""Finds out whether a device's own conversions of float16 are IEEE 754's.

WGSL leaves their rounding, their subnormals and their overflow open. Ours, in integers, are right
anywhere, but take a formula several times as long as the memory does.
"""

import numpy as np

from ...core import interrupts
from ...core.layout import Layout
from ...formulas import arrays, rows
from ..gpu.device import Gpu
from . import formulas


@interrupts.ignoring_float_errors
def are_converted_right(gpu: Gpu) -> bool:
    """For every float16, and for the float32 at and next to each tie between two."""
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    sizes = np.append(every[:0x7C00].astype(np.float32), np.float32(1 << 16))
    ties = ((sizes[1:] + sizes[:-1]) / 2).view(np.uint32)
    extremes = np.array([0, 1e-40, 1e30, np.inf], np.float32).view(np.uint32)
    near = np.concatenate([ties - 1, ties, ties + 1, extremes]).view(np.float32)
    return _converts(gpu, every, "float32") and _converts(gpu, np.append(near, -near), "float16")


def _converts(gpu: Gpu, values: np.ndarray, dtype: str) -> bool:
    source, target = gpu.upload(values), gpu.empty(Layout.dense(dtype, values.shape))
    argument, result = (rows.View(*x.layout[:3]) for x in (source, target))
    walk = rows.plan(arrays.bound(arrays.same, dtype), [argument], [result], ())
    job = rows.Job(walk, (0, 0), frozenset())
    buffers = dict(zip(job.names, (source.buffer, target.buffer), strict=True))
    gpu.run_plan(formulas.plan(job, converts_halves=True), buffers)
    expected = np.where(values == values, values, np.nan).astype(dtype)
    return gpu.download(target).tobytes() == expected.tobytes()
