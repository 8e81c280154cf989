"""`einsum` as one product over views. docs/api.md defines the order of its sums.

The summed axes are K, and only they can call for a copy. Of the result's axes, the longest run
that a alone walks is M, that of b is N, and the rest are batch axes. The product writes straight
into the row-major result.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes
from ..core.backend import Backend
from ..core.layout import Layout, Shape, merge_axes
from ..core.modes import MODES
from ..core.subscripts import Label, Labels, Subscripts, parse
from . import arguments, discovery, operands
from .discovery import HOST, Handle, Needs
from .operands import Operand
from .shortcuts import product


class _Factor(NamedTuple):
    """How an operand becomes a stack of matrices."""

    #: The view that is first copied to row-major memory, if any.
    copied: Layout | None
    #: The view of the operand, or of that copy, which is multiplied.
    matrices: Layout


class _Result(NamedTuple):
    whole: Layout
    matrices: Layout


class _Job(NamedTuple):
    mode: str
    device: str | Handle | None
    #: Where results are made, unless they are NumPy arrays.
    holder: Backend | None

    def multiply(self, labels: Subscripts, a: Operand, b: Operand, dtype: str) -> Operand:
        """Each summed axis must be one that both operands have."""
        ordered = MODES[self.mode].reproducible
        left, right, out = _plan(labels, a.tensor.layout, b.tensor.layout, dtype, ordered)
        result = Operand((self.holder or HOST).empty(out.whole), self.holder is not None)
        if 0 in labels.shape:
            return result
        product(
            _arranged(a, left),
            b.given() if b.packed_for else _arranged(b, right),
            mode=self.mode,
            out=result.given(out.matrices),
            device=self.device,
        )
        return result

    def sum_alone(self, x: Operand, labels: Labels, lone: Labels) -> tuple[Operand, Labels]:
        """x times ones, which leaves its other axes in their order."""
        layout = x.tensor.layout
        sizes = dict(zip(labels, layout.shape, strict=True))
        kept = tuple(label for label in sizes if label not in lone)
        one = np.ones((), dtypes.NUMPY[layout.dtype])
        ones = operands.take(np.broadcast_to(one, [sizes[label] for label in lone]), "b")
        dtype = layout.dtype if MODES[self.mode].one_type else dtypes.wider(layout.dtype, "float32")
        summing = Subscripts(labels, lone, kept, tuple(sizes[label] for label in kept))
        return self.multiply(summing, x, ones, dtype), kept


def contract(text: Any, a: Any, b: Any, mode: Any, device: str | Handle | None) -> Any:
    """A NumPy array, or a Tensor for the caller to wrap."""
    if not isinstance(text, str):
        raise TypeError(f"subscripts must be a str such as 'ij,jk->ik', not {type(text).__name__}")
    left, right = arguments.factors(a, b)
    x, y = operands.unpacked(left, "a").tensor.layout, right.tensor.layout
    mode = (right.packed_for or "fast") if mode is None else mode
    types = [("a", x.dtype)] if y.format.encoding else [("a", x.dtype), ("b", y.dtype)]
    arguments.check_mode(mode, types)
    labels = parse(text, x.shape, y.shape)
    if right.packed_for:
        _check_packed(text, labels, x.shape, y.shape)

    holder = None
    if left.placed or (right.placed and not right.packed_for):
        home = arguments.home_of({"a": left, "b": right})
        holder = discovery.choose(device, home, Needs((x.dtype, y.dtype)))
    job, of_a, of_b = _Job(mode, device, holder), labels.a, labels.b
    only_a, only_b = _lone(labels, x.shape, y.shape)
    if only_a:
        left, of_a = job.sum_alone(left, of_a, only_a)
    if only_b:
        right, of_b = job.sum_alone(right, of_b, only_b)
    labels = Subscripts(of_a, of_b, labels.out, labels.shape)
    result = job.multiply(labels, left, right, dtypes.wider(x.dtype, y.dtype)).tensor
    return result if holder else HOST.download(result)


def _arranged(x: Operand, factor: _Factor) -> Any:
    if factor.copied:
        x = Operand(x.tensor.view(factor.copied).copy(), x.placed)
    return x.given(factor.matrices)


def _check_packed(text: str, labels: Subscripts, a: Shape, b: Shape) -> None:
    (k, n), sizes = labels.b, dict(zip(labels.a, a, strict=True))
    if k in labels.out or sizes.get(k) != b[0] or n not in labels.out or n in sizes:
        raise ValueError(
            f"the subscripts {text!r} do not fit an ag.Packed, which is K x N: its first axis must "
            "be summed with one of a's, and its second kept and not a's, as in '...k,kn->...n'"
        )


@lru_cache(maxsize=1024)
def _lone(labels: Subscripts, a: Shape, b: Shape) -> tuple[Labels, Labels]:
    """The axes that are summed in a alone, and in b alone. An axis of size 1 counts as absent."""
    left, right = (
        dict.fromkeys(
            label
            for label, size in zip(names, shape, strict=True)
            if size != 1 and label not in labels.out
        )
        for names, shape in ((labels.a, a), (labels.b, b))
    )
    return tuple(x for x in left if x not in right), tuple(x for x in right if x not in left)


@lru_cache(maxsize=1024)
def _plan(
    labels: Subscripts, a: Layout, b: Layout, dtype: str, ordered: bool
) -> tuple[_Factor, _Factor, _Result]:
    """Unless the sums are `ordered`, their axes may follow either operand's memory."""
    sizes = dict(zip(labels.a, a.shape, strict=True))
    summed = tuple(x for x, size in sizes.items() if size != 1 and x not in labels.out)
    sizes |= zip(labels.out, labels.shape, strict=True)
    steps = _steps(labels.a, a), _steps(labels.b, b)
    orders = [summed]
    if not ordered:
        orders += [tuple(sorted(summed, key=lambda x: -abs(it[x]))) for it in steps]

    def factors(order: Labels) -> list[_Factor]:
        axes = labels.out + order
        shape = tuple(sizes[x] for x in axes)
        views = (
            x._replace(shape=shape, strides=tuple(it.get(label, 0) for label in axes))
            for x, it in zip((a, b), steps, strict=True)
        )
        return [_with_one_k(view, len(labels.out)) for view in views]

    left, right = min(
        map(factors, orders), key=lambda xs: sum(x.copied.nbytes for x in xs if x.copied)
    )
    result = Layout.dense(dtype, labels.shape)
    x, y, k = left.matrices, right.matrices, left.matrices.shape[-1]
    batch = merge_axes(labels.shape, [x.strides, y.strides, result.strides])
    (m, rows), (n, cols) = _longest(batch, still=1), _longest(batch, still=0)

    def stack(layout: Layout, at: int, sides: Shape, strides: Shape) -> Layout:
        return layout._replace(
            shape=(*(size for size, _ in batch), *sides),
            strides=(*(it[at] for _, it in batch), *strides),
        )

    return (
        left._replace(matrices=stack(x, 0, (m, k), (rows[0], x.strides[-1]))),
        right._replace(matrices=stack(y, 1, (k, n), (y.strides[-1], cols[1]))),
        _Result(result, stack(result, 2, (m, n), (rows[2], cols[2]))),
    )


