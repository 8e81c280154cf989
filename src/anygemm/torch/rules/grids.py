"""Sampling at the points of a grid: one weighted sum over the taps round each point."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

from ...formulas.definitions import total
from ...formulas.trace import Formula, Value, floor, maximum, minimum, nearest, typed, where
from .. import rows, windows
from ..taps import keys
from .images import FLOATS, check_gradient
from .resizing import weighted_sum
from .table import composed, rule, running

aten = torch.ops.aten
_LINEAR, _NEAREST, _CUBIC = _ZEROS, _BORDER, _REFLECTION = range(3)
#: From the input at or before a point, to the first of its taps and past the last.
_REACH = {_LINEAR: (0, 2), _NEAREST: (0, 1), _CUBIC: (-1, 3)}


def _padded(
    at: Value, slope: Value, size: Value, padding: int, aligned: bool
) -> tuple[Value, Value]:
    """Where a position leads, and the slope of that."""
    if padding == _REFLECTION:
        low, span = (0, maximum(size - 1, 1)) if aligned else (-0.5, size)
        turns = floor(abs(at - low) / span)
        rest, back = abs(at - low) - turns * span, floor(turns * 0.5) < turns * 0.5
        at, slope = where(back, span - rest, rest) + low, where(back ^ (at < low), -slope, slope)
    if padding == _ZEROS:
        return at, slope
    return minimum(maximum(at, 0), size - 1), where((at > 0) & (at < size - 1), slope, 0)


@cache
def _tap(method: int, padding: int, aligned: bool) -> Formula:
    @typed
    def tap(point: Value, offset: Value, size: Value) -> tuple[Value, Value, Value]:
        """Along one axis: its index, its weight, and the slope of that against the point."""
        point, side = point.to("float32") + 1, size.to("float32")
        at = (point * (side - 1) if aligned else point * side - 1).to("float64") * 0.5
        slope = (size - aligned) * 0.5
        if method != _CUBIC:
            at, slope = _padded(at, slope, size, padding, aligned)
        index = (nearest(at) if method == _NEAREST else floor(at)) + offset
        gap, slope = abs(at - index), where(offset > 0, -slope, slope)
        if method == _CUBIC:
            weight = keys(gap, -0.75, where)
            slope *= where(gap < 1, (gap * 3.75 - 4.5) * gap, (7.5 - gap * 2.25) * gap - 6)
            index, _ = _padded(index, slope, size, padding, aligned)
        else:
            weight, slope = (1 - gap, -slope) if method == _LINEAR else (gap * 0 + 1, slope * 0)
        inside = (index >= 0) & (index < size)
        return where(inside, index, 0), where(inside, weight, 0), where(inside, slope, 0)

    return tap


@typed
def _share(grad: Value, weight: Value) -> Value:
    return where(weight.equals(0), 0, grad.to("float64") * weight)


@typed
def _of_point(x: Value, grad: Value, slope: Value) -> Value:
    return total(where(slope.equals(0), 0, x.to("float64") * grad.to("float64") * slope))


class _Taps:
    """Those of points of (samples, points, axes), each as (samples, 1, taps, points)."""

    def __init__(self, sizes: Sequence[int], points: Tensor, method: int, *options: Any) -> None:
        self._dims, types = len(sizes), (torch.int64, torch.float64, torch.float64)
        offsets = torch.arange(*_REACH[method], dtype=torch.float64, device=points.device)[:, None]
        # A grid gives the last axis first.
        each = [
            rows.apply(_tap(method, *options), point[:, None], offsets, float(size), dtype=types)
            for point, size in zip(points.unbind(-1), sizes[::-1], strict=True)
        ]
        indices, self._weights, self._slopes = zip(*each, strict=True)
        steps = [it * math.prod(sizes[len(sizes) - at :]) for at, it in enumerate(indices)]
        self.index = self._joined(torch.add, steps)

    def weights(self, sloped: int | None = None) -> Tensor:
        """Or their slopes along one of the grid's axes."""
        each = [(self._slopes if at == sloped else self._weights)[at] for at in range(self._dims)]
        return self._joined(torch.mul, each)

    def places(self, planes: Tensor) -> Tensor:
        return self.index.flatten(2).expand(-1, planes.shape[1], -1)

    def read(self, planes: Tensor) -> Tensor:
        return planes.gather(2, self.places(planes)).unflatten(2, self.index.shape[2:])

    @staticmethod
    def _joined(op: Any, each: Sequence[Tensor]) -> Tensor:
        return reduce(lambda x, y: op(x[:, None], y[:, :, None]).flatten(1, 2), each)[:, None]


