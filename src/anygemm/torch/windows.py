"""Convolutions as products of a weight and the windows of an input, a bounded piece at a time.

One output is one sum of one product. Its terms run over the input's channels, and within each over
the window in row-major order. No cut goes through a sum, so neither the workspace, the batch nor
the memory format can change a bit, nor which values share a scale in `fixed`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.layout import Shape, ceil_div

Multiply = Callable[..., Tensor]
Cut = tuple[slice, ...]

#: The most values that are gathered at once, by the kind of device.
WORKSPACE = {"cpu": 1 << 23, "cuda": 1 << 27}
#: With fewer windows than this, one image is too small for a product of its own.
_FEW = 64


class Axis(NamedTuple):
    """Tap t of window i is the input at `start + i * stride + t * dilation`, or 0 outside it."""

    windows: int
    taps: int
    start: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1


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
    """A view of (..., *taps, *windows), into x or into a copy that has its padding."""
    lead = x.ndim - len(axes)
    ends = [it.start + it.span - size for it, size in zip(axes, x.shape[lead:], strict=True)]
    padding = [max(n, 0) for it, end in zip(axes, ends, strict=True) for n in (end, -it.start)]
    if any(padding):
        # The copy keeps the channels last only if they are one axis.
        x = torch.constant_pad_nd(x.flatten(1, lead - 1), padding[::-1]).unflatten(
            1, x.shape[1:lead]
        )
    steps = list(zip(axes, x.stride()[lead:], strict=True))
    return x.as_strided(
        (*x.shape[:lead], *(it.taps for it in axes), *(it.windows for it in axes)),
        (
            *x.stride()[:lead],
            *(it.dilation * step for it, step in steps),
            *(it.stride * step for it, step in steps),
        ),
        x.storage_offset() + sum(max(it.start, 0) * step for it, step in steps),
    )


def correlate(
    multiply: Multiply,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: Sequence[Axis],
    channels_last: bool,
) -> Tensor:
    """(N, G, O, *windows), from x of (N, G, C, *sizes), weight (G, O, C, *taps) and bias (G, O)."""
    view, dims = windows_of(x, axes), len(axes)
    (batch, groups), (outputs, *terms) = x.shape[:2], weight.shape[1:]
    places, k = view.shape[3 + dims :], math.prod(terms)
    matrix = weight.reshape(groups, outputs, k)
    in_window, of_window = range(2, 3 + dims), range(3 + dims, 3 + 2 * dims)

    def by_columns(part: Tensor) -> Tensor:
        count, places = len(part), part.shape[3 + dims :]
        columns = part.reshape(count, groups, k, math.prod(places))
        y = multiply(matrix, columns, c=_column(bias))
        return y.view(count, groups, outputs, *places)

    def by_rows(part: Tensor) -> Tensor:
        count, places = len(part), part.shape[3 + dims :]
        rows = part.permute(1, 0, *of_window, *in_window)
        rows = rows.reshape(groups, count * math.prod(places), k)
        y = multiply(rows, matrix.mT, c=None if bias is None else bias[:, None])
        return y.view(groups, count, *places, outputs).permute(1, 0, -1, *range(2, 2 + dims))

    run = by_rows if channels_last or (batch > 1 and math.prod(places) < _FEW) else by_columns
    pieces = cuts((batch, *places), room(x) // max(groups * max(k, outputs), 1))
    if len(pieces) == 1:
        return run(view)
    y = new_result(x, (batch, groups, outputs, *places), channels_last)
    for images, *where in pieces:
        y[images, :, :, *where] = run(view[images, ..., *where])
    return y


def spread(
    multiply: Multiply,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    axes: Sequence[Axis],
    sizes: Sequence[int],
    channels_last: bool,
) -> Tensor:
    """The transpose of `correlate`: x has a value for each window, and the result has `sizes`."""
    weight, shape = weight.transpose(1, 2), (*x.shape[:2], weight.shape[2], *sizes)

    def run(phase: Phase) -> Tensor:
        flipped = [3 + at for at, axis in enumerate(phase.axes) if axis.taps > 1]
        taps = weight[..., *phase.taps]
        taps = taps.flip(flipped) if flipped else taps
        return correlate(multiply, x, taps, bias, phase.axes, channels_last)

    found, has_gaps = phases(tuple(axes), tuple(sizes))
    if len(found) == 1 and not has_gaps:
        return run(found[0])
    y = new_result(x, shape, channels_last)
    if has_gaps:  # What no tap reaches is a sum of no terms.
        nothing = multiply(weight.new_empty(*shape[1:3], 0), x.new_empty(0, 1), c=_column(bias))
        y.copy_(nothing.view(*shape[1:3], *[1] * len(axes)))
    for phase in found:
        y[..., *phase.places] = run(phase)
    return y


def weight_gradient(multiply: Multiply, x: Tensor, grad: Tensor, axes: Sequence[Axis]) -> Tensor:
    """(G, O, C, *taps). Each is one sum, over the images and within each over the windows."""
    dims, (batch, groups, outputs) = len(axes), grad.shape[:3]
    k = batch * math.prod(grad.shape[3:])
    view = windows_of(x, axes).movedim(0, 2 + dims)
    lines = grad.movedim(0, 2).reshape(groups, outputs, k)

    def run(lines: Tensor, part: Tensor) -> Tensor:
        terms = part.shape[1 : 2 + dims]
        y = multiply(lines, part.reshape(len(part), math.prod(terms), k).mT)
        return y.view(len(part), outputs, *terms)

    pieces = cuts(view.shape[: 2 + dims], room(x) // max(k, 1))
    if len(pieces) == 1:
        return run(lines, view)
    y = x.new_empty(groups, outputs, *view.shape[1 : 2 + dims])
    for some, *terms in pieces:
        y[some, :, *terms] = run(lines[some], view[some, *terms])
    return y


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
