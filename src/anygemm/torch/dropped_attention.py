"""Attention in training: its dropout and its gradients, in float32 and `exact` in every block.

Both make a head's weights whole, and take the heads a few at a time. The backward pass makes the
weights and the dropout's mask again, so that neither is kept.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..formulas import gradients
from . import products, rows, seeds
from .attention import for_each_head

#: Heads are taken a few at a time where there would be more scores than this.
_MOST_SCORES = 1 << 25


class Attention(NamedTuple):
    """One call's arguments. Each tensor has as many axes as the scores."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | float
    scale: float


def takes(*operands: Tensor) -> bool:
    return all(x.dtype in (torch.float32, torch.float16, torch.bfloat16) for x in operands)


def prepare(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Attention:
    if enable_gqa:
        key, value = (for_each_head(x, query.shape[-3]) for x in (key, value))
    given = query, key, value
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        batch = torch.broadcast_shapes(*(x.shape[:-2] for x in given))
        query, key, value = (x.expand(*batch, -1, -1) for x in given)
    shape = (*query.shape[:-1], key.shape[-2])
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -math.inf)
    elif mask is not None and not mask.is_floating_point():
        raise RuntimeError(f"attn_mask must be bool or floating-point, not {mask.dtype}")
    if is_causal:
        future = query.new_full(shape[-2:], -math.inf, dtype=torch.float32).triu_(1)
        mask = future if mask is None else future + mask
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    return Attention(query, key, value, 0.0 if mask is None else mask.expand(shape), scale)


def in_float64(*given: Any, **options: Any) -> Tensor:
    """From ops that follow a block's rules, and that autograd can follow."""
    query, key, value, mask, p, is_causal = given + (None, 0.0, False)[len(given) - 3 :]
    if not query.dtype == key.dtype == value.dtype == torch.float64:
        return NotImplemented
    q, k, v, mask, scale = prepare(query, key, value, mask, is_causal, **options)
    return torch.dropout(torch._safe_softmax(q @ k.mT * scale + mask, -1), p, True) @ v


def draw(call: Attention, p: float) -> tuple[Any, ...]:
    """The dropout as the formulas take it: the draw that `dropout` would make of the weights."""
    rate, outer, keys = seeds.dropout_rate(p), call.query.shape[:-1], call.key.shape[-2]
    key, number, axes = seeds.draw((*outer, keys), call.query.device)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(outer)]
    starts = torch.arange(math.prod(sizes), device=call.query.device) * keys
    return key, number, starts.view(*sizes, 1), *rate


def attend(call: Attention, dropout: tuple[Any, ...]) -> Tensor:
    def some(q: Tensor, k: Tensor, v: Tensor, mask: Any, scale: float, *dropout: Any) -> list[Any]:
        weights = rows.apply(gradients.dropped_weights, _product(q, k.mT, scale), mask, *dropout)
        return [products.multiply(weights, v, "exact", q.dtype)]

    return _in_pieces(some, (*call, *dropout))[0]


def differentiate(
    call: Attention, dropout: tuple[Any, ...], grad: Tensor, of_mask: bool
) -> list[Tensor]:
    """The float32 gradients of the query, the key, the value and, if asked, the mask."""
    return _in_pieces(partial(_gradients, of_mask), (*call, grad, *dropout))


def _gradients(of_mask: bool, *arguments: Any) -> list[Tensor]:
    q, k, v, mask, scale, grad, *dropout = arguments
    scores, slope = _product(q, k.mT, scale), _product(grad, v.mT)
    rows.apply(gradients.of_scores, scores, mask, slope, *dropout, out=(scores, slope))
    found = [_product(slope, k, scale), _product(slope.mT, q, scale), _product(scores.mT, grad)]
    return [*found, slope] if of_mask else found


def _product(a: Tensor, b: Tensor, alpha: float = 1.0) -> Tensor:
    return products.multiply(a, b, "exact", torch.float32, alpha=alpha)


def _in_pieces(run: Callable[..., list[Tensor]], arguments: tuple[Any, ...]) -> list[Tensor]:
    """Cuts the first axis of the batch that can be cut, until the scores are few enough."""
    query, key = arguments[:2]
    scores = math.prod(query.shape[:-1]) * key.shape[-2]
    axis = next((at for at, size in enumerate(query.shape[:-2]) if size > 1), None)
    if scores <= _MOST_SCORES or axis is None:
        return run(*arguments)
    size = query.shape[axis]
    step = max(_MOST_SCORES * size // scores, 1)

    def cut(x: Any, start: int) -> Any:
        whole = not isinstance(x, Tensor) or x.shape[axis] == 1
        return x if whole else x.narrow(axis, start, min(step, size - start))

    pieces = [_in_pieces(run, tuple(cut(x, at) for x in arguments)) for at in range(0, size, step)]
    return [torch.cat(parts, axis) for parts in zip(*pieces, strict=True)]
