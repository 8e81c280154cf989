"""Ops that PyTorch runs, as they are or with a little care."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core import interrupts
from . import casts
from .elementwise import Operand
from .table import rule

aten = torch.ops.aten

#: Besides views: ops that only move, compare or convert values, or whose result is exact.
PORTABLE = frozenset(
    """
    _assert_async _local_scalar_dense _to_copy _unsafe_view all any argmax argmin cat ceil clone
    constant_pad_nd copy embedding empty empty_like empty_strided eq equal eye fill flip floor full
    full_like gather ge gt index index_copy index_fill index_select is_nonzero is_pinned isfinite
    isin isinf isnan isneginf isposinf item le lift_fresh lift_fresh_copy logical_and logical_not
    logical_or lt masked_fill masked_select ne new_empty new_empty_strided new_full new_ones
    new_zeros nonzero ones ones_like repeat repeat_interleave resize roll scalar_tensor
    select_scatter set slice_scatter stack tril triu trunc type_as unsafe_split where zero zeros
    zeros_like
    """.split()  # noqa: SIM905
)
#: Ops that compute in floats, and differently on each device, even where all they see is integers.
INEXACT = frozenset(
    """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa logspace upsample_bicubic2d upsample_bilinear2d
    """.split()  # noqa: SIM905
)


def _extreme(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Devices differ in which of 0 and -0 is the larger, so the result has only the first."""
    result = op(*args, **kwargs)
    values = result[0] if isinstance(result, tuple) else result
    if values.is_floating_point():
        values.add_(0.0)
    return result


@rule("arange")
def _arange(*bounds: float, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    """start + i * step, with both operations in float64."""
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    whole = all(isinstance(x, int) for x in bounds)
    dtype = dtype or (torch.int64 if whole else torch.get_default_dtype())
    if not dtype.is_floating_point:
        return torch.arange(start, stop, step, dtype=dtype, **options)
    steps = torch.arange(math.ceil((stop - start) / step), **options)
    return casts.toward(dtype, steps.double() * step + start).to(dtype)


@rule("linspace")
def _linspace(
    start: Operand, end: Operand, steps: int, *, dtype: torch.dtype | None = None, **options: Any
) -> Tensor:
    """Integers, from the nearer end in float64, as on the CPU. CUDA's step is a float32."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex or steps < 2:
        return NotImplemented
    first, last = int(start), int(end)
    step = (float(last) - float(first)) / (steps - 1)
    at = torch.arange(steps, dtype=torch.float64, **options)
    return torch.where(at < steps // 2, first + at * step, last - (steps - 1 - at) * step).to(dtype)


@rule("neg")
def _negative(x: Tensor) -> Tensor:
    """The CPU's vector code takes a complex number from 0, and so never gives -0."""
    return torch.view_as_complex(-torch.view_as_real(x)) if x.is_complex() else -x


@rule("abs")
@interrupts.ignoring_float_errors
def _magnitude(x: Tensor) -> Tensor:
    """Each device has its own hypot. This one runs on the host, where sqrt is correctly rounded."""
    if not x.is_complex():
        return x.abs()
    parts = np.abs(torch.view_as_real(x).double().cpu().numpy(force=True))
    _, scale = np.frexp(parts.max(-1))
    squares = np.square(np.ldexp(parts, -scale[..., None]))
    size = np.ldexp(np.sqrt(squares[..., 0] + squares[..., 1]), scale)
    y = torch.from_numpy(np.where(np.isinf(parts).any(-1), np.inf, size))
    return casts.toward(x.dtype.to_real(), y).to(x.device, x.dtype.to_real())


@rule("scatter")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Operand, **reduce: str) -> Tensor:
    return NotImplemented if reduce else aten.scatter(x, dim, index, source)


_EXTREMES = "amax amin clamp clamp_max clamp_min hardtanh max maximum min minimum relu"
for _name in _EXTREMES.split():
    rule(_name)(partial(_extreme, getattr(aten, _name)))
