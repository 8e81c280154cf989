"""Ops that send terms to places, many of which may meet in one.

All that add are `add_rows`: a place gets the `sum` of its terms, which no order can change.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .table import rule

aten = torch.ops.aten

#: For each type of terms: the integers of its width, the bits of its fraction, and its grids.
_BITS = {torch.float32: (torch.int32, 23, 2), torch.float64: (torch.int64, 52, 3)}


def add_rows(x: Tensor, index: Tensor, terms: Tensor) -> Tensor:
    """x[index[i]] += terms[i], in place, for matrices. No temporary is larger than the terms."""
    if not terms.numel():
        return x
    index = index.long()
    # The terms of a place meet in the slot of any one of them, so this race decides nothing.
    count = torch.arange(len(index), device=x.device)
    slots = index.new_empty(len(x)).scatter_(0, index, count).gather(0, index)
    wide = torch.promote_types(x.dtype, torch.float32)
    totals = _sums(terms.to(wide), slots).add_(x.index_select(0, index))
    return x.index_copy_(0, index, totals.to(wide).to(x.dtype).index_select(0, slots))


def _sums(terms: Tensor, slots: Tensor) -> Tensor:
    """For each slot the sum of its terms, in float64, with the grids of `definitions.total`.

    No addition on a grid is rounded, so PyTorch's atomic ones may come in any order.
    """
    integer, fraction, grids = _BITS[terms.dtype]
    least, infinite = 1 << fraction, torch.iinfo(integer).max >> fraction << fraction
    sizes = terms.contiguous().view(integer) & infinite
    places = slots[:, None].expand(terms.shape)
    peaks = torch.full_like(sizes, least).scatter_reduce_(0, places, sizes, "amax")
    units = peaks.clamp_(max=infinite - least).view(terms.dtype)
    rest = terms.double() / units.index_select(0, slots)
    sums = []
    for grid in range(grids):
        large = math.ldexp(3, 30 - 23 * grid)
        part = (rest + large).sub_(large)
        sums.append(torch.zeros_like(rest).index_add_(0, slots, part))
        if grid + 1 < grids:
            # The first grid has taken Inf and NaN.
            rest.sub_(part).nan_to_num_(0.0)
    total = sums.pop()
    while sums:
        total.add_(sums.pop())
    return total.mul_(units)


def _add_at(x: Tensor, index: Tensor, terms: Tensor, width: int = 1) -> Tensor:
    """In place, with x taken as rows of `width` elements in row-major order."""
    if x.dtype != terms.dtype:
        raise RuntimeError(f"cannot add terms of {terms.dtype} into {x.dtype}")
    if not terms.numel():
        return x
    dense = x.contiguous()
    add_rows(dense.view(-1, width), index.flatten(), terms.reshape(-1, width))
    return x if dense is x else x.copy_(dense)


def _offsets(x: Tensor) -> list[Tensor]:
    """For each axis, a view of x's shape that holds that axis's part of a row-major position."""
    parts = []
    for axis, size in enumerate(x.shape):
        step = math.prod(x.shape[axis + 1 :])
        line = torch.arange(size, device=x.device) * step
        parts.append(line.view(size, *[1] * (x.ndim - axis - 1)).expand(x.shape))
    return parts


def places_of(x: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Where in row-major x `scatter` sends each term, and those terms."""
    x, index, source = torch.atleast_1d(x, index, source)
    if not index.numel():
        return index.long().flatten(), source.flatten()[:0]
    if index.ndim != source.ndim or any(map(int.__gt__, index.shape, source.shape)):
        raise RuntimeError(f"an index of {index.shape} does not fit a source of {source.shape}")
    parts, corner = _offsets(x), tuple(map(slice, index.shape))
    places = parts.pop(dim).gather(dim, index)
    for axis, part in zip((it for it in range(x.ndim) if it != dim % x.ndim), parts, strict=True):
        places += part[tuple(corner[at] if at == axis else slice(1) for at in range(x.ndim))]
    return places.flatten(), source[corner].flatten()


@rule("scatter_add_")
def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    return _add_at(x, *places_of(x, dim, index, source))


@rule("index_add_")
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    lines, terms = lines_of(x, dim, index, source)
    if alpha != 1:
        terms = (terms.to(torch.promote_types(x.dtype, torch.float32)) * alpha).to(terms.dtype)
    _add_at(lines, index, terms, math.prod(lines.shape[1:]))
    return x


def lines_of(x: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Views of x and of the source of `index_add`, with the indexed axis first."""
    lines, terms = (torch.atleast_1d(it).movedim(dim, 0) for it in (x, source))
    if index.is_floating_point() or index.dtype == torch.bool or index.ndim > 1:
        raise IndexError(f"the index must be a vector of integers, not {index.dtype} {index.shape}")
    if terms.shape != (index.numel(), *lines.shape[1:]):
        raise RuntimeError(
            f"a source of {source.shape} does not fit {index.numel()} indices "
            f"along axis {dim} of {x.shape}"
        )
    return lines, terms


@rule("index_put_", "_index_put_impl_")
def _index_put(
    x: Tensor,
    indices: Sequence[Any],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    if not accumulate:
        return aten.index_put_(x, indices, values)
    if not x.is_floating_point():
        return NotImplemented
    # Where the leading axes are all indexed, the others move as whole rows.
    leading = all(it is not None for it in indices)
    axes = sum(it.ndim if _is_mask(it) else 1 for it in indices) if leading else x.ndim
    grid = x.new_empty(()).expand(x.shape[:axes])
    places: Any = sum(aten.index(part, indices) for part in _offsets(grid))
    terms = values.to(x.device).expand((*places.shape, *x.shape[axes:]))
    return _add_at(x, places, terms, math.prod(x.shape[axes:]))


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


@rule("embedding_dense_backward")
def _embedding_gradient(
    grad: Tensor, index: Tensor, count: int, padding: int, by_frequency: bool
) -> Tensor:
    width, index = grad.shape[-1], index.flatten().long()
    wide = torch.promote_types(grad.dtype, torch.float32) if by_frequency else grad.dtype
    sums = _add_at(grad.new_zeros(count, width, dtype=wide), index, grad.to(wide), width)
    if by_frequency:
        uses = index.new_zeros(count).index_add_(0, index, torch.ones_like(index))
        sums = (sums / uses.clamp_(min=1)[:, None]).to(grad.dtype)
    if padding >= 0:
        sums[padding].zero_()
    return sums


def _on_a_copy(name: str, write: Any) -> None:
    @rule(name)
    def copied(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return write(x.clone(), *args, **kwargs)


_on_a_copy("scatter_add", _scatter_add)
_on_a_copy("index_add", _index_add)
_on_a_copy("index_put", _index_put)
_on_a_copy("_unsafe_index_put", _index_put)
