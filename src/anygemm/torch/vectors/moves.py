"""Ops that only move, compare or rank values, most of which PyTorch runs itself."""

from typing import Any

import torch
from torch import Tensor

from .cases import Inputs, vectors

aten = torch.ops.aten
_KINDS = ("float32 exact", "bfloat16 tensor")
#: Each name with the arguments that follow a matrix of 6 x 8.
_SHAPING: dict[str, tuple[Any, ...]] = {
    "_unsafe_view": ([48],),
    "as_strided_copy": ([3, 3], [2, 5]),
    "constant_pad_nd": ([1, 2], 0.3),
    "expand_copy": ([2, 6, 8],),
    "fill": (0.3,),
    "flip": ([1],),
    "full_like": (0.3,),
    "narrow_copy": (1, 2, 3),
    "new_full": ([2], 0.3),
    "new_ones": ([2],),
    "new_zeros": ([2],),
    "permute_copy": ([1, 0],),
    "repeat": ([2, 1],),
    "repeat_interleave": (2,),
    "roll": ([3],),
    "split_with_sizes_copy": ([2, 4],),
    "transpose_copy": (0, 1),
    "unfold_copy": (1, 3, 2),
    "unsafe_split": (2,),
    "unsafe_split_with_sizes": ([2, 4],),
    "unsqueeze_copy": (1,),
    "view_copy": ([48],),
    **dict.fromkeys(("alias_copy", "clone", "diag_embed", "diagonal_copy", "lift_fresh_copy"), ()),
    **dict.fromkeys(("ones_like", "rot90", "squeeze_copy", "t_copy", "tril", "triu"), ()),
    **dict.fromkeys(("unbind_copy", "zero", "zeros_like"), ()),
}
_UNARY = """
    abs all any ceil count_nonzero floor isfinite isinf isnan isneginf isposinf logical_not
    nan_to_num neg nonzero relu sgn sign trunc
"""
_BINARY = """
    clamp_max clamp_min eq fmax fmin ge gt heaviside isin le logical_and logical_or logical_xor lt
    maximum minimum ne nextafter
"""
_RANKING = "argmax argmin cummax cummin max median min mode nanmedian"


def _each(names: str, *args: Any) -> list[Any]:
    return [getattr(aten, name)(*args) for name in names.split()]


def _tied(x: Inputs) -> Tensor:
    """Long rows with many ties and zeros of both signs. One has NaNs."""
    y = (x(3, 5000) * 2).round()
    y[1, 7::900] = torch.nan
    return y


def _ranks(x: Inputs) -> Any:
    y = _tied(x)
    extremes = y.amax(1), y.amin(1), y.aminmax(dim=1), y.clamp(-1, 1), aten.hardtanh(y)
    return _each(_RANKING, y, 1), y.sort(1), y.topk(9), y.kthvalue(9), extremes


def _distinct(x: Inputs) -> Any:
    y, more = _tied(x), {"return_inverse": True, "return_counts": True}
    rows = y[0, :40].view(20, 2).unique(dim=0, **more)
    return y[1].unique(**more), y[1, :99].unique_consecutive(**more), rows


def _searches(x: Inputs) -> Any:
    edges = _tied(x)[0].sort().values
    return [
        (aten.searchsorted(edges, x.scales(), right=it), aten.bucketize(x(9), edges))
        for it in (False, True)
    ]


def _indexing(x: Inputs) -> Any:
    y, z, at = x(6, 8), x(6, 8), torch.tensor([4, 0, 3], device=x.device)
    places = at[:, None].expand(3, 8)
    return (
        (y[at], aten._unsafe_index(y, [at]), y.index_select(0, at), y.gather(0, places)),
        (y.take(at), aten.embedding(y, at), aten._unsafe_masked_index(y, z[:3] > 0, [at], 0.5)),
        (y.index_copy(0, at, z[:3]), y.index_fill(0, at, 0.3), y.index_put([at], z[0])),
        (y.scatter(0, places, z), y.put(at, z[0, :3]), y.masked_scatter(z > 0, z)),
        (y.masked_fill(z > 0, 0.3), y.masked_select(z > 0), y.where(z > 0, z)),
        (
            y.select_scatter(z[0], 0, 2),
            y.slice_scatter(z[:2], 0, 1, 3),
            y.diagonal_scatter(z[:, 0]),
        ),
        (y.as_strided_scatter(z[0], [8], [3]), aten.diagonal_backward(z[:, 0], [6, 8], 0, 0, 1)),
        (y.relu().nonzero_static(size=9), y.clone().copy_(z), y.new_empty(0).set_(z)),
    )


def _joining(x: Inputs) -> Any:
    pair, image = [x(6, 8), x(6, 8)], x(1, 4, 2, 2)
    shuffled = _each("pixel_shuffle pixel_unshuffle channel_shuffle", image, 2)
    parts = aten._conj_physical(torch.complex(pair[0].float(), pair[1].float()))
    signs = pair[0].copysign(pair[1]), pair[0].signbit()
    return _each("block_diag cat stack", pair), aten._chunk_cat(pair, 0, 2), shuffled, parts, signs


def _making(x: Inputs) -> Any:
    there, y = {"dtype": x.dtype, "device": x.device}, x(2, 3)
    blank = [torch.empty(2, **there), torch.empty_like(y), torch.empty_strided([2], [3], **there)]
    blank += [torch.empty_permuted([2, 3], [1, 0], **there), y.new_empty_strided([2], [3])]
    made = [make(3, **there) for make in (torch.eye, torch.ones, torch.zeros, torch.scalar_tensor)]
    made += [torch.full([2], 0.3, **there), torch.tensor([0.3], **there), y.clone().resize_(4)]
    one = y[0, 0]
    aten._assert_async(one < 1)
    answers = _each("item _local_scalar_dense is_nonzero is_pinned", one)
    casts = aten._to_copy(y, dtype=torch.float16), aten.type_as(y, x.integers(2, 1))
    return [it.zero_() for it in blank], made, answers, y.equal(y), y.allclose(y * 1.25), casts


def _shaping(x: Inputs) -> Any:
    return [getattr(aten, name)(x(6, 8), *more) for name, more in _SHAPING.items()]


def _comparing(x: Inputs) -> Any:
    edges = x.scales()[-13:]
    return _each(_UNARY, x.scales()), _each(
        _BINARY, *torch.broadcast_tensors(edges, edges[:, None])
    )


vectors(
    {
        "comparing": _comparing,
        "distinct values": _distinct,
        "indexing": _indexing,
        "joining": _joining,
        "making": _making,
        "ranks": _ranks,
        "searches": _searches,
        "shaping": _shaping,
    },
    kinds=_KINDS,
)
vectors(
    {"cuDNN's layout": lambda _: torch._use_cudnn_rnn_flatten_weight()}, kinds=["float32 exact"]
)
