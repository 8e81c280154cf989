"""The library's products on PyTorch's tensors, where they lie."""

from functools import cache, partial

import torch

from .. import api
from ..array import Packed
from ..core import dlpack
from ..core.backend import Backend, known
from ..core.layout import Shape
from ..runtime import arguments, dispatch
from . import repeats
from .running import primitive
from .sharing import queue, share


@primitive
def multiply(
    a: torch.Tensor,
    b: torch.Tensor | Packed,
    mode: str,
    out_dtype: torch.dtype | None = None,
    *,
    c: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transposed: bool = False,
) -> torch.Tensor:
    """`anygemm.matmul` into a new tensor, by b's transpose if so asked.

    A packed b comes with an `out_dtype`.
    """
    key = repeats.key(a, b, mode, out_dtype, c, bias, alpha, beta, transposed)
    if (shortcut := known.get(key)) and (out := shortcut(a, b, c, bias, None)) is not None:
        return out
    if transposed and not isinstance(b, Packed):
        b = b.t()
    out = empty_result(a, b, out_dtype)
    device, packed = out.device, isinstance(b, Packed)
    for x in (b, c, bias):
        if x is not None and (other := place(x)) != device:
            raise ValueError(f"the operands are on {device} and {other}; move them to one")
    if not out.numel():
        return out
    with queue(device):
        given = [x if x is None or isinstance(x, Packed) else share(x) for x in (a, b, c, bias)]
        left, right, addend, row = given
        target = share(out)
        call = arguments.check(left, right, addend, alpha, beta, row, mode=mode, out=target)
        learn = partial(repeats.learn, key, call, out, packed) if key else None
        where = "cpu" if out.is_cpu and not packed else None
        dispatch.product(call, target, where, learn=learn)
    return out


def pack(b: torch.Tensor, mode: str) -> Packed:
    with queue(b.device):
        return api.pack(share(b), mode=mode, device="cpu" if b.is_cpu else None)


def place(x: torch.Tensor | Packed) -> torch.device:
    """Where the tensors lie that can be multiplied with it. PyTorch knows no GPU but CUDA's."""
    return _place(x._tensor.backend) if isinstance(x, Packed) else x.device


@cache
def _place(backend: Backend) -> torch.device:
    kind, index = backend.dlpack_device or (None, None)
    return torch.device("cuda", index) if kind == dlpack.CUDA else torch.device("cpu")


def empty_result(
    a: torch.Tensor, b: torch.Tensor | Packed, dtype: torch.dtype | None
) -> torch.Tensor:
    dtype = dtype or result_dtype(a, b)
    return torch.empty(_shape(a.shape, b.shape), dtype=dtype, device=a.device)


def result_dtype(a: torch.Tensor, b: torch.Tensor) -> torch.dtype:
    return a.dtype if a.dtype == b.dtype else torch.promote_types(a.dtype, b.dtype)


def _shape(a: Shape, b: Shape) -> Shape:
    if not a or not b or a[-1] != b[max(-2, -len(b))]:
        raise ValueError(f"cannot multiply a of shape {tuple(a)} by b of shape {tuple(b)}")
    if len(b) <= 2:
        return (*a[:-1], *b[1:])
    batch = a[:-2] if a[:-2] == b[:-2] else torch.broadcast_shapes(a[:-2], b[:-2])
    return (*batch, *a[-2:-1], b[-1])
