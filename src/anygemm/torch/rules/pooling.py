"""The largest and the mean of each window, and their gradients."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from ...core.layout import Shape
from ...core.windows import Axis
from ...formulas import definitions
from ...formulas.trace import Formula, Value, typed, where
from .. import rows, windows
from .images import FLOATS, check_gradient, each_axis, memory_format, shape_of
from .table import composed, rule

aten = torch.ops.aten


def _largest(op: Any, dims: int, x: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """PyTorch's kernels for planes only compare: the first largest wins, or else the last NaN.

    Those for channels that come last differ on a window of -Inf, so they are never reached.
    """
    if not x.is_floating_point():
        return NotImplemented  # type: ignore[no-any-return]
    if x.ndim != dims + 2 or not x.numel():
        return tuple(op(x.contiguous(), *options))
    planes, form = x.contiguous().flatten(0, 1), memory_format(x)
    found = (it.unflatten(0, x.shape[:2]) for it in op(planes, *options))
    return tuple(it.contiguous(memory_format=form) for it in found)


def _fractional(op: Any, x: Tensor, kernel: Any, sizes: Any, samples: Tensor) -> tuple[Tensor, ...]:
    """The windows are placed in float32, which for 16 bits only CUDA would do."""
    if x.dtype not in FLOATS:
        return NotImplemented  # type: ignore[no-any-return]
    values, indices = op(x.float().contiguous(), kernel, sizes, samples.float())
    return values.to(x.dtype), indices


@composed("max_pool1d")
def _largest_of_line(x: Tensor, *options: Any) -> Tensor:
    """PyTorch's own has a kernel for the CPU that no mode sees."""
    return (
        aten.max_pool1d_with_indices.default(x, *options)[0]
        if x.is_floating_point()
        else NotImplemented
    )


@typed
def _won(grad: Value, winner: Value, place: Value) -> Value:
    return definitions.total(where(winner.equals(place), grad.to("float64"), 0))


