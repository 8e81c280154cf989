"""Running sums and products. A result depends on nothing that follows it in its row."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...formulas import elementary, folds
from ...formulas.trace import Formula
from .. import rows
from . import casts
from .functions import FLOATS
from .table import rule

#: A larger tensor's digits are summed one at a time, to bound the memory.
_MOST_AT_ONCE = 1 << 21


def _converted(x: Tensor, dtype: torch.dtype | None) -> Tensor | None:
    """With at least one axis, or None if it is no real float."""
    if (dtype or x.dtype) not in FLOATS or x.is_complex():
        return None
    return torch.atleast_1d(casts.toward(dtype, x).to(dtype or x.dtype))


@rule("cumsum")
def _cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """Terms are cut into digits at fixed places, and a digit's running sums are whole numbers.

    In float64 those are exact in any order, for rows of up to 2^29.
    """
    if (terms := _converted(x, dtype)) is None:
        return NotImplemented
    axis = range(terms.ndim)[dim]
    least, count = (-1074, 96) if terms.dtype == torch.float64 else (-149, 12)
    group = 12 if terms.numel() <= _MOST_AT_ONCE else 1
    below = torch.arange(group, device=x.device).view(-1, *[1] * terms.ndim) * folds.DIGIT
    total: Any = 0.0
    for first in reversed(range(group - 1, count, group)):
        top = least + first * folds.DIGIT
        digits = rows.apply(folds.digit, terms, top - below, dtype=torch.float64)
        sums = digits.cumsum_(axis + 1)
        total = rows.apply(folds.add_digits, total, float(top), *sums, dtype=torch.float64)
    return _narrowed(total, terms.dtype).view(x.shape)


def _as_integers(op: Any, x: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Floats that are asked for as integers are cast first."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex or x.dtype not in FLOATS:
        return NotImplemented
    return op(x.to(dtype), *args, dtype=dtype)


for _name in "cumprod", "cumsum", "prod", "sum":
    rule(_name)(partial(_as_integers, getattr(torch.ops.aten, _name)))


def _narrowed(x: Tensor, dtype: torch.dtype) -> Tensor:
    return casts.toward(dtype, x).to(dtype)


def scan(combine: Formula, parts: Sequence[Tensor], dim: int, keys: Tensor | None = None) -> None:
    """In place, by doubling: each element takes in the one 1 before it, then 2, 4 and so on.

    Its tree thus hangs from itself, and neutral elements at a row's start change nothing. With
    sorted `keys` along the axis, only elements of one key meet.
    """
    size, gap = parts[0].shape[dim], 1
    while gap < size:
        early, late = ([x.narrow(dim, at, size - gap) for x in parts] for at in (0, gap))
        results = rows.apply(combine, *early, *late, dtype=torch.float64)
        for x, y in zip(late, results if len(parts) > 1 else [results], strict=True):
            x.copy_(y if keys is None else torch.where(keys[gap:] == keys[:-gap], y, x))
        gap *= 2


def products(x: Tensor, dim: int, keys: Tensor | None = None) -> Tensor:
    parts = rows.apply(elementary.split, x, dtype=torch.float64)
    scan(folds.multiply, parts, dim, keys)
    return _narrowed(rows.apply(elementary.scale, *parts, dtype=torch.float64), x.dtype)


@rule("cumprod")
def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    terms = _converted(x, dtype)
    return NotImplemented if terms is None else products(terms, dim).view(x.shape)


@rule("prod")
def _prod(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if (terms := _converted(x, dtype)) is None:
        return NotImplemented
    terms, axis = (terms.flatten(), 0) if dim is None else (terms, range(terms.ndim)[dim])
    shape = [*terms.shape[:axis], *[1] * bool(keepdim and x.ndim), *terms.shape[axis + 1 :]]
    if not terms.shape[axis]:
        return terms.new_ones(shape)
    return products(terms, axis).select(axis, -1).clone().view(shape)


@rule("logcumsumexp")
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    if (terms := _converted(x, None)) is None:
        return NotImplemented
    sums = terms.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    scan(elementary.logaddexp, [sums], dim)
    return _narrowed(sums.add_(0.0), x.dtype).view(x.shape)
