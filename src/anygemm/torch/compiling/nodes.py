"""The steps that can be part of a fused kernel, and how such a step's result can be read there."""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ...core.layout import Shape, merge_axes
from ...formulas.program import trace
from ...formulas.trace import Formula, Value, bound, typed
from .steps import Apply, Buffer, Call, Step, View, views

aten = torch.ops.aten
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
#: PyTorch computes these in float32 and rounds the result, on every device.
_ARITHMETIC = {
    aten.add.Tensor: operator.add,
    aten.sub.Tensor: operator.sub,
    aten.mul.Tensor: operator.mul,
    aten.neg.default: operator.neg,
}


class Node(NamedTuple):
    """It makes new buffers, each element of which needs only one element or one row of others."""

    step: Step
    #: None if it joins its arguments, which have one shape, along `axis`.
    formula: Formula | None
    #: Numbers, and views that are expanded to `shape`.
    arguments: tuple[Any, ...]
    results: tuple[View, ...]
    shape: Shape
    folds: bool = False
    axis: int = 0


def node_of(step: Step) -> Node | None:
    node = _of_apply(step) if isinstance(step, Apply) else _of_call(step)
    return node if node and node.shape and 0 not in node.shape else None


def _of_apply(step: Apply) -> Node | None:
    if not step.fresh or not all(x.covers() for x in step.results):
        return None
    kinds = (name(x.dtype) if isinstance(x, View) else _kind(x) for x in step.arguments)
    traced = trace(step.formula, tuple(kinds))
    folds = traced.folds
    shape = np.broadcast_shapes(*(x.shape for x in views((step.arguments, step.results))))
    if traced.counts or (folds and step.axes not in ((-1,), (len(shape) - 1,))):
        return None
    if any(x.shape not in (shape, (*shape[:-1], 1) if folds else shape) for x in step.results):
        return None
    return Node(step, step.formula, _expand(step.arguments, shape), step.results, shape, folds)


def _kind(number: float) -> str:
    return "Python " + next((x for x in (bool, int) if isinstance(number, x)), float).__name__


def _of_call(step: Call) -> Node | None:
    if len(step.made) != 1 or not (made := step.made[0]) or made.dtype not in _FLOATS:
        return None
    if any(x.device != made.device for x in step.read) or not made.whole.covers():
        return None
    if step.run is aten.cat.default:
        return _join(step, made)
    if step.run in (aten._to_copy.default, aten.clone.default):
        if step.args[0].dtype not in _FLOATS and made.dtype != torch.float32:
            return None
        function: Any = _same
    else:
        function = _ARITHMETIC.get(step.run)
        if not function or step.kwargs or not all(_suits(x, made.dtype) for x in step.args):
            return None
    formula = bound(_in_float32(function), (name(made.dtype),))
    return Node(step, formula, _expand(step.args, made.shape), (made.whole,), made.shape)


def _join(step: Call, made: Buffer) -> Node | None:
    parts, axis = step.args[0], step.args[1] if len(step.args) > 1 else 0
    if len(parts) > 4 or len({(x.dtype, x.shape) for x in parts}) > 1:
        return None
    if parts[0].dtype != made.dtype:
        return None
    return Node(step, None, tuple(parts), (made.whole,), made.shape, axis=axis % len(made.shape))


def _suits(x: Any, dtype: torch.dtype) -> bool:
    """Whether it reaches an op of that type with no rounding but that to float32."""
    if isinstance(x, View):
        return x.dtype == dtype or (dtype == torch.float32 and x.dtype in _FLOATS)
    return dtype == torch.float32 and (type(x) is float or (type(x) is int and abs(x) <= 1 << 24))


def _same(x: Value) -> Value:
    return x


@cache
def _in_float32(function: Any) -> Formula:
    return typed(lambda *values: function(*(x.to("float32") for x in values)))


def _expand(arguments: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
    return tuple(x.expand(shape) if isinstance(x, View) else x for x in arguments)


def name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def position(x: View, axis: int) -> View:
    """A view of no memory, whose offset for each element of x is its index along an axis."""
    return x._replace(strides=tuple(int(at == axis) for at in range(len(x.shape))), offset=0)


def follow(made: View, read: View, sources: Sequence[View]) -> list[View] | None:
    """`made` covers a buffer, and each of its elements comes from that element of the sources.

    Gives views of the sources in which the elements of `read` lie, if strides can say that.
    """
    order = sorted(range(len(made.shape)), key=lambda axis: -made.strides[axis])
    axes = merge_axes(
        tuple(made.shape[axis] for axis in order),
        [tuple(x.strides[axis] for axis in order) for x in (made, *sources)],
    )
    # For each of those axes, the highest index that is read.
    highest, offsets, rest = [], np.zeros(1 + len(sources), int), read.offset
    for _, strides in axes:
        index, rest = divmod(rest, strides[0])
        highest.append(index)
        offsets += np.multiply(strides, index)
    steps = np.zeros((len(read.shape), 1 + len(sources)), int)
    for axis, (size, stride) in enumerate(zip(read.shape, read.strides, strict=True)):
        if size > 1 and stride:
            at = next(at for at, (_, strides) in enumerate(axes) if strides[0] <= stride)
            count, rest = divmod(stride, axes[at][1][0])
            if rest:
                return None
            highest[at] += (size - 1) * count
            steps[axis] = np.multiply(axes[at][1], count)
    if any(index >= size for index, (size, _) in zip(highest, axes, strict=True)):
        return None
    return [
        View(
            x.buffer, x.dtype, read.shape, tuple(steps[:, at].tolist()), x.offset + int(offsets[at])
        )
        for at, x in enumerate(sources, 1)
    ]
