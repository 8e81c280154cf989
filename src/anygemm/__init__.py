"""Fast, reproducible matrix multiplication on any GPU and on the CPU.

The names in `__all__` are the public interface. Of the submodules, only `torch` and `dask` are.
"""

from .api import (
    asarray,
    devices,
    digest,
    einsum,
    explain,
    gemv,
    layer_norm,
    matmul,
    pack,
    random,
    rms_norm,
    softmax,
    zeros,
)
from .array import Array, Packed
from .core.errors import DeviceError, OutOfMemoryError
from .device import Device
from .ranking import search, topk

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Device",
    "DeviceError",
    "OutOfMemoryError",
    "Packed",
    "asarray",
    "devices",
    "digest",
    "einsum",
    "explain",
    "gemv",
    "layer_norm",
    "matmul",
    "pack",
    "random",
    "rms_norm",
    "search",
    "softmax",
    "topk",
    "zeros",
]