def _steps(labels: Labels, layout: Layout) -> dict[Label, int]:
    """The stride of each label. A diagonal steps along all of its axes at once."""
    steps = dict.fromkeys(labels, 0)
    for label, size, stride in zip(labels, layout.shape, layout.strides, strict=True):
        steps[label] += stride if size > 1 else 0
    return steps


def _with_one_k(view: Layout, kept: int) -> _Factor:
    """With all axes after the first `kept` joined in one."""
    terms, copied = view.shape[kept:], None
    if view.size and len(merge_axes(terms, [view.strides[kept:]])) > 1:
        copied = view._replace(shape=view.distinct().shape[:kept] + terms)
        view = Layout.dense(view.dtype, copied.shape).broadcast(view.shape)
    step = view.strides[-1] if terms else 1
    shape, strides = (*view.shape[:kept], math.prod(terms)), (*view.strides[:kept], step)
    return _Factor(copied, view._replace(shape=shape, strides=strides))


def _longest(axes: list[tuple[int, Shape]], still: int) -> tuple[int, Shape]:
    """Takes out the longest of the axes along which that operand stands still."""
    if not (found := [axis for axis in axes if axis[1][still] == 0]):
        return 1, (0, 0, 0)
    axes.remove(longest := max(found, key=lambda axis: axis[0]))
    return longest
