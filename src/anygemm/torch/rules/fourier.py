"""Fourier transforms in float64: by halving, and for other lengths by Bluestein's convolution."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from ...formulas import mixtures
from .. import rows
from .table import rule

#: Real and imaginary parts. Swapping the two turns a transform into its inverse.
Pair: TypeAlias = tuple[Tensor, Tensor]
_TYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def _times(x: Pair, y: Pair, plus: Pair | tuple[float, float] = (0.0, 0.0)) -> Pair:
    return rows.apply(mixtures.complex_fma, *x, *y, *plus, dtype=torch.float64)  # type: ignore[no-any-return]


def _roots(counts: Tensor, half: int) -> Pair:
    return rows.apply(mixtures.root_of_unity, counts, half, dtype=torch.float64)  # type: ignore[no-any-return]


def _by_halves(x: Pair) -> Pair:
    """Row k of each step holds frequency k of as many interleaved signals as it has columns."""
    *batch, size = x[0].shape
    done = 1
    while done < size:
        real, imag = (part.reshape(-1, 1, done, 2, size // done // 2).unbind(-2) for part in x)
        roots = _roots(torch.arange(2 * done, device=x[0].device).view(2, done, 1), done)
        x, done = _times((real[1], imag[1]), roots, (real[0], imag[0])), 2 * done
    return x[0].reshape(*batch, size), x[1].reshape(*batch, size)


def _transform(x: Pair) -> Pair:
    """Along the last axis."""
    size = x[0].shape[-1]
    if size.bit_count() == 1:
        return _by_halves(x)
    wide = 1 << (2 * size - 2).bit_length()
    at = torch.arange(wide, device=x[0].device)
    real, imag = _roots(torch.minimum(at, wide - at) ** 2 % (2 * size), size)
    chirp = real[:size], imag[:size]
    first, second = (torch.constant_pad_nd(part, (0, wide - size)) for part in _times(x, chirp))
    product = _times(_by_halves((first, second)), _by_halves((real / wide, -imag / wide)))
    imag, real = _by_halves(product[::-1])
    return _times((real[..., :size], imag[..., :size]), chirp)


def _along(x: Tensor, axes: Sequence[int], forward: bool) -> Tensor:
    """In complex128."""
    x = x.to(torch.complex128)
    for axis in sorted(axes) if x.numel() else ():
        real, imag = torch.view_as_real(x.transpose(axis, -1)).unbind(-1)
        parts = _transform((real, imag)) if forward else _transform((imag, real))[::-1]
        x = torch.complex(*parts).transpose(axis, -1)
    return x


def _scaled(x: Tensor, axes: Sequence[int], norm: int, dtype: torch.dtype) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    parts = torch.view_as_real(x) * (1 / (1, math.sqrt(count), count)[norm])
    return torch.view_as_complex(parts.to(dtype.to_real()).contiguous())


@rule("_fft_c2c")
def _complex(x: Tensor, axes: Sequence[int], norm: int, forward: bool) -> Tensor:
    if x.dtype not in _TYPES:
        return NotImplemented
    return _scaled(_along(x, axes, forward), axes, norm, x.dtype)


@rule("_fft_r2c")
def _from_real(x: Tensor, axes: Sequence[int], norm: int, one_sided: bool) -> Tensor:
    if x.dtype not in _TYPES:
        return NotImplemented
    y, size = _complex(x, axes, norm, True), x.shape[axes[-1]]
    if len(axes) == 1:
        # These terms are real, and a trace of rounding would give them an arbitrary phase.
        y.imag.movedim(axes[0], 0)[:: size if size % 2 else size // 2].zero_()
    return y.narrow(axes[-1], 0, size // 2 + 1).contiguous() if one_sided else y


@rule("_fft_c2r")
def _to_real(x: Tensor, axes: Sequence[int], norm: int, size: int) -> Tensor:
    if x.dtype not in _TYPES:
        return NotImplemented
    *others, last = axes
    half = _along(x, others, False).narrow(last, 0, size // 2 + 1)
    mirror = half.narrow(last, 1, (size - 1) // 2).flip(last).conj_physical() if size > 1 else half
    whole = torch.cat([half, mirror], last).narrow(last, 0, size)
    return _scaled(_along(whole, [last], False), axes, norm, x.dtype).real.contiguous()
