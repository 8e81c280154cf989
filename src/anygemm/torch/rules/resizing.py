"""Interpolation and adaptive averages: weighted sums of a few taps, along one axis at a time."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...formulas import definitions
from ...formulas.trace import Value, typed, where
from .. import rows, taps, windows
from ..taps import Method, Resize
from .images import FLOATS, check_gradient, each_axis, memory_format, shape_of
from .table import rule

aten = torch.ops.aten
_MOVING = taps.nearest, taps.nearest_exact
#: Tables whose addresses are in a CUDA graph, and so must outlive their place in the cache.
_captured: dict[int, object] = {}


@typed
def weighted_sum(x: Value, weight: Value) -> Value:
    return definitions.total(where(weight.equals(0), 0, x.to("float64") * weight))


@lru_cache(1024)
def _table(
    method: Method, axis: Resize, backward: bool, device: torch.device
) -> tuple[Tensor, Tensor] | None:
    """None if each output is its input."""
    table = method(axis).transposed(axis.inputs) if backward else method(axis)
    if axis.inputs == axis.outputs:
        itself = table.places == np.arange(axis.inputs)
        if np.array_equal(table.weights != 0, itself) and (table.weights.max(0) == 1).all():
            return None
    with torch._C._DisableTorchDispatch():
        index, weights = (torch.from_numpy(it).to(device) for it in table)
        return index.flatten(), weights.unsqueeze(-1)


def _resample(x: Tensor, method: Method, axes: Sequence[Resize], backward: bool = False) -> Tensor:
    """The last axis goes first, and each is rounded to float32."""
    y = x
    for dim, axis in zip(range(x.ndim - 1, -1, -1), axes[::-1], strict=False):
        if table := _table(method, axis, backward, x.device):
            if x.is_cuda and torch.cuda.is_current_stream_capturing():
                _captured[id(table)] = table
            moves = method in _MOVING and not backward
            y = y.index_select(dim, table[0]) if moves else _along(y, dim, *table)
    return y.to(x.dtype, memory_format=memory_format(x), copy=True) if y is x else _like(y, x)


def _like(y: Tensor, x: Tensor) -> Tensor:
    return y.to(x.dtype).contiguous(memory_format=memory_format(x))


def _along(x: Tensor, dim: int, index: Tensor, weights: Tensor) -> Tensor:
    before, after, (count, size, _) = x.shape[:dim], x.shape[dim + 1 :], weights.shape
    lines = x.reshape(math.prod(before), x.shape[dim], math.prod(after))
    y = x.new_empty(len(lines), 1, size, lines.shape[2], dtype=torch.float32)
    most = windows.room(x) // len(index)
    for some, across in windows.cuts((len(lines), lines.shape[2]), most):
        read = lines[some, :, across].index_select(1, index).unflatten(1, (count, size))
        rows.apply(weighted_sum, read, weights, out=y[some, ..., across], axes=(1,))
    return y.view(*before, size, *after)


@lru_cache(1024)
def _axes(op: Any, shape: tuple[int, ...], sizes: tuple[int, ...], *options: Any) -> list[Resize]:
    """The options are `align_corners`, if the op has it, and then any factors."""
    shape_of(op, shape, (), sizes, *options)
    aligns = bool(options) and isinstance(options[0], bool)
    factors = [it if it and it > 0 else None for it in options[aligns:]] + [None] * len(sizes)
    return list(map(Resize, shape[2:], sizes, [aligns and options[0]] * len(sizes), factors))


def _interpolate(op: Any, method: Method, x: Tensor, sizes: Sequence[int], *options: Any) -> Tensor:
    if x.dtype not in FLOATS and not (method in _MOVING and x.dtype == torch.float64):
        return NotImplemented
    return _resample(x, method, _axes(op, x.shape, tuple(sizes), *options))


def _interpolate_backward(
    op: Any, method: Method, grad: Tensor, sizes: Sequence[int], shape: Any, *options: Any
) -> Tensor:
    if grad.dtype not in FLOATS:
        return NotImplemented
    axes = _axes(op, tuple(shape), tuple(sizes), *options)
    check_gradient(grad, (*shape[:2], *sizes))
    return _resample(grad, method, axes, backward=True)


def _adaptive_average(dims: int, x: Tensor, sizes: Sequence[int]) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    sizes = each_axis(sizes, dims)
    if x.ndim - dims not in (1, 2) or 0 in x.shape[-dims:] or len(sizes) != dims or min(sizes) < 0:
        raise RuntimeError(f"cannot pool the last {dims} axes of {tuple(x.shape)} to {sizes}")
    if 0 in sizes:
        return x.new_empty(*x.shape[:-dims], *sizes)
    return _resample(x, taps.area, list(map(Resize, x.shape[-dims:], sizes)))


def _adaptive_average_backward(dims: int, grad: Tensor, x: Tensor) -> Tensor:
    if grad.dtype not in FLOATS:
        return NotImplemented
    check_gradient(grad, (*x.shape[:-dims], *grad.shape[-dims:]))
    if not grad.numel():
        return torch.zeros_like(x)
    axes = list(map(Resize, x.shape[-dims:], grad.shape[-dims:]))
    return _resample(grad, taps.area, axes, backward=True)


for _name, _method in {
    **{f"upsample_nearest{dims}d": taps.nearest for dims in (1, 2, 3)},
    **{f"_upsample_nearest_exact{dims}d": taps.nearest_exact for dims in (1, 2, 3)},
    "upsample_linear1d": taps.linear,
    "upsample_bilinear2d": taps.linear,
    "upsample_trilinear3d": taps.linear,
    "upsample_bicubic2d": taps.cubic,
    "_upsample_bilinear2d_aa": taps.smooth_linear,
    "_upsample_bicubic2d_aa": taps.smooth_cubic,
}.items():
    # The overload `vec` is PyTorch's way to these.
    _op = getattr(aten, _name).default
    rule(f"{_name}.default", f"{_name}.out")(partial(_interpolate, _op, _method))
    rule(f"{_name}_backward")(partial(_interpolate_backward, _op, _method))

for _dims in 2, 3:
    rule(f"_adaptive_avg_pool{_dims}d")(partial(_adaptive_average, _dims))
    rule(f"_adaptive_avg_pool{_dims}d_backward")(partial(_adaptive_average_backward, _dims))
    rule(f"adaptive_avg_pool{_dims}d.out")(partial(_adaptive_average, _dims))