def _largest_backward(dims: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    """Each place looks for itself among the winners of the windows that cover it."""
    if grad.dtype not in FLOATS:
        return NotImplemented
    kernel, stride, padding, dilation, _, indices = options
    check_gradient(grad, indices.shape)
    kernel, stride, padding, dilation = (
        each_axis(it, dims) for it in (kernel, stride or kernel, padding, dilation)
    )
    axes = map(Axis, grad.shape[-dims:], kernel, [-it for it in padding], stride, dilation)
    places = torch.arange(math.prod(x.shape[-dims:]), device=x.device).view(x.shape[-dims:])
    return _back_over_windows(_won, x, tuple(axes), [grad, indices], places)


def _scattered_back(dims: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    """For windows that lie on no lattice."""
    indices = options[-1]
    check_gradient(grad, indices.shape)
    blank = grad.new_zeros(*x.shape[:-dims], math.prod(x.shape[-dims:]))
    sums = blank.scatter_add(-1, indices.flatten(-dims), grad.flatten(-dims))
    return sums.view(x.shape).contiguous(memory_format=memory_format(x))


def _unpool(dims: int, x: Tensor, indices: Tensor, sizes: Sequence[int], *_: Any) -> Tensor:
    """Of the values that share an index, the last wins."""
    if not x.is_floating_point():
        return NotImplemented
    if x.shape != indices.shape or x.ndim - dims not in (1, 2) or len(sizes) != dims:
        shapes = f"{tuple(x.shape)} with indices of {tuple(indices.shape)}"
        raise RuntimeError(f"cannot unpool {shapes} to {dims} axes of {tuple(sizes)}")
    lead, places = x.shape[:-dims], indices.flatten(-dims)
    turns = torch.arange(1, places.shape[-1] + 1, device=x.device).expand_as(places)
    last = places.new_zeros(*lead, math.prod(sizes)).scatter_reduce_(-1, places, turns, "amax")
    return torch.constant_pad_nd(x.flatten(-dims), (1, 0)).gather(-1, last).view(*lead, *sizes)


@lru_cache(1024)
def _geometry(dims: int, shape: Shape, kernel: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    op = getattr(aten, f"avg_pool{dims}d").default
    batched = shape if len(shape) != dims + 1 else (1, *shape)
    counts = shape_of(op, batched, (), kernel, stride, padding, *rest)[-dims:]
    return tuple(map(Axis, counts, kernel, [-it for it in padding], stride, [1] * dims))


def _averaged(
    dims: int,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> tuple[tuple[Axis, ...], Tensor | float]:
    """The windows of an average, and what the sum of each is divided by."""
    sizes = (each_axis(it, dims) for it in (kernel, stride or kernel, padding))
    axes = _geometry(dims, x.shape, *sizes, ceil_mode, count_padding, divisor)
    if divisor:
        return axes, float(divisor)
    counts: Any = 1
    for at, (axis, size) in enumerate(zip(axes, x.shape[-dims:], strict=True), 1):
        low, high = (axis.start, size - axis.start) if count_padding else (0, size)
        if axis.start >= low and axis.start + axis.span <= high:
            counts = counts * axis.taps
        else:
            first = torch.arange(axis.windows, device=x.device) * axis.stride + axis.start
            held = (first + axis.taps).clamp(max=high) - first.clamp(min=low)
            counts = counts * held.view(-1, *[1] * (dims - at))
    return axes, counts.float() if isinstance(counts, Tensor) else float(counts)


def _batched(x: Tensor, dims: int) -> Tensor:
    return x if x.ndim > dims + 1 else x[None]


def _back_over_windows(
    formula: Formula, x: Tensor, axes: tuple[Axis, ...], values: list[Tensor], *of_places: Tensor
) -> Tensor:
    """For each place of x, a fold over the `values` of the windows that cover it."""
    dims = len(axes)
    found, has_gaps = windows.phases(axes, x.shape[-dims:])
    y = torch.zeros_like(x) if has_gaps else torch.empty_like(x)
    for places, _, covering in found:
        views = [windows.windows_of(_batched(it, dims), covering) for it in values]
        out = _batched(y, dims)[:, :, *[None] * dims, *places]
        others = (it[places] for it in of_places)
        rows.apply(formula, *views, *others, out=out, axes=tuple(range(2, 2 + dims)))
    return y


def _average(dims: int, x: Tensor, *options: Any) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    axes, counts = _averaged(dims, x, *options)
    shape = *x.shape[:-dims], *(axis.windows for axis in axes)
    form = memory_format(x) if x.ndim > dims + 1 else torch.contiguous_format
    y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=form)
    view, out = windows.windows_of(_batched(x, dims), axes), _batched(y, dims)[:, :, *[None] * dims]
    rows.apply(definitions.mean, view, counts, out=out, axes=tuple(range(2, 2 + dims)))
    return y


def _average_backward(dims: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    if grad.dtype not in FLOATS:
        return NotImplemented
    axes, counts = _averaged(dims, x, *options)
    check_gradient(grad, (*x.shape[:-dims], *(axis.windows for axis in axes)))
    shares = rows.apply(definitions.divide, grad, counts)
    return _back_over_windows(definitions.total, x, axes, [shares])


for _dims in 2, 3:
    _fixed, _adaptive = f"max_pool{_dims}d_with_indices", f"adaptive_max_pool{_dims}d"
    _random = f"fractional_max_pool{_dims}d"
    for _name in _fixed, _adaptive:
        rule(_name)(partial(_largest, getattr(aten, _name).default, _dims))
    rule(_random)(partial(_fractional, getattr(aten, _random).default))
    rule(f"{_fixed}_backward")(partial(_largest_backward, _dims))
    composed(f"{_adaptive}_backward", f"{_random}_backward")(partial(_scattered_back, _dims))
    rule(f"max_unpool{_dims}d")(partial(_unpool, _dims))
    rule(f"avg_pool{_dims}d")(partial(_average, _dims))
    rule(f"avg_pool{_dims}d_backward")(partial(_average_backward, _dims))
