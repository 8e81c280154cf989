"""Scaled dot-product attention whose bits do not depend on padding or on a cache's length."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from ..core.attention import Attention
from ..core.layout import Layout
from ..formulas import definitions
from . import products, rows, sharing
from .running import primitive, running

#: Queries are taken a few at a time where there would be more scores than this.
_MOST_SCORES = 1 << 25
_HALVES = torch.float16, torch.bfloat16
#: The factors that `fused` makes of such scales are normal float32 numbers.
_LEAST_SCALE, _MOST_SCALE = 2.0**-100, 2.0**100

Fused = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """A masked key gets a weight of exactly 0, which is neutral in `exact`'s running sum."""
    if dropout_p:
        return NotImplemented
    if query.dtype in _HALVES and running.block.mode == "tensor":
        if not enable_gqa and min(query.ndim, key.ndim, value.ndim) > 2:
            heads = {query.shape[-3], key.shape[-3], value.shape[-3]}
            if len(heads - {1}) > 1:
                raise RuntimeError(f"only with enable_gqa may there be {sorted(heads)} heads")
        out = fused(query, key, value, attn_mask, is_causal, scale)
        # Programs take views of it that only a result in the query's order allows.
        return out.contiguous() if query.is_contiguous() else out
    if enable_gqa:
        key, value = (for_each_head(x, query.shape[-3]) for x in (key, value))
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1] or 1)
    queries, keys = query.shape[-2], key.shape[-2]
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    elif attn_mask is not None and not attn_mask.is_floating_point():
        raise RuntimeError(f"attn_mask must be bool or floating-point, not {attn_mask.dtype}")

    def some(start: int, stop: int) -> torch.Tensor:
        seen = min(stop, keys) if is_causal else keys
        q, k, v = query, key, value
        if (stop - start, seen) != (queries, keys):
            q, k, v = query[..., start:stop, :], key[..., :seen, :], value[..., :seen, :]
        mask = 0.0
        if attn_mask is not None:
            mask = attn_mask.expand(*attn_mask.shape[:-2], queries, keys)[..., start:stop, :seen]
        if is_causal:
            future = q.new_full((stop - start, seen), -math.inf, dtype=torch.float32)
            future.triu_(start + 1)
            mask = future if attn_mask is None else future + mask
        scores = products.multiply(q, k.mT, "exact", torch.float32, alpha=scale)
        weights = rows.apply(definitions.attention_weights, scores, mask)
        return products.multiply(weights, v, "exact", query.dtype)

    step = max(_MOST_SCORES // max(math.prod(query.shape[:-2]) * keys, 1), 1)
    if step >= queries:
        return some(0, queries)
    return torch.cat([some(at, min(at + step, queries)) for at in range(0, queries, step)], -2)


@primitive
def fused(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> torch.Tensor:
    """The attention of spec/attention.py. Key and value may have fewer heads than the query.

    A result with four axes lies in memory as [batch, queries, heads, size].
    """
    return _prepare(
        (query.dtype, query.shape, query.stride(), query.device),
        (key.dtype, key.shape, key.stride(), key.device),
        (value.dtype, value.shape, value.stride(), value.device),
        None if mask is None else (mask.dtype, mask.shape, mask.stride(), mask.device),
        is_causal,
        scale,
        not (query.data_ptr() | key.data_ptr() | value.data_ptr()) % 16,
    )(query, key, value, mask)


@lru_cache(1024)
def _prepare(*given: Any) -> Fused:
    """All that depends only on the types, shapes, strides and devices of `fused`'s arguments."""
    *signs, is_causal, scale, aligned = given
    query, key, value, mask = (x and Layout(str(x[0])[6:], tuple(x[1]), x[2]) for x in signs)
    dtype, _, _, device = signs[0]
    if len(devices := {str(x[3]) for x in signs if x}) > 1:
        raise RuntimeError(f"expected one device, but got {sorted(devices)}")
    if dtype not in _HALVES or not query.dtype == key.dtype == value.dtype:
        types = f"{query.dtype}, {key.dtype} and {value.dtype}"
        raise RuntimeError(f"query, key and value must have one 16-bit type, not {types}")
    if mask and mask.dtype not in ("bool", "float32", "float16", "bfloat16"):
        raise RuntimeError(f"attn_mask must be bool, float32 or a 16-bit float, not {mask.dtype}")
    if min(len(x.shape) for x in (query, key, value)) < 2:
        raise RuntimeError("query, key and value must each have at least two axes")
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1] or 1)
    if scale <= 0:
        sign, size = (-1, -scale) if scale else (0, 1.0)
        return lambda q, k, v, m: fused(q * sign, k, v, m, is_causal, size)
    if not _LEAST_SCALE <= scale <= _MOST_SCALE:
        raise RuntimeError(f"attention's scale must be 0, or from 2^-100 to 2^100, not {scale}")
    if any(len(x.shape) != 4 for x in (query, key, value)) or not (
        key.shape[:2] == value.shape[:2]
        and key.shape[0] in (1, query.shape[0])
        and (query.shape[1] != 1 or key.shape[1] == 1)
    ):
        return partial(_with_four_axes, is_causal, scale)

    try:
        p = Attention.of(query, key, value, mask, bool(is_causal), float(scale), aligned)
    except ValueError as error:  # PyTorch has another type for shapes that do not fit.
        raise RuntimeError(str(error)) from None
    shape = p.batch, p.heads, p.queries, p.width
    strides = p.queries * p.heads * p.width, p.width, p.heads * p.width, 1
    empty = partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)
    if not math.prod(shape) * p.keys:
        return lambda *_: empty().zero_()
    if device.type != "cpu" and p.depth and not p.has_aligned_rows:
        return lambda q, k, v, m: empty().copy_(
            fused(_aligned(q), _aligned(k), _aligned(v), m, is_causal, scale)[..., : p.width]
        )
    run = _kernels(p, device)

    def call(q: Any, k: Any, v: Any, m: Any) -> torch.Tensor:
        out, masked = empty(), 0 if m is None else m.data_ptr()
        run(q.data_ptr(), k.data_ptr(), v.data_ptr(), masked, out.data_ptr())
        return out

    return call


