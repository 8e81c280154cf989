"""Scatters that take a mean, a product or an extreme, and the counts and bags made of scatters."""

import math
from typing import Any

import torch
from torch import Tensor

from . import ranks, scans, scatters
from .elementwise import Operand
from .table import composed, rule

aten = torch.ops.aten
_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}


def _reduce_at(x: Tensor, places: Tensor, terms: Tensor, how: str, include_self: bool) -> Tensor:
    """A copy of x, whose row-major places have taken in their terms."""
    if how not in _NEUTRAL:
        raise RuntimeError(f"reduce must be one of {', '.join(_NEUTRAL)}, not {how!r}")
    if x.dtype != terms.dtype:
        raise RuntimeError(f"cannot reduce terms of {terms.dtype} into {x.dtype}")
    wide = torch.promote_types(x.dtype, torch.float32)
    y, terms = x.flatten().to(wide, copy=True), terms.to(wide)
    if not include_self:
        y.index_fill_(0, places, _NEUTRAL[how])
    if how in ("amax", "amin"):
        y.scatter_reduce_(0, places, terms, how).add_(0.0)
    elif how == "prod":
        keys, order = ranks.sort(places)
        ends = torch.searchsorted(keys, keys, right=True) - 1
        y[keys] *= scans.products(terms[order], 0, keys)[ends]
    else:
        scatters.add_rows(y[:, None], places, terms[:, None])
    if how == "mean":
        counts = places.new_full(y.shape, include_self)
        y /= counts.index_add_(0, places, torch.ones_like(places)).clamp_(min=1)
    return y.to(x.dtype).view(x.shape)


@rule("scatter_reduce")
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    return _reduce_at(x, *scatters.places_of(x, dim, index, source), how, include_self)


@rule("scatter")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Operand, *, reduce: str) -> Tensor:
    if not x.is_floating_point() or reduce not in ("add", "multiply"):
        return NotImplemented
    terms = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return _scatter_reduce(x, dim, index, terms, "sum" if reduce == "add" else "prod")


@rule("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    scatters.lines_of(x, dim, index, source)
    positions = torch.arange(x.numel(), device=x.device).view(x.shape)
    places = torch.atleast_1d(positions).index_select(dim, index)
    return _reduce_at(x, places.flatten(), source.flatten(), how, include_self)


@composed("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    if index.numel() != source.numel():
        raise IndexError(f"{index.numel()} indices cannot place {source.numel()} values")
    return x.flatten().index_put([index.flatten()], source.flatten(), True).view(x.shape)


@composed("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if weights is None:
        return NotImplemented
    terms = weights if weights.dtype == torch.float32 else weights.double()
    return terms.new_zeros(len(torch.bincount(x, None, minlength))).index_add_(0, x.long(), terms)


@composed("histc")
def _histc(x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    """A value's bin is found in float32 or wider, with the roundings of PyTorch's kernels."""
    if not x.is_floating_point():
        return NotImplemented
    if bins < 1 or not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"cannot make {bins} bins from {low} to {high}")
    y = x.flatten().to(torch.promote_types(x.dtype, torch.float32))
    if low == high and y.numel():
        low, high = y.min(), y.max()
        torch._assert_async((high - low).isfinite(), "the range of a histogram must be finite")
    else:
        low, high = y.new_full((), low), y.new_full((), high)
    margin = (low == high).to(y.dtype)
    low, high = low - margin, high + margin
    inside = (y >= low) & (y <= high)
    places = torch.where(inside, (y - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return places.new_zeros(bins).index_add_(0, places, inside.long()).to(x.dtype)


@composed("embedding_renorm_")
def _embedding_renorm(table: Tensor, index: Tensor, most: float, p: float) -> Tensor:
    return table.index_put_([index.flatten()], table[index.flatten()].renorm(p, 0, most))


@composed("embedding_bag")
def _embedding_bag(
    table: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> Any:
    """The other three results are for PyTorch's own derivative, and differ by device."""
    if weights is not None and (mode or weights.shape != index.shape):
        raise RuntimeError("per_sample_weights needs mode='sum', and the shape of the indices")
    index, count = index.flatten().long(), len(offsets) - has_last_offset
    torch._assert_async((offsets[:1] == 0).all(), "the first offset must be 0")
    at = torch.arange(len(index), device=index.device)
    # Padding goes to one more bag, which is dropped.
    bags = torch.searchsorted(offsets.long(), at, right=True) - 1
    if padding is not None:
        bags = bags.masked_fill(index == range(len(table))[padding], count)
    terms = aten.embedding(table, index, -1, by_frequency, sparse)
    terms = terms if weights is None else terms * weights[:, None]
    places, how = bags[:, None].expand_as(terms), ("sum", "mean", "amax")[mode]
    y = terms.new_zeros(count + 1, table.shape[1])
    y = y.scatter_reduce(0, places, terms, how, include_self=False)
    return y[:count], *(index.new_empty(0) for _ in range(3))


@composed("segment_reduce")
def _segment_reduce(
    x: Tensor,
    how: str,
    *,
    lengths: Any = None,
    indices: Any = None,
    offsets: Any = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    how = {"max": "amax", "min": "amin"}.get(how, how)
    if indices is not None or (lengths is None) == (offsets is None) or how not in _NEUTRAL:
        return NotImplemented
    if offsets is None:
        offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
        fits = (offsets[..., -1] == x.shape[axis]).all() & (lengths >= 0).all()
        torch._assert_async(fits | unsafe, "the lengths must add up to that of the axis")
    at = torch.arange(x.shape[axis], device=x.device).expand(*offsets.shape[:-1], -1)
    # Elements before the first offset and after the last go to two more segments.
    places = torch.searchsorted(offsets.long().contiguous(), at.contiguous(), right=True)
    axis, count = offsets.ndim - 1, offsets.shape[-1] - 1
    ones = [1] * (x.ndim - offsets.ndim)
    shape = (*x.shape[:axis], count + 2, *x.shape[axis + 1 :])
    y = x.new_full(shape, _NEUTRAL[how] if initial is None else initial)
    places = places.view(*places.shape, *ones).expand_as(x)
    y = y.scatter_reduce(axis, places, x, "sum" if how == "mean" else how).narrow(axis, 1, count)
    if how != "mean":
        return y.contiguous()
    sizes = offsets.diff().view(*offsets.shape[:-1], count, *ones)
    return y / (sizes if initial is None else sizes.clamp(min=1))
