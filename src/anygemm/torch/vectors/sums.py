"""Statistics, scans, scatters, ranges and Fourier transforms."""

import math
from functools import partial
from typing import Any

import torch

from .cases import Inputs, vectors

aten, F = torch.ops.aten, torch.nn.functional
_KINDS = ("float32 exact", "bfloat16 tensor")
_WIDE = ("float64 exact",)


def _scatters(x: Inputs) -> Any:
    y, index, terms = x(5, 4), x.integers(5, 300), x(300, 4)
    return (
        y.index_add(0, index, terms, alpha=0.5),
        y.clone().index_add_(0, index, terms),
        y.scatter_add(0, x.integers(5, 300, 3), terms),
        y.index_put([index, index // 2], terms[:, 0], accumulate=True),
        aten._index_put_impl_(y.clone(), [index], terms, True),
        aten._unsafe_index_put(y, [index], terms, True),
        aten._unsafe_masked_index_put_accumulate(y, terms > 0, [index], terms),
        y.put(index, terms[:, 0], accumulate=True),
        [aten.embedding_dense_backward(terms, index, 6, 1, it) for it in (False, True)],
    )


def _reducing_scatters(x: Inputs) -> Any:
    y, index, terms = x(9, 4), x.integers(8, 30, 4), x(30, 4) * 2
    return (
        [
            y.scatter_reduce(0, index, terms, how, include_self=with_self)
            for how in ("sum", "mean", "prod", "amax", "amin")
            for with_self in (False, True)
        ],
        aten.index_reduce(y, 0, index[:, 0], terms, "mean"),
        y.scatter(0, index, 0.5, reduce="add"),
    )


def _segments(x: Inputs) -> Any:
    lengths = torch.tensor([3, 1, 16], device=x.device)
    return [aten.segment_reduce(x(20, 3), how, lengths=lengths) for how in ("sum", "mean", "max")]


def _norms(x: Inputs) -> Any:
    y = x(3, 4, 70)
    norms = [torch.linalg.vector_norm(y, p, (0, 2)) for p in (0, 1, 2, 1.5, math.inf, -math.inf)]
    return norms, aten.norm(y, 2, [1]), F.normalize(y, dim=2), y.renorm(2, 1, 8), y.dist(x(70))


def _of_distances(x: Inputs) -> Any:
    y, z = x(2, 5, 9), x(4, 9)
    z[0] = y[0, 0]
    orders = 0, 0.5, 1, 2, 3, math.inf
    found = [aten._cdist_backward(x(2, 5, 4), y, z, p, torch.cdist(y, z, p)) for p in orders]
    return found, aten._pdist_backward(x(6), z, 2, F.pdist(z))


def _windows(x: Inputs) -> Any:
    names = ("bartlett", "blackman", "hamming", "hann", "kaiser")
    makers = [getattr(torch, f"{name}_window") for name in names]
    return [make(50, it, dtype=x.dtype, device=x.device) for make in makers for it in (False, True)]


def _ranges(x: Inputs) -> Any:
    there = {"dtype": x.dtype, "device": x.device}
    spaces = torch.linspace(-0.3, 7, 99, **there), torch.logspace(-3, 2, 99, **there)
    return torch.arange(0.1, 9, 0.3, **there), spaces


def _fourier(size: int, x: Inputs) -> Any:
    half = torch.fft.rfft(x(3, size), norm="ortho")
    return half, torch.fft.irfft(half, size), torch.fft.fft2(half), torch.fft.ifft(half)


vectors(
    {
        "cumsum": lambda x: [x(3, 700).cumsum(1), x.scales()[-300:].cumsum(0), x(9, 3).cumsum(0)],
        "cumprod": lambda x: [(y := x(3, 70) + 1.25).cumprod(1), y.prod(0), y[0].prod()],
        "logcumsumexp": lambda x: (x(3, 70) * 9).logcumsumexp(1),
        "logsumexp": lambda x: (x(3, 700) * 9).logsumexp(1),
        "variances": lambda x: [
            ((y := x(3, 4, 70) + 9).var(2), y.std((0, 2), correction=0)),
            (torch.var_mean(y, 2), torch.std_mean(y, (0, 2), keepdim=True)),
        ],
        "scatters": _scatters,
        "ranges": _ranges,
    },
    kinds=_KINDS + _WIDE,
)
vectors(
    {
        "norms": _norms,
        "distances": lambda x: [torch.cdist(x(30, 9), x(4, 9)), F.pdist(x(5, 9))],
        "native_layer_norm": lambda x: aten.native_layer_norm(x(3, 70), [70], x(70), x(70), 1e-5),
        "nansum and trace": lambda x: [x(3, 70).sqrt().nansum(1), x(9, 9).trace()],
        "degrees": lambda x: [x(99).deg2rad(), x(99).rad2deg()],
        "reducing scatters": _reducing_scatters,
        "segment_reduce": _segments,
        "windows": _windows,
    },
    kinds=_KINDS,
)
vectors(
    {
        "histc": lambda x: [x(999).histc(7), x.integers(8, 99).to(x.dtype).histc(8, 0, 7)],
        "floats as integers": lambda x: [
            getattr(x(9) * 9, it)(0, dtype=torch.int32)
            for it in ("cumsum", "cumprod", "sum", "prod")
        ],
        "gradients of distances": _of_distances,
        "softmaxes into out": lambda x: [
            it(x(3, 9), 0, out=x(3, 9)) for it in (torch.softmax, torch.log_softmax)
        ],
        "bincount": lambda x: x.integers(5, 99).bincount(x(99), 7),
        "fourier of 16": partial(_fourier, 16),
        "fourier of 25": partial(_fourier, 25),
    },
    kinds=["float32 exact", *_WIDE],
)
vectors(
    {
        "sum and mean": lambda x: [x(3, 700).sum(1), x(9, 3).mean(0), x.scales()[:64].sum()],
        "softmaxes": lambda x: [(x(3, 70) * 9).softmax(1), (x(9, 3) * 9).log_softmax(0)],
        "row norms": lambda x: [F.layer_norm(x(3, 70), [70], x(70), x(70)), F.rms_norm(x(9), [9])],
    },
    kinds=_WIDE,
)
