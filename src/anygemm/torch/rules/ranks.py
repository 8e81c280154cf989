"""Ops that rank values. All go by one stable sort, since devices break ties in different ways."""

import math
from typing import Any

import torch
from torch import Tensor

from .table import rule


@rule("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    """Of equal values the first comes first. Every NaN is the largest value, and -0 equals 0."""
    if not x.is_floating_point():
        return torch.ops.aten.sort.stable(x, stable=True, dim=dim, descending=descending)
    # CUDA sorts long rows by their bits, which would put a negative NaN first.
    keys = x.clone().masked_fill_(x.isnan(), math.nan).masked_fill_(x == 0, 0)
    values, order = keys.sort(stable=True, dim=dim, descending=descending)
    return values.copy_(x.gather(dim, order)), order


@rule("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    parts = sort(x, dim, largest)
    return tuple(part.narrow(dim, 0, k).contiguous() if x.ndim else part for part in parts)


@rule("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if not _has_integers(x) or not 1 <= k <= x.size(dim):
        return NotImplemented
    parts = (part.narrow(dim, k - 1, 1) for part in sort(x, dim))
    return tuple((part if keepdim else part.squeeze(dim)).contiguous() for part in parts)


@rule("median", "nanmedian")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or not _has_integers(x):
        return NotImplemented
    return kthvalue(x, (x.size(dim) + 1) // 2, dim, keepdim)


@rule("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the most common values, and the last place where it stands."""
    if not _has_integers(x):
        return NotImplemented
    values, order = sort(x.transpose(dim, -1))
    places = torch.arange(x.size(dim), device=x.device)
    starts = torch.where(values != values.roll(1, -1), places, 0).cummax(-1).values
    end = (places - starts).argmax(-1, keepdim=True)
    parts = (part.gather(-1, end).transpose(dim, -1) for part in (values, order))
    return tuple((part if keepdim else part.squeeze(dim)).contiguous() for part in parts)


def _has_integers(x: Tensor) -> bool:
    """PyTorch is left a single value, and an empty tensor, which it may refuse."""
    return x.numel() > 1 and not (x.is_floating_point() or x.is_complex())
