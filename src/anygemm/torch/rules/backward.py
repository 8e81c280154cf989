"""The ops that autograd calls on its way back."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...formulas import gradients
from ...formulas.trace import Formula
from .. import rows
from .table import composed, rule

_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def _slope(formula: Formula, grad: Tensor, x: Tensor) -> Tensor:
    dtype = torch.result_type(grad, x)
    return rows.apply(formula, grad, x, dtype=dtype) if dtype in _TYPES else NotImplemented


rule("tanh_backward")(partial(_slope, gradients.of_tanh))
rule("sigmoid_backward")(partial(_slope, gradients.of_sigmoid))
rule("silu_backward")(partial(_slope, gradients.of_silu))


@rule("gelu_backward")
def _gelu(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    formula = {"none": gradients.of_gelu, "tanh": gradients.of_gelu_tanh}.get(approximate)
    return _slope(formula, grad, x) if formula else NotImplemented


@rule("threshold_backward")
def _threshold(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    if threshold == 0:  # Devices round any other to x's type in their own ways.
        return torch.ops.aten.threshold_backward.default(grad, x, 0)
    return torch.where(x <= threshold, 0, grad)


@composed("rrelu_with_noise_backward")
def _leaky_at_random(
    grad: Tensor, x: Tensor, noise: Tensor, lower: float, upper: float, training: bool, _: bool
) -> Tensor:
    return grad * noise if training else torch.where(x > 0, grad, grad * ((lower + upper) / 2))


def _along(formula: Formula, grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return rows.apply(formula, grad, y, dtype=dtype, axes=(dim,) if y.ndim else ())


rule("_softmax_backward_data")(partial(_along, gradients.of_softmax))
rule("_log_softmax_backward_data")(partial(_along, gradients.of_log_softmax))


@rule("native_dropout_backward")
def _dropout(grad: Tensor, kept: Tensor, scale: float) -> Tensor:
    if grad.dtype not in _TYPES:
        return NotImplemented
    return rows.apply(gradients.of_dropout, grad, kept, float(scale), dtype=grad.dtype)


@rule("slice_backward")
def _slice(grad: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    torch.ops.aten.slice.Tensor(whole := grad.new_zeros(shape), *where).copy_(grad)
    return whole


@rule("select_backward")
def _select(grad: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    (whole := grad.new_zeros(shape)).select(dim, index).copy_(grad)
    return whole


@rule("masked_scatter_backward")
def _masked_scatter(grad: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    taken, whole = grad.masked_select(mask), grad.new_zeros(shape)
    whole.view(-1)[: len(taken)] = taken
    return whole


@composed("nll_loss_backward", "nll_loss2d_backward")
def _likelihood(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    counts = target.long() != ignore_index
    classes = torch.where(counts, target, 0).long()
    slope = -(grad / total_weight if reduction == 1 else grad)
    slope = torch.where(counts, slope if weight is None else slope * weight[classes], 0)
    axis = min(x.ndim - 1, 1)
    every = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.ndim - 2))
    return torch.where(every == classes.unsqueeze(axis), slope.unsqueeze(axis), 0)


def of_factors(
    grad: Tensor, x: Tensor, rank: int, dtype: torch.dtype, scale: Tensor, centre: Any = 0.0
) -> list[Tensor]:
    """The gradients of the weight and the bias of a norm over the last `rank` axes."""
    axes = tuple(range(x.ndim - rank))
    sums = rows.apply(gradients.of_factors, grad, x, scale, centre, dtype=dtype, axes=axes)
    return [z.view(x.shape[-rank:]) for z in sums]


@rule("native_layer_norm_backward")
def _layer_norm(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    centre: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    given = grad, x, 1.0 if weight is None else weight, float(math.prod(shape)), centre, scale
    of_x = rows.apply(gradients.of_norm, *given, dtype=x.dtype, axes=tuple(range(-len(shape), 0)))
    dtype = next(z.dtype for z in (weight, bias, x) if z is not None)
    found = of_x, *of_factors(grad, x, len(shape), dtype, scale, centre)
    return tuple(z if wants else None for z, wants in zip(found, wanted, strict=True))