def _check(x: Tensor, grid: Tensor, method: int, padding: int) -> None:
    fits = x.ndim == grid.ndim == grid.shape[-1] + 2 and len(x) == len(grid)
    if not fits or 0 in x.shape[2:] or grid.dtype not in FLOATS or grid.device != x.device:
        what = f"a grid of {grid.dtype}, {tuple(grid.shape)} on {grid.device}"
        raise RuntimeError(f"cannot sample {tuple(x.shape)} on {x.device} at {what}")
    if method not in _REACH or padding not in (_ZEROS, _BORDER, _REFLECTION):
        raise RuntimeError(f"grid_sample has no mode {method} with padding {padding}")


def _cuts(x: Tensor, shape: tuple[int, ...], each: int, method: int) -> Iterator[windows.Cut]:
    taps = len(range(*_REACH[method])) ** (x.ndim - 2)
    return iter(windows.cuts(shape, windows.room(x) // max(each * taps, 1)))


@rule("grid_sampler_2d", "grid_sampler_3d")
def _sample(x: Tensor, grid: Tensor, method: int, padding: int, aligned: bool) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    _check(x, grid, method, padding)
    planes, points = x.flatten(2), grid.flatten(1, -2)
    y = x.new_empty(*x.shape[:2], 1, points.shape[1])
    for samples, some in _cuts(x, points.shape[:2], x.shape[1] + 4, method):
        taps = _Taps(x.shape[2:], points[samples, some], method, padding, aligned)
        read, out = taps.read(planes[samples]), y[samples, ..., some]
        rows.apply(weighted_sum, read, taps.weights(), out=out, axes=(2,))
    return y.view(*x.shape[:2], *grid.shape[1:-1])


@rule("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def _sample_backward(
    grad: Tensor, x: Tensor, grid: Tensor, method: int, padding: int, aligned: bool, wanted: Any
) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    _check(x, grid, method, padding)
    check_gradient(grad, (*x.shape[:2], *grid.shape[1:-1]))
    planes, points, grad = x.flatten(2), grid.flatten(1, -2), grad.flatten(2)[:, :, None]
    of_x, of_grid = planes.new_empty(planes.shape), points.new_empty(points.shape)
    # Each input sums over all of a sample's points, so those are not cut.
    for (some,) in _cuts(x, (len(x),), (x.shape[1] + 4) * points.shape[1], method):
        taps = _Taps(x.shape[2:], points[some], method, padding, aligned)
        if wanted[0]:
            shares = rows.apply(_share, grad[some], taps.weights()).flatten(2)
            blank = shares.new_zeros(of_x[some].shape)
            of_x[some] = running.block.inside(blank.scatter_add, 2, taps.places(planes), shares)
        read = taps.read(planes[some])
        for axis, out in enumerate(of_grid[some, None, None].unbind(-1)):
            rows.apply(_of_point, read, grad[some], taps.weights(axis), out=out, axes=(1, 2))
    return of_x.view(x.shape) if wanted[0] else None, of_grid.view(grid.shape)


@composed("grid_sampler")
def _on_any_device(x: Tensor, *options: Any) -> Tensor:
    """PyTorch's own would choose cuDNN's op on a card."""
    return (aten.grid_sampler_3d if x.ndim == 5 else aten.grid_sampler_2d).default(x, *options)


def _base(like: Tensor, shape: Sequence[int], aligned: bool) -> Tensor:
    """A row for each point: its coordinates from -1 to 1, the last axis first, and then a 1."""
    lines = [
        torch.arange(1 - size, size, 2, device=like.device).float() / max(size - aligned, 1)
        for size in shape[2:]
    ]
    coordinates = torch.meshgrid(*lines, indexing="ij")[::-1]
    return torch.stack([*coordinates, torch.ones_like(coordinates[0])], -1).flatten(0, -2)


@composed("affine_grid_generator")
def _affine(theta: Tensor, shape: Sequence[int], aligned: bool) -> Tensor:
    if theta.dtype not in FLOATS:
        return NotImplemented
    y = _base(theta, shape, aligned) @ theta.float().mT
    return y.view(shape[0], *shape[2:], len(shape) - 2).to(theta.dtype)


@composed("affine_grid_generator_backward")
def _affine_backward(grad: Tensor, shape: Sequence[int], aligned: bool) -> Tensor:
    if grad.dtype not in FLOATS:
        return NotImplemented
    return (grad.float().flatten(1, -2).mT @ _base(grad, shape, aligned)).to(grad.dtype)
