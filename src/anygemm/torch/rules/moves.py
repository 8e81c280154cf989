"""Ops that PyTorch runs, as they are or with a little care."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core import interrupts
from . import casts
from .elementwise import Operand
from .table import composed, rule

aten = torch.ops.aten

#: Besides views: ops that only move, compare or convert values, or whose result is exact.
PORTABLE = frozenset(
    """
    _assert_async _chunk_cat _conj_physical _local_scalar_dense _pack_padded_sequence _to_copy
    _unsafe_index _unsafe_view alias_copy all any argmax argmin as_strided_copy as_strided_scatter
    block_diag bucketize cat ceil channel_shuffle clone complex constant_pad_nd copy copysign
    count_nonzero cummax cummin diag_embed diagonal_copy diagonal_scatter embedding empty empty_like
    empty_permuted empty_strided eq equal expand_copy eye fill flip floor full full_like gather ge
    gt heaviside index index_copy index_fill index_select is_nonzero is_pinned isfinite isin isinf
    isnan isneginf isposinf item le lift_fresh lift_fresh_copy logical_and logical_not logical_or
    logical_xor lt masked_fill masked_scatter masked_select nan_to_num narrow_copy ne new_empty
    new_empty_strided new_full new_ones new_zeros nextafter nonzero ones ones_like permute_copy
    pixel_shuffle pixel_unshuffle repeat repeat_interleave resize roll rot90 scalar_tensor
    searchsorted select_scatter set sign signbit slice_scatter split_with_sizes_copy squeeze_copy
    stack t_copy take transpose_copy tril triu trunc type_as unbind_copy unfold_copy unsafe_split
    unsafe_split_with_sizes unsqueeze_copy view_copy where zero zeros zeros_like
    """.split()  # noqa: SIM905
)
#: Ops that compute in floats, and differently on each device, even where all they see is integers.
INEXACT = frozenset(
    """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa logspace upsample_bicubic2d upsample_bilinear2d
    """.split()  # noqa: SIM905
)


def _extreme(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Devices differ in which of 0 and -0 is the larger, so the result has only the first."""
    result = op(*args, **kwargs)
    for values in result if isinstance(result, tuple) else [result]:
        if values.is_floating_point():
            values.add_(0.0)
    return result


@rule("neg")
def _negative(x: Tensor) -> Tensor:
    """The CPU's vector code takes a complex number from 0, and so never gives -0."""
    return torch.view_as_complex(-torch.view_as_real(x)) if x.is_complex() else -x


@rule("abs")
@interrupts.ignoring_float_errors
def _magnitude(x: Tensor) -> Tensor:
    """Each device has its own hypot. This one runs on the host, where sqrt is correctly rounded."""
    if not x.is_complex():
        return x.abs()
    parts = np.abs(torch.view_as_real(x).double().cpu().numpy(force=True))
    _, scale = np.frexp(parts.max(-1))
    squares = np.square(np.ldexp(parts, -scale[..., None]))
    size = np.ldexp(np.sqrt(squares[..., 0] + squares[..., 1]), scale)
    y = torch.from_numpy(np.where(np.isinf(parts).any(-1), np.inf, size))
    return casts.toward(x.dtype.to_real(), y).to(x.device, x.dtype.to_real())


@rule("scatter")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Operand, **reduce: str) -> Tensor:
    return NotImplemented if reduce else x.scatter(dim, index, source)


@rule("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return NotImplemented if accumulate else x.put(index, source)


@composed("allclose")
def _all_close(x: Tensor, *args: Any) -> Any:
    return bool(aten.isclose(x, *args).all()) if x.is_floating_point() else NotImplemented


@rule("sgn")
def _sign(x: Tensor) -> Tensor:
    return NotImplemented if x.is_complex() else x.sgn()


@rule("round.default", "round.out")
def _round(x: Tensor) -> Tensor:
    return x.round()


# The gradient of `sgn`. It would have no memory for a kernel to read.
rule("_efficientzerotensor.default")(torch.zeros)
# CUDA's own `out=` form gives wrong indices in a tensor that it has to resize.
rule("nonzero_static")(torch.nonzero_static)

_EXTREMES = """
    amax amin aminmax clamp clamp_max clamp_min fmax fmin hardtanh max maximum min minimum relu
"""
# In PyTorch 2.11, `aten.max` prints each tensor that an overload rejects, and so waits for it.
for _name in _EXTREMES.split():
    rule(_name)(partial(_extreme, getattr(torch, _name, None) or getattr(aten, _name)))
