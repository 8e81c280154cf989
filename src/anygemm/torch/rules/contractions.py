"""Products besides those of `products`: in float64, of groups, and of more than two factors."""

from typing import Any

import torch
from torch import Tensor

from ...formulas import folds
from .. import products, rows
from .table import composed, rule, running

_NARROW = (torch.float32, torch.float16, torch.bfloat16)


def _are_wide(*operands: Any) -> bool:
    return all(x is None or getattr(x, "dtype", 0) == torch.float64 for x in operands)


@rule("matmul", "mm", "bmm", "mv", "dot")
def _product(a: Tensor, b: Tensor, out_dtype: Any = None) -> Tensor:
    """Each element is the float64 `sum` of its rounded products, in a block of any mode."""
    if not _are_wide(a, b, out_dtype):
        return NotImplemented
    shape = products.empty_result(a, b, None).shape
    columns = (b.mT.contiguous() if b.ndim > 1 else b[None]).unsqueeze(-3)
    lines = torch.atleast_2d(a).contiguous().unsqueeze(-2)
    return rows.apply(folds.dot, lines, columns, dtype=torch.float64).view(shape)


@composed("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _are_wide(x, weight, bias):
        return NotImplemented
    return x @ weight.t() if bias is None else x @ weight.t() + bias


@composed("addmm", "baddbmm", "addmv")
def _add_product(
    c: Tensor, a: Tensor, b: Tensor, out_dtype: Any = None, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    if not _are_wide(c, a, b, out_dtype):
        return NotImplemented
    y = a @ b
    y = y * alpha if alpha else torch.zeros_like(y)
    return y + c.expand_as(y) * beta if beta else y


@composed("addbmm")
def _addbmm(c: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if not a.is_floating_point():
        return NotImplemented
    if (a.ndim, b.ndim) != (3, 3) or a.shape[::2] != b.shape[:2]:
        raise RuntimeError(f"cannot multiply batches of {tuple(a.shape)} and {tuple(b.shape)}")
    return torch.addmm(c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@composed("bilinear")
def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not weight.is_floating_point():
        return NotImplemented
    if x.shape[:-1] != y.shape[:-1] or weight.shape[1:] != (x.shape[-1], y.shape[-1]):
        shapes = ", ".join(str(tuple(it.shape)) for it in (x, y, weight))
        raise RuntimeError(f"the shapes {shapes} do not fit a bilinear form")
    pairs = (x[..., None] * y[..., None, :]).flatten(-2)
    return torch.nn.functional.linear(pairs, weight.flatten(1), bias)


@rule("_grouped_mm", "transformers::grouped_mm_fallback")
def _grouped(
    a: Tensor, b: Tensor, ends: Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Tensor:
    """Always in `exact`, as `bmm` is: transformers picks one of the two by device and by batch."""
    if a.dtype not in _NARROW or b.dtype != a.dtype or bias is not None:
        return NotImplemented
    if {a.ndim, b.ndim} - {2, 3} or (ends is None) != (a.ndim == b.ndim == 3):
        raise RuntimeError("grouped operands have 2 or 3 axes, and offsets unless both have 3")
    if ends is None:
        return products.multiply(a, b, "exact", out_dtype)
    if a.ndim == 3:
        return _grouped(b.mT, a.mT, ends, None, out_dtype).mT.contiguous()
    if b.ndim == 3 and len(b) != len(ends):
        raise RuntimeError(f"{len(b)} matrices need as many offsets, not {len(ends)}")

    if b.ndim == 2:
        spans = _spans(ends, a.shape[1])
        return torch.stack([products.multiply(a[:, it], b[it], "exact", out_dtype) for it in spans])
    y = a.new_zeros(len(a), b.shape[2], dtype=out_dtype)
    if running.recorder is None and (a.is_cpu or not torch.cuda.is_current_stream_capturing()):
        for matrix, span in zip(b, _spans(ends, len(a)), strict=True):
            if span.start < span.stop:
                y[span] = products.multiply(a[span], matrix, "exact", out_dtype)
        return y
    # A graph cannot read the offsets on the host, so there each matrix takes all rows.
    groups = torch.bucketize(torch.arange(len(a), device=a.device), ends, right=True)[:, None]
    for at, matrix in enumerate(b):
        y = torch.where(groups == at, products.multiply(a, matrix, "exact", out_dtype), y)
    return y


def _spans(ends: Tensor, size: int) -> list[slice]:
    bounds = [0, *ends.tolist()]
    if bounds != sorted(bounds) or bounds[-1] > size:
        raise RuntimeError(f"offsets must rise from 0 to at most {size}, but are {bounds[1:]}")
    return [*map(slice, bounds, bounds[1:])]
