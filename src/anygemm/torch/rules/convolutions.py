"""Convolutions in one to three dimensions, and their gradients."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...core.layout import Shape
from ...core.windows import Axis
from .. import windows
from .images import FLOATS, check_gradient, each_axis, memory_format, shape_of
from .table import composed, rule, running

aten = torch.ops.aten


@rule("convolution", "_convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    _check_alike(x, weight, bias)
    stride, padding, dilation, transposed, extra, groups = options[:6]
    options = *map(tuple, (stride, padding, dilation)), transposed, tuple(extra), groups
    shape, axes = _geometry(x.shape, weight.shape, None if bias is None else bias.shape, *options)
    form = memory_format(x, weight)
    if 0 in shape:
        return x.new_empty(shape)
    return _apply(x, weight, bias, axes, groups, shape[2:] if transposed else None, form)


@rule("convolution_backward")
def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *options: Any
) -> tuple[Tensor | None, ...]:
    if x.dtype not in FLOATS:
        return NotImplemented  # type: ignore[no-any-return]
    _check_alike(x, weight, grad)
    stride, padding, dilation, transposed, extra, groups, wanted = options
    options = *map(tuple, (stride, padding, dilation)), transposed, tuple(extra), groups
    shape, axes = _geometry(x.shape, weight.shape, None, *options)
    check_gradient(grad, shape)
    form, empty = memory_format(x, weight), not (x.numel() and grad.numel())
    of_x = of_weight = of_bias = None
    if wanted[0]:
        sizes = None if transposed else x.shape[2:]
        of_x = (
            torch.zeros_like(x) if empty else _apply(grad, weight, None, axes, groups, sizes, form)
        )
    if wanted[1] and empty:
        of_weight = torch.zeros_like(weight)
    elif wanted[1]:
        read, summed = (_grouped(z, groups) for z in ((grad, x) if transposed else (x, grad)))
        of_weight = windows.weight_gradient(running.block.weights, read, summed, axes).flatten(0, 1)
        of_weight = of_weight.contiguous(memory_format=memory_format(weight))
    if wanted[2]:
        of_bias = running.block.inside(aten.sum.dim_IntList, grad, [0, *range(2, grad.ndim)])
    return of_x, of_weight, of_bias


@composed("conv_tbc")
def _time_first(x: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    y = torch.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return y.permute(2, 0, 1).contiguous()


def _apply(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: tuple[Axis, ...],
    groups: int,
    sizes: Shape | None,
    form: torch.memory_format,
) -> Tensor:
    """The convolution, or its transpose if the result's `sizes` are given."""
    bias = None if bias is None else bias.view(groups, -1)
    given = (
        running.block.weights,
        _grouped(x, groups),
        weight.view(groups, weight.shape[0] // groups, *weight.shape[1:]),
        bias,
        axes,
    )
    last = form != torch.contiguous_format
    y = windows.correlate(*given, last) if sizes is None else windows.spread(*given, sizes, last)
    return y.flatten(1, 2).contiguous(memory_format=form)


def _grouped(x: Tensor, groups: int) -> Tensor:
    return x.view(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])


def _check_alike(x: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and (other.dtype != x.dtype or other.device != x.device):
            raise RuntimeError(
                f"a convolution's tensors must be alike, but its input is {x.dtype} on {x.device} "
                f"and another is {other.dtype} on {other.device}"
            )


@lru_cache(4096)
def _geometry(x: Shape, weight: Shape, bias: Shape | None, *options: Any) -> tuple[Shape, Any]:
    """The result's shape, and the windows: over x, or over the result if it is transposed."""
    transposed, dims = options[3], len(weight) - 2
    if not 1 <= dims <= 3 or len(x) != len(weight):
        raise RuntimeError(f"cannot convolve {tuple(x)} with a weight of shape {tuple(weight)}")
    shape = shape_of(aten.convolution.default, x, (weight, bias), *options)
    stride, padding, dilation, _, extra = (each_axis(it, dims) for it in options[:5])
    if min(dilation) < 1:
        raise RuntimeError(f"dilation must be at least 1, not {dilation}")
    if transposed and any(
        it >= max(pair) for it, *pair in zip(extra, stride, dilation, strict=True)
    ):
        raise RuntimeError("output padding must be smaller than either stride or dilation")
    if min(shape[2:]) < 1 or (x[0] and x[1] and 0 in x[2:]):
        raise RuntimeError(f"an input of shape {tuple(x)} is too small for this convolution")
    counts, starts = (x if transposed else shape)[2:], [-it for it in padding]
    return shape, tuple(map(Axis, counts, weight[2:], starts, stride, dilation))
