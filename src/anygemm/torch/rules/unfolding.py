"""Ops that copy a value to several places, and their transposes, which add those places up."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .images import FLOATS, check_gradient, each_axis, memory_format
from .table import composed, rule

aten = torch.ops.aten


def _added_back(copy: Callable[[Tensor], Tensor], terms: Tensor, plane: Sequence[int]) -> Tensor:
    """The transpose of a copy from a plane to the last axis of `terms`.

    Copying the places' numbers shows where each term belongs. They start at 1, since padding is 0.
    """
    size = math.prod(plane)
    numbers = torch.arange(1, size + 1, device=terms.device).double().view(1, 1, *plane)
    places = copy(numbers).long().flatten()
    if len(places) != terms.shape[-1]:
        raise RuntimeError(
            f"a plane of {tuple(plane)} needs {len(places)} values, not {terms.shape[-1]}"
        )
    sums = terms.new_zeros(*terms.shape[:-1], size + 1).index_add(-1, places, terms)
    return sums[..., 1:].unflatten(-1, plane)


def _pad_backward(op: Any, grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    if grad.dtype not in FLOATS:
        return NotImplemented
    dims = len(padding) // 2
    check_gradient(grad, (*x.shape[:-dims], *grad.shape[-dims:]))
    y = _added_back(lambda it: op(it, padding), grad.flatten(-dims), x.shape[-dims:])
    return y.contiguous(memory_format=memory_format(x))


@composed("col2im")
def _fold(x: Tensor, sizes: Sequence[int], kernel: Sequence[int], *options: Any) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    sizes, kernel = each_axis(sizes, 2), each_axis(kernel, 2)
    if x.ndim not in (2, 3) or min(kernel) < 1 or x.shape[-2] % (taps := math.prod(kernel)):
        raise RuntimeError(f"cannot fold {tuple(x.shape)} with a kernel of {kernel}")
    terms = x.reshape(*x.shape[:-2], x.shape[-2] // taps, taps * x.shape[-1])
    return _added_back(
        lambda it: aten.im2col.default(it, kernel, *options), terms, sizes
    ).contiguous()


@composed("unfold_backward")
def _unfold_backward(grad: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    if grad.dtype not in FLOATS:
        return NotImplemented
    if not shape:
        return grad.sum()
    dim %= len(shape)
    terms = grad.movedim(dim, -2).flatten(-2)
    y = _added_back(lambda it: it.unfold(-1, size, step), terms, [shape[dim]])
    return y.movedim(-1, dim).contiguous()


rule("im2col")(aten.im2col.default)
for _name in (f"{kind}_pad{dims}d" for kind in ("reflection", "replication") for dims in (1, 2, 3)):
    rule(_name)(getattr(aten, _name).default)
    composed(f"{_name}_backward")(partial(_pad_backward, getattr(aten, _name).default))
