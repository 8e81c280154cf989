"""Sums, softmaxes and norms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...formulas import definitions
from ...formulas.trace import Formula
from .. import rows
from . import casts
from .elementwise import DEFINED, Operand
from .table import composed, rule


def _reduce(
    is_mean: bool,
    x: Tensor,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Any:
    if (dtype := dtype or x.dtype) not in DEFINED:
        return NotImplemented
    if dtype != x.dtype and (dtype != torch.float32 or x.dtype not in DEFINED):
        x = casts.toward(dtype, x).to(dtype)
    axes = tuple([range(x.ndim)[axis] for axis in dim or range(x.ndim)]) if x.ndim else ()
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"an axis appears more than once in {tuple(dim or ())}")
    if is_mean:
        count = math.prod([x.shape[axis] for axis in axes])
        y = rows.apply(definitions.mean, x, count, dtype=dtype, axes=axes)
    else:
        y = rows.apply(definitions.total, x, dtype=dtype, axes=axes)
    return y if keepdim else y.view([size for at, size in enumerate(x.shape) if at not in axes])


def _along(formula: Formula, x: Tensor, dim: int, half_to_float: bool = False) -> Any:
    dtype = torch.float32 if half_to_float else x.dtype
    return rows.apply(formula, x, dtype=dtype, axes=(dim,)) if dtype in DEFINED else NotImplemented


def _norm(formula: Formula, x: Tensor, shape: Sequence[int], eps: float, *factors: Operand) -> Any:
    if tuple(x.shape[-len(shape) :]) != tuple(shape):
        raise RuntimeError(f"cannot normalise {tuple(x.shape)} over a shape of {tuple(shape)}")
    if any(isinstance(z, Tensor) and tuple(z.shape) != tuple(shape) for z in factors):
        raise RuntimeError(f"a norm's weight and bias must have the shape {tuple(shape)}")
    if x.dtype not in DEFINED:
        return NotImplemented
    axes = tuple(range(-len(shape), 0))
    return rows.apply(formula, x, math.prod(shape), eps, *factors, dtype=x.dtype, axes=axes)


@rule("layer_norm")
def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    factors = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    return _norm(definitions.layer_norm, x, shape, eps, *factors)


@rule("rms_norm")
def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Any:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _norm(definitions.rms_norm, x, shape, eps, 1.0 if weight is None else weight)


rule("sum")(partial(_reduce, False))
rule("mean")(partial(_reduce, True))
composed("softmax.int_out")(lambda x, dim, dtype=None: x.softmax(dim, dtype))
composed("log_softmax.int_out")(lambda x, dim, dtype=None: x.log_softmax(dim, dtype))
rule("_softmax")(partial(_along, definitions.softmax))
rule("_log_softmax")(partial(_along, definitions.log_softmax))
