"""What a repeated call needs of each kind of array: its sign, and a quick way to its buffer.

Arrays with one sign are alike to every check and every plan, so they differ only in their memory.
The sign None says that an array must take the long way.
"""

import sys
from collections.abc import Callable, Hashable
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from ..core import host, interrupts
from ..core.backend import ALIGNMENT, Tensor
from .discovery import HOST
from .operands import Resident, is_lazy, take

#: From an array to its buffer.
Opener = Callable[[Any], Any]

_of_numpy = attrgetter("dtype", "shape", "strides", "flags.num")
#: The class of a buffer tells whether it is in pages.
of_resident = attrgetter("_tensor.backend", "_tensor.layout", "_tensor.buffer.__class__", "_mode")


class _Signs(dict[type, Callable[[Any], Hashable]]):
    """By an array's exact type, since a subclass may mean something else by its memory."""

    def __missing__(self, kind: type) -> Callable[[Any], Hashable]:
        torch = sys.modules.get("torch")
        if issubclass(kind, Resident):
            self[kind] = of_resident
        elif kind.__module__.startswith("torch") and kind in pytorch_types(torch):
            self[kind] = _through_dlpack(torch)
        return self.get(kind, of_any_other)


SIGNS = _Signs({np.ndarray: _of_numpy})


def of_any_other(x: object) -> None:
    return None


def pytorch_types(torch: Any) -> tuple[type, ...]:
    return torch.Tensor, torch.nn.Parameter


def of_pytorch(x: Any) -> Hashable:
    try:
        address = x.data_ptr()
        if not address or x.is_neg() or x._is_zerotensor():
            return None
        return x.dtype, x.shape, x.stride(), x.device, address % ALIGNMENT, x.requires_grad
    except RuntimeError as error:  # It is sparse or nested, or it wraps another.
        interrupts.pass_on(error)
        return None


@cache
def pytorch_watcher(torch: Any) -> Callable[[], bool]:
    """Tells whether a mode, a transform or a tracer must see what this thread does with tensors."""
    in_dispatch_mode = torch._C._len_torch_dispatch_stack
    in_function_mode = torch._C._is_torch_function_mode_enabled
    transforming, tracing = torch._C._are_functorch_transforms_active, torch._C._is_tracing
    return lambda: in_dispatch_mode() or in_function_mode() or transforming() or tracing()


def _through_dlpack(torch: Any) -> Callable[[Any], Hashable]:
    """DLPack has nothing to put in order for a tensor of the current card's default stream."""
    is_watched, inside = pytorch_watcher(torch), torch._C

    def sign(x: Any) -> Hashable:
        if is_watched():
            return None
        if x.is_cuda:
            card = x.get_device()
            if inside._cuda_getCurrentRawStream(card) or inside._cuda_getDevice() != card:
                return None
        return of_pytorch(x)

    return sign


def opener(x: Any, tensor: Tensor) -> Opener | None:
    """For the arrays with the sign of x, which was taken as `tensor`. None if that took a copy."""
    if isinstance(x, Resident):
        return attrgetter("_tensor.buffer")
    if type(x) is np.ndarray:
        if not host.is_plain(x):
            return None
        return methodcaller("ravel", "K") if x.flags.forc else lambda x: host.flatten(x)[0]
    assert not is_lazy(x)
    if tensor.backend is HOST:
        return lambda x: take(x, "x").tensor.buffer
    card: Any = tensor.backend
    borrow, size = card.borrow_at, tensor.buffer.raw.size
    return lambda x: borrow(x.data_ptr(), size, x)
