"""Convolutions as products of a weight and the windows of an input, a bounded piece at a time.

One output is one sum of one product. Its terms run over the input's channels, and within each over
the window in row-major order. No cut goes through a sum, so neither the workspace, the batch nor
the memory format can change a bit, nor which values share a scale in `fixed`.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.layout import Shape, ceil_div
from ..core.windows import Axis
from ..formulas import fixed
from . import rows, window_digits
from .weights import Weights

Cut = tuple[slice, ...]

#: The most values that are gathered at once, by the kind of device.
WORKSPACE = {"cpu": 1 << 23, "cuda": 1 << 27}
#: With fewer windows than this, one image is too small for a product of its own.
_FEW = 40
#: With fewer outputs for each group, as in a depthwise layer, `fixed` is quicker as a formula.
THIN = {"cpu": 0, "cuda": 4}


class Phase(NamedTuple):
    """Places of an input that lie a stride apart, and so are reached by the same taps."""

    places: Cut
    taps: Cut
    #: Over an array with a value for each window: those windows that cover each of the places.
    #: They meet it with the last of `taps` first.
    axes: tuple[Axis, ...]


@lru_cache(1024)
def phases(axes: tuple[Axis, ...], sizes: Shape) -> tuple[list[Phase], bool]:
    """The way back from windows to an input, and whether any of its places lie in no phase.

    With these a transpose gathers as its op does, and wastes no term on the gaps between windows.
    """
    each = [list(_phases(axis, size)) for axis, size in zip(axes, sizes, strict=True)]
    found = [Phase(*zip(*it, strict=True)) for it in product(*each)]
    return found, len(found) < math.prod(map(min, (it.stride for it in axes), sizes))


def windows_of(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """A view of (..., *taps, *windows), into x or into a padded copy of what they cover."""
    lead = x.ndim - len(axes)
    x = x[..., *(slice(max(it.start, 0), max(it.start + it.span, 0)) for it in axes)]
    before = [min(max(-it.start, 0), it.span) for it in axes]
    after = [it.span - n - size for it, n, size in zip(axes, before, x.shape[lead:], strict=True)]
    if any(before + after):
        padding = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
        # The copy keeps the channels last only if they are one axis.
        x = torch.constant_pad_nd(x.flatten(1, lead - 1), padding).unflatten(1, x.shape[1:lead])
    steps = list(zip(axes, x.stride()[lead:], strict=True))
    return x.as_strided(
        (*x.shape[:lead], *(it.taps for it in axes), *(it.windows for it in axes)),
        (
            *x.stride()[:lead],
            *(it.dilation * step for it, step in steps),
            *(it.stride * step for it, step in steps),
        ),
    )


def correlate(
    weights: Weights,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: tuple[Axis, ...],
    channels_last: bool,
    flipped: bool = False,
) -> Tensor:
    """(N, G, O, *windows), from x of (N, G, C, *sizes), weight (G, O, C, *taps) and bias (G, O)."""
    batch, (groups, outputs, *terms) = x.shape[0], weight.shape
    places, k = [it.windows for it in axes], math.prod(terms)
    is_thin = outputs < THIN["cpu" if x.is_cpu else "cuda"]
    if weights.mode == "fixed" and is_thin and x.numel() and k <= fixed.LONGEST:
        y = new_result(x, (batch, groups, outputs, *places), channels_last)
        return _folded(x, weight.flip([*range(3, x.ndim)]) if flipped else weight, bias, axes, y)
    by_rows = channels_last or (batch > 1 and math.prod(places) < _FEW)
    if weights.mode == "fixed" and window_digits.takes(x, weight, outputs, axes):

        def run(x: Tensor, axes: tuple[Axis, ...]) -> Tensor:
            return window_digits.correlate(x, weight, bias, axes, flipped, by_rows)

    else:
        matrix = weight.flip([*range(3, x.ndim)]) if flipped else weight
        run = partial(_gathered, weights, matrix.reshape(groups, outputs, k), bias, by_rows)

    # Digits take no less room than this many values.
    pieces = cuts((batch, *places), room(x) // (groups * max(k, outputs, 32)))
    if len(pieces) == 1:
        return run(x, axes)
    y = new_result(x, (batch, groups, outputs, *places), channels_last)
    for images, *where in pieces:
        y[images, :, :, *where] = run(x[images], tuple(map(Axis.some_windows, axes, where)))
    return y


def _folded(
    x: Tensor, weight: Tensor, bias: Tensor | None, axes: tuple[Axis, ...], y: Tensor
) -> Tensor:
    """Arrays meet as (N, G, O, C, *taps, *windows), and each window is read where it lies."""
    ones = [None] * len(axes)
    terms = tuple(range(3, x.ndim + 1))
    types = torch.int32, torch.float64
    lines = rows.apply(fixed.line, weight[None, ..., *ones], dtype=types, axes=terms)
    added = 0.0 if bias is None else bias[:, :, None, *ones, *ones]
    out = y[:, :, :, None, *ones]
    rows.apply(fixed.dot, windows_of(x, axes).unsqueeze(2), *lines, added, out=out, axes=terms)
    return y


def _gathered(
    weights: Weights,
    matrix: Tensor,
    bias: Tensor | None,
    by_rows: bool,
    x: Tensor,
    axes: tuple[Axis, ...],
) -> Tensor:
    view, dims, batch = windows_of(x, axes), len(axes), x.shape[0]
    (groups, outputs, k), places = matrix.shape, view.shape[3 + dims :]
    if not by_rows:
        columns = view.reshape(batch, groups, k, math.prod(places))
        y = weights.multiply(matrix, columns, is_weight=True, c=_column(bias))
        return y.view(batch, groups, outputs, *places)
    lines = view.permute(1, 0, *range(3 + dims, 3 + 2 * dims), *range(2, 3 + dims))
    lines = lines.reshape(groups, batch * math.prod(places), k)
    y = weights.multiply(
        lines, matrix.mT, is_weight=True, c=None if bias is None else bias[:, None]
    )
    return y.view(groups, batch, *places, outputs).permute(1, 0, -1, *range(2, 2 + dims))


def spread(
    weights: Weights,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: tuple[Axis, ...],
    sizes: Shape,
    channels_last: bool,
) -> Tensor:
    """The transpose of `correlate`: x has a value for each window, and the result has `sizes`."""
    weight, (found, has_gaps) = weight.transpose(1, 2), phases(axes, sizes)
    if all(it.stride == 1 for it in axes):
        return correlate(weights, x, weight, bias, found[0].axes, channels_last, flipped=True)
    y = new_result(x, (x.shape[0], *weight.shape[:2], *sizes), channels_last)
    if has_gaps and bias is None:
        y.zero_()
    elif has_gaps:  # What no tap reaches is a sum of no terms.
        none = weight.new_empty(*weight.shape[:2], 0), x.new_empty(0, 1)
        nothing = weights.multiply(*none, is_weight=True, c=_column(bias))
        y.copy_(nothing.view(*weight.shape[:2], *[1] * len(axes)))
    for places, taps, covering in found:
        part = weight[..., *taps]
        y[..., *places] = correlate(weights, x, part, bias, covering, channels_last, flipped=True)
    return y


def weight_gradient(weights: Weights, x: Tensor, grad: Tensor, axes: tuple[Axis, ...]) -> Tensor:
    """(G, O, C, *taps). Each is one sum, over the images and within each over the windows."""
    batch, groups, outputs, *places = grad.shape
    k, terms = batch * math.prod(places), (x.shape[2], *(it.taps for it in axes))
    if weights.mode == "fixed" and window_digits.takes(x, grad, outputs, axes):
        run = window_digits.weight_gradient
    else:
        # Each piece then reads it where it lies.
        grad = grad.movedim(0, 2).reshape(groups, outputs, k).unflatten(2, (batch, *places))
        run, grad = partial(_summed, weights), grad.movedim(2, 0)
    pieces = cuts((groups, *terms), room(x) // max(k, 32))
    if len(pieces) == 1:
        return run(x, grad, axes)
    y = x.new_empty(groups, outputs, *terms)
    for some, channels, *taps in pieces:
        narrowed = tuple(map(Axis.some_taps, axes, taps))
        y[some, :, channels, *taps] = run(x[:, some, channels], grad[:, some], narrowed)
    return y


def _summed(weights: Weights, x: Tensor, grad: Tensor, axes: tuple[Axis, ...]) -> Tensor:
    lines, view = grad.movedim(0, 2).flatten(2), windows_of(x, axes).movedim(0, 2 + len(axes))
    (groups, outputs, k), terms = lines.shape, view.shape[1 : 2 + len(axes)]
    y = weights.multiply(lines, view.reshape(groups, math.prod(terms), k).mT, is_weight=True)
    return y.view(groups, outputs, *terms)


def room(x: Tensor) -> int:
    return WORKSPACE["cpu" if x.is_cpu else "cuda"]


@lru_cache(1024)
def cuts(shape: Shape, most: int) -> list[Cut]:
    """Boxes that cover a shape, cut along its first axes, of at most `most` places or else of 1."""
    if math.prod(shape) <= max(most, 1):
        return [(slice(None),) * len(shape)]
    size, rest = shape[0], shape[1:]
    step = ceil_div(size, ceil_div(size, max(most // math.prod(rest), 1)))
    return [(slice(at, at + step), *it) for at in range(0, size, step) for it in cuts(rest, most)]


def new_result(x: Tensor, shape: Shape, channels_last: bool) -> Tensor:
    if not channels_last:
        return x.new_empty(shape)
    return x.new_empty(shape[0], *shape[3:], *shape[1:3]).movedim((-2, -1), (1, 2))


def _column(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias[:, :, None]


def _phases(axis: Axis, size: int) -> Iterator[tuple[slice, slice, Axis]]:
    """Those along one axis that any tap reaches."""
    common = math.gcd(axis.stride, axis.dilation)
    period = axis.stride // common
    for first in range(min(period, axis.taps)):
        taps = range(first, axis.taps, period)
        ahead, place = divmod(axis.start + taps[-1] * axis.dilation, axis.stride)
        if place < size:
            count = ceil_div(size - place, axis.stride)
            windows = Axis(count, len(taps), -ahead, 1, axis.dilation // common)
            yield slice(place, None, axis.stride), slice(first, None, period), windows