def _kernels(p: Attention, device: torch.device) -> Callable[..., None]:
    backend = sharing.backend(device)
    if device.type == "cpu":
        from ..backends.cpu import attention, targets, threads  # late, because they load LLVM

        return attention.prepare(p, targets.host(), threads.available())
    from ..backends.cuda.attention import prepare  # late, because it needs the extra

    stream = partial(torch._C._cuda_getCurrentRawStream, device.index)
    return prepare(backend, p, stream, partial(sharing.workspace, device))


def _with_four_axes(is_causal: bool, scale: float, *operands: Any) -> torch.Tensor:
    """`fused`, for operands whose leading axes must be broadcast, added or merged."""
    *given, mask = operands
    query, key, value = (x[None] if x.ndim == 2 else x for x in given)
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in (query, key, value)))
    heads = max(x.shape[-3] for x in (query, key, value)) * (query.shape[-3] > 0)
    query = query.expand(*batch, heads, -1, -1)
    if key.shape[-3] != value.shape[-3]:
        key, value = for_each_head(key, heads), for_each_head(value, heads)

    def merged(x: torch.Tensor) -> torch.Tensor:
        return x.expand(*batch, -1, -1, -1).reshape(math.prod(batch), *x.shape[-3:])

    if mask is not None and mask.ndim > 3:
        mask = merged(mask)
    out = fused(merged(query), merged(key), merged(value), mask, is_causal, scale)
    out = out.view(*batch, *out.shape[1:])
    return out if max(x.ndim for x in given) > 2 else out[0]


def _aligned(x: torch.Tensor) -> torch.Tensor:
    """A copy that tensor cores can read. Zeros at the end of a head change no score."""
    copy = x.new_zeros(*x.shape[:-1], -(-x.shape[-1] // 8) * 8)
    copy[..., : x.shape[-1]] = x
    return copy


def for_each_head(x: torch.Tensor, heads: int) -> torch.Tensor:
    """Keys or values, with each of their heads repeated for its group of query heads."""
    if x.shape[-3] == heads:
        return x
    if not x.shape[-3] or heads % x.shape[-3]:
        raise RuntimeError(f"{heads} query heads cannot share {x.shape[-3]} key or value heads")
    return x.repeat_interleave(heads // x.shape[-3], -3)
