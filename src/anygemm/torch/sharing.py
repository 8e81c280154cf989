"""PyTorch's tensors as the library's, where they lie and in the order of PyTorch's stream.

Its allocator reuses CUDA memory in that order, so nothing has to be held or waited for.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ..array import Array
from ..core import dlpack, dtypes
from ..core.layout import Layout
from ..runtime import discovery

_NAMES = {getattr(torch, name): name for name in dtypes.FLOATS}


@cache
def backend(device: torch.device) -> Any:
    if device.type not in ("cpu", "cuda"):
        raise TypeError(f"anygemm.torch takes CPU and CUDA tensors, not those on {device}")
    on_host = device.type == "cpu"
    return discovery.HOST if on_host else discovery.sharing((dlpack.CUDA, device.index), "a tensor")


def queue(device: torch.device) -> AbstractContextManager[None]:
    """What is shared may be used only inside this, and while the caller holds the tensor."""
    if (card := backend(device)) is discovery.HOST:
        return nullcontext()
    # The public current_stream() builds an object, and takes longer than a launch.
    stream = torch._C._cuda_getCurrentRawStream(device.index)
    return card.on_stream(stream, partial(workspace, device))  # type: ignore[no-any-return]


def workspace(device: torch.device, nbytes: int) -> tuple[int, torch.Tensor]:
    """While PyTorch captures a graph, it allocates from a pool that belongs to that graph."""
    memory = torch.empty(nbytes, dtype=torch.uint8, device=device)
    return memory.data_ptr(), memory


def buffer(x: torch.Tensor) -> Any:
    """One that starts at the tensor's first element."""
    return np.asarray(_Memory(x)) if x.is_cpu else backend(x.device).buffer_at(x.data_ptr())


def share(x: torch.Tensor) -> Any:
    """An operand for `anygemm.matmul`."""
    name = _NAMES.get(x.dtype)
    if name is None:
        raise TypeError(f"anygemm multiplies real floats, not {x.dtype}; cast with .float()")
    if not x.is_cpu:
        layout = Layout(name, tuple(x.shape), x.stride())
        return Array._of(backend(x.device).tensor_at(x.data_ptr(), layout))
    if not x.numel():
        return np.empty(x.shape, dtypes.NUMPY[name])
    return buffer(x).view(dtypes.NUMPY[name])


class _Memory:
    """A CPU tensor as NumPy's unsigned integers. `Tensor.numpy` would forbid resizing it later."""

    def __init__(self, x: torch.Tensor) -> None:
        size = x.element_size()
        self.owner = x
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"<u{size}",
            "shape": tuple(x.shape),
            "strides": tuple([stride * size for stride in x.stride()]),
            "data": (x.data_ptr(), False),
        }
