"""Sums, softmaxes and norms."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...formulas import definitions
from ...formulas.trace import Formula
from . import casts
from .elementwise import Operand, run
from .table import rule


def _reduce(
    is_mean: bool,
    x: Tensor,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    x = casts.toward(dtype, x).to(dtype or x.dtype)
    axes = sorted(range(x.ndim)[axis] for axis in dim or range(x.ndim)) if x.ndim else []
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    sizes, count = [x.shape[axis] for axis in kept], math.prod(x.shape[axis] for axis in axes)
    lines = x.permute([*kept, *axes]).reshape(*sizes, count)
    if is_mean:
        y = run(definitions.mean, x.dtype, lines, count)
    else:
        y = run(definitions.total, x.dtype, lines)
    if keepdim:
        sizes = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    return y if y is NotImplemented else y.view(sizes)


def _along(formula: Formula, x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    y = run(formula, torch.float32 if half_to_float else x.dtype, x.transpose(dim, -1))
    return y if y is NotImplemented else y.transpose(dim, -1).contiguous()


def _norm(
    formula: Formula, x: Tensor, shape: Sequence[int], eps: float, *factors: Operand
) -> Tensor:
    if tuple(x.shape[-len(shape) :]) != tuple(shape):
        raise RuntimeError(f"cannot normalise {tuple(x.shape)} over a shape of {tuple(shape)}")
    if any(isinstance(z, Tensor) and tuple(z.shape) != tuple(shape) for z in factors):
        raise RuntimeError(f"a norm's weight and bias must have the shape {tuple(shape)}")
    if len(shape) == 1:
        return run(formula, x.dtype, x, shape[0], eps, *factors)
    flat = (z.flatten() if isinstance(z, Tensor) else z for z in factors)
    y = run(formula, x.dtype, x.flatten(-len(shape)), math.prod(shape), eps, *flat)
    return y if y is NotImplemented else y.view(x.shape)


@rule("layer_norm")
def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    factors = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    return _norm(definitions.layer_norm, x, shape, eps, *factors)


@rule("rms_norm")
def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _norm(definitions.rms_norm, x, shape, eps, 1.0 if weight is None else weight)


rule("sum")(partial(_reduce, False))
rule("mean")(partial(_reduce, True))
rule("_softmax")(partial(_along, definitions.softmax))
rule("_log_softmax")(partial(_along, definitions.log_softmax))
