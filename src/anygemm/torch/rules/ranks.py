"""Ops that rank values. All go by one stable sort, since devices break ties in different ways."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .table import rule

_QUIET_NAN = 0x7FF8 << 48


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
    if not _has_ranks(x) or not 1 <= k <= torch.atleast_1d(x).size(dim):
        return NotImplemented
    return _pick(x, dim, keepdim, lambda values: torch.full_like(values[..., :1], k - 1, dtype=int))


def _middle(skips_nan: bool, values: Tensor) -> Tensor:
    """The lower of two in the middle, but the first NaN if there is one and it is not skipped."""
    size = values.shape[-1]
    numbers = size - values.isnan().sum(-1, keepdim=True)
    middle = (numbers - 1).clamp(min=0) // 2
    return middle if skips_nan else torch.where(numbers < size, numbers, middle)


def _median(skips_nan: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    place = partial(_middle, skips_nan)
    if dim is not None:
        return _pick(x, dim, keepdim, place) if _has_ranks(x) else NotImplemented
    if not x.is_floating_point():
        return NotImplemented
    return _pick(x.flatten(), 0, False, place)[0] if x.numel() else x.new_full((), math.nan)


rule("median")(partial(_median, False))
rule("nanmedian")(partial(_median, True))


@rule("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the most common values, and the last place where it stands."""

    def place(values: Tensor) -> Tensor:
        places = torch.arange(values.shape[-1], device=x.device)
        starts = torch.where(values != values.roll(1, -1), places, 0).cummax(-1).values
        return (places - starts).argmax(-1, keepdim=True)

    return _pick(x, dim, keepdim, place) if _has_ranks(x) else NotImplemented


def _pick(x: Tensor, dim: int, keepdim: bool, place: Callable[[Tensor], Tensor]) -> Any:
    """The value and the index that `sort` puts in one place of each row."""
    values, order = sort(torch.atleast_1d(x).transpose(dim, -1))
    at = place(values)
    parts = (part.gather(-1, at).transpose(dim, -1) for part in (values, order))
    return tuple((part if keepdim and x.ndim else part.squeeze(dim)).contiguous() for part in parts)


def _has_ranks(x: Tensor) -> bool:
    """PyTorch is left an empty tensor, which it may refuse."""
    return x.numel() > 0 and not x.is_complex()


def _distinct(op: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Floats go through as integers of the same order. -0 is 0, and each NaN differs from all."""
    if not x.is_floating_point():
        return NotImplemented
    sizes = x.double().abs().view(torch.int64)
    count = torch.arange(x.numel(), device=x.device).view(x.shape)
    keys = torch.where(x.isnan(), count + _QUIET_NAN, torch.where(x < 0, -sizes, sizes))
    keys, *others = op(keys, *args, **kwargs)
    values = keys.abs().view(torch.float64)
    return torch.where(keys < 0, -values, values).to(x.dtype), *others


for _name in "_unique2", "unique_consecutive", "unique_dim":
    rule(_name)(partial(_distinct, getattr(torch.ops.aten, _name)))
