"""Variances, norms and distances, and the sums, softmaxes and products of float64."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...formulas import folds
from ...formulas.trace import Formula
from .. import rows
from .elementwise import Operand
from .functions import FLOATS
from .table import composed, rule

aten = torch.ops.aten
Axes = Sequence[int] | None


def _axes(x: Tensor, dim: Axes) -> tuple[int, ...]:
    """A tensor with no axis counts as one with a single element."""
    every = range(max(x.ndim, 1))
    axes = tuple(sorted(every[axis] for axis in dim or every))
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"an axis appears more than once in {dim}")
    return axes


def _count(x: Tensor, dim: Axes) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dim)) if x.ndim else 1


def _fold(
    formula: Formula, x: Tensor, dim: Axes, keepdim: bool, *more: Operand, dtype: Any = None
) -> Any:
    axes = _axes(x, dim)
    results = rows.apply(formula, torch.atleast_1d(x), *more, dtype=dtype or x.dtype, axes=axes)
    shape = [1 if at in axes else n for at, n in enumerate(x.shape) if keepdim or at not in axes]
    if isinstance(results, Tensor):
        return results.view(shape)
    return tuple(y.view(shape) for y in results)


def _spread(
    formula: Formula,
    with_mean: bool,
    x: Tensor,
    dim: Axes = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    count = _count(x, dim)
    freedom = max(count - (1 if correction is None else correction), 0)
    results = _fold(formula, x, dim, keepdim, float(count), float(freedom))
    return results if with_mean else results[0]


for _name, _formula in ("var", folds.moments), ("std", folds.deviation):
    for _form in "correction", "correction_out":
        rule(f"{_name}.{_form}")(partial(_spread, _formula, False))
        rule(f"{_name}_mean.{_form}")(partial(_spread, _formula, True))


@composed("native_layer_norm")
def _layer_norm_and_moments(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    """The moments of 16-bit values are float32, as on CUDA."""
    y, wide = aten.layer_norm(x, shape, weight, bias, eps), _widened(x)
    variance, mean = torch.var_mean(wide, [*range(-len(shape), 0)], correction=0, keepdim=True)
    return y, mean, (variance + eps).rsqrt()


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _distance(p: float) -> Formula:
    return folds.distance(p if p in (0, 1, 2, math.inf, -math.inf) else None)


@rule("linalg_vector_norm")
def _vector_norm(
    x: Tensor, p: float = 2, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if x.dtype not in FLOATS or torch.promote_types(x.dtype, dtype or x.dtype) not in FLOATS:
        return NotImplemented
    if dtype and torch.promote_types(x.dtype, dtype) != dtype:
        raise RuntimeError(f"a norm of {x.dtype} cannot be narrowed to {dtype}")
    if (p < 0 or p == math.inf) and not _count(x, dim):
        raise RuntimeError(f"an empty axis has no norm of order {p}")
    return _fold(_distance(p), x, dim, keepdim, 0.0, float(p), dtype=dtype)


@composed("_weight_norm")
def _weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> Tensor:
    """PyTorch's own has fused kernels for some axes and types."""
    return direction * (size / torch.norm_except_dim(direction, 2, dim))


@rule("_cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    if x.dtype not in FLOATS or x.dtype != y.dtype or not p >= 0:
        return NotImplemented
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        raise RuntimeError(f"cannot compare the rows of {tuple(x.shape)} and {tuple(y.shape)}")
    if not x.shape[-1]:
        p = 1
    pairs = x.unsqueeze(-2), y.unsqueeze(-3)
    return rows.apply(_distance(p), *pairs, float(p), dtype=x.dtype).squeeze(-1)


@composed("cdist")
def _cdist(x: Tensor, y: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """PyTorch would change to another method from 26 rows on, and so tie a row to its batch."""
    return aten._cdist_forward(x, y, p, compute_mode)


@composed("_pdist_forward")
def _pairwise(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return aten._cdist_forward(x, x, p, None)[first, second]


@rule("_cdist_backward")
def _of_distances(grad: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    order = p if p in (1, 2, math.inf) else None
    formula = folds.of_distance(order, str(x.dtype).removeprefix("torch."))
    given = grad[..., None], x.unsqueeze(-2), y.unsqueeze(-3), float(p), distances[..., None]
    return rows.apply(formula, *given, dtype=x.dtype, axes=(-2,)).squeeze(-2)


@composed("_pdist_backward")
def _of_pairwise(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    both = x.new_zeros(2, len(x), len(x))
    both[:, first, second] = both[:, second, first] = torch.stack([grad, distances])
    return aten._cdist_backward(both[0], x, x, p, both[1])


@composed("linalg_vecdot")
def _vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """PyTorch would take a product for two vectors, and a sum for a batch of them."""
    return (x * y).sum(dim) if x.dtype == y.dtype and x.dtype in FLOATS else NotImplemented


@composed("logsumexp.default", "logsumexp.out")
def _logsumexp(x: Tensor, dim: Sequence[int], keepdim: bool = False) -> Tensor:
    """PyTorch's decomposition takes no empty list of axes."""
    if x.is_complex():
        return NotImplemented
    y = _widened(x)
    peak = y.amax(dim, keepdim=True).nan_to_num(0, 0, 0) if y.numel() else y.new_zeros(())
    y = (y - peak).exp().sum(dim, keepdim=True).log() + peak
    return (y if keepdim else y.squeeze(dim or ())).to(
        x.dtype if x.is_floating_point() else y.dtype
    )


def _sum(
    is_mean: bool, x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if (dtype or x.dtype) != torch.float64 or x.is_complex():
        return NotImplemented
    count = float(_count(x, dim) if is_mean else 1)
    return _fold(folds.mean, x, dim, keepdim, count, dtype=torch.float64)


def _softmax(formula: Formula, x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    if x.dtype != torch.float64:
        return NotImplemented
    y = rows.apply(formula, torch.atleast_1d(x), dtype=x.dtype, axes=_axes(x, [dim]))
    return y.view(x.shape)


rule("sum")(partial(_sum, False))
rule("mean")(partial(_sum, True))
rule("_softmax")(partial(_softmax, folds.softmax))
rule("_log_softmax")(partial(_softmax, folds.log_softmax))


def _norm(
    is_centred: bool, x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> Tensor:
    if x.dtype != torch.float64:
        return NotImplemented
    given = [it.shape for it in (weight, bias) if it is not None]
    if any(tuple(it) != tuple(shape) for it in (x.shape[-len(shape) :], *given)):
        raise RuntimeError(f"cannot normalise {tuple(x.shape)} over a shape of {tuple(shape)}")
    axes = [*range(-len(shape), 0)]
    x = x - x.mean(axes, keepdim=True) if is_centred else x
    y = x / ((x * x).mean(axes, keepdim=True) + eps).sqrt()
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@composed("layer_norm")
def _layer_norm(
    x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, _: bool = True
) -> Tensor:
    return _norm(True, x, shape, weight, bias, eps)


@composed("rms_norm")
def _rms_norm(x: Tensor, shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    return _norm(False, x, shape, weight, None, math.ulp(1) if eps is None else eps)
