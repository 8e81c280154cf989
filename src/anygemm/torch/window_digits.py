"""The products of `windows` in `fixed` on CUDA, where one kernel turns windows into digits."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from ..core.backend import ALIGNMENT
from ..core.layout import Layout, Shape
from ..core.windows import REACH, Axis, Windows
from . import sharing
from .running import primitive

#: A tensor's shape and strides.
Sign = tuple[Shape, Shape]
#: With fewer lines, most of a tile would be idle.
_FEWEST = 8
#: The rows of the product's tile. A weight with half as many is better off on the other side.
_TALL = 128


def takes(x: Tensor, other: Tensor, outputs: int, axes: tuple[Axis, ...]) -> bool:
    """Whether they are on a card, not too thin, and within the kernel's 32-bit indices."""
    sizes = (it.untyped_storage().nbytes() // it.itemsize for it in (x, other))
    is_within = max(*sizes, other.numel(), *(abs(it.start) + it.span for it in axes)) < REACH
    return x.is_cuda and outputs >= _FEWEST and is_within and x.numel() > 0


@primitive
def correlate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: tuple[Axis, ...],
    flipped: bool,
    last: bool,
) -> Tensor:
    of_bias = None if bias is None else (bias.stride(), bias.data_ptr() % ALIGNMENT)
    signs = (x.shape, x.stride()), (weight.shape, weight.stride())
    return _correlating(x.dtype, x.device, *signs, of_bias, axes, flipped, last)(x, weight, bias)


@primitive
def weight_gradient(x: Tensor, grad: Tensor, axes: tuple[Axis, ...]) -> Tensor:
    signs = (x.shape, x.stride()), (grad.shape, grad.stride())
    return _summing(x.dtype, x.device, *signs, axes)(grad, x, None)


@lru_cache(4096)
def _correlating(
    dtype: torch.dtype,
    device: torch.device,
    x: Sign,
    weight: Sign,
    bias: tuple[Shape, int] | None,
    axes: tuple[Axis, ...],
    flipped: bool,
    last: bool,
) -> Callable[..., Tensor]:
    name, (groups, outputs, _, *taps) = _name(dtype), weight[0]
    # A weight is an array of O samples with one window each.
    whole = tuple(Axis(1, n, n - 1, 1, -1) if flipped else Axis(1, n, 0, 1, 1) for n in taps)
    shape, strides = ((it[1], it[0], *it[2:]) for it in weight)
    image = Windows.of(name, *x, axes, _has_channels_last(x))
    kernel = Windows.of(name, shape, strides, whole, _has_channels_last(x))

    places = tuple(it.windows for it in axes)
    result = _dense(name, (x[0][0], groups, outputs, *places), 1 if last else 3)
    out = Layout(
        name, (*result.shape[:3], math.prod(places)), (*result.strides[:3], result.strides[-1])
    )
    c = bias and Layout(name, out.shape, (0, *bias[0], 0), bias[1] // dtype.itemsize)
    if last or 2 * outputs <= _TALL:
        turn = 0, 1, 3, 2
        return _prepare(device, (image, kernel), out.permute(turn), c and c.permute(turn), result)
    run = _prepare(device, (kernel, image), out, c, result)
    return lambda x, weight, bias: run(weight, x, bias)


@lru_cache(4096)
def _summing(
    dtype: torch.dtype, device: torch.device, x: Sign, grad: Sign, axes: tuple[Axis, ...]
) -> Callable[..., Tensor]:
    name, last, (groups, outputs) = _name(dtype), _has_channels_last(x), grad[0][1:3]
    each = tuple(Axis(it.windows, 1, 0, 1, 1) for it in axes)
    image = Windows.of(name, *x, axes, last).transposed()
    pulls = Windows.of(name, *grad, each, last).transposed()
    result = _dense(name, (groups, outputs, x[0][2], *(it.taps for it in axes)), 2 if last else 3)
    out = Layout.dense(name, (1, groups, outputs, image.lines.length))
    if 2 * outputs <= _TALL < 2 * image.lines.length:
        run = _prepare(device, (image, pulls), out.permute((0, 1, 3, 2)), None, result)
        return lambda grad, x, _: run(x, grad, None)
    return _prepare(device, (pulls, image), out, None, result)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _has_channels_last(x: Sign) -> bool:
    return x[0][2] > 1 and x[1][2] == 1


def _dense(dtype: str, shape: Shape, moved: int) -> Layout:
    """With the axes from `moved` up to the third after all the others in memory."""
    order = *range(moved), *range(3, len(shape)), *range(moved, 3)
    dense = Layout.dense(dtype, tuple(shape[axis] for axis in order))
    return dense.permute([order.index(axis) for axis in range(len(shape))])


def _prepare(
    device: torch.device, operands: tuple[Windows, Windows], out: Layout, c: Any, result: Layout
) -> Callable[..., Tensor]:
    from ..backends.cuda.windows import prepare  # late, because it needs the extra

    stream = partial(torch._C._cuda_getCurrentRawStream, device.index)
    run = prepare(
        sharing.backend(device), operands, out, c, stream, partial(sharing.workspace, device)
    )
    dtype = getattr(torch, result.dtype)
    empty = partial(torch.empty_strided, result.shape, result.strides, dtype=dtype, device=device)

    def call(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        y = empty()
        run(
            a.data_ptr(),
            b.data_ptr(),
            y.data_ptr(),
            0 if bias is None else bias.data_ptr() & -ALIGNMENT,
        )
        return y

    return call
