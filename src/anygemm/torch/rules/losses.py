"""Losses whose decomposition in PyTorch is wrong, lacks a check, or is missing."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from .decompositions import decompose
from .table import composed

#: PyTorch's numbers for two reductions. The third is the sum.
_NONE, _MEAN = 0, 1


@composed("binary_cross_entropy")
def _binary_cross_entropy(p: Tensor, target: Tensor, *more: Any) -> Any:
    """The decomposition lacks the kernel's check."""
    are_chances = ((p >= 0) & (p <= 1) & (target >= 0) & (target <= 1)).all()
    torch._assert_async(are_chances, "the inputs and targets must be between 0 and 1")
    return decompose(
        decomposition_table[torch.ops.aten.binary_cross_entropy.default], p, target, *more
    )


def _likelihood(op: Any, x: Tensor, target: Tensor, *more: Any) -> Any:
    """The decomposition cannot index by bytes, as the kernel can."""
    target = target.long() if target.dtype == torch.uint8 else target
    return decompose(decomposition_table[op], x, target, *more)


for _name in "nll_loss_forward", "nll_loss2d_forward":
    composed(_name)(partial(_likelihood, getattr(torch.ops.aten, _name).default))


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


@composed("multilabel_margin_loss")
def _multilabel_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    """PyTorch's decomposition also counts what follows the -1 that ends a row's labels."""
    if x.ndim > 2 or target.shape != x.shape:
        raise RuntimeError(f"targets of {tuple(target.shape)} do not fit {tuple(x.shape)}")
    y, target = torch.atleast_1d(x.to(torch.promote_types(x.dtype, torch.float32)), target)
    listed = (target < 0).cumsum(-1) == 0
    labels = target * listed
    others = torch.zeros_like(labels).scatter_add(-1, labels, listed.long()) == 0
    margins = (1 - y.gather(-1, labels)[..., None] + y[..., None, :]).relu()
    counted = torch.where(listed[..., None] & others[..., None, :], margins, 0)
    return _reduced(counted.sum((-2, -1)) / y.shape[-1], reduction).to(x.dtype)


#: The logarithm of a chance of 0. It is finite, so that no derivative is NaN.
_NEVER = -1e30


@composed("ctc_loss")
def _ctc(
    scores: Tensor,
    targets: Tensor,
    steps: Tensor | Sequence[int],
    lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    """The forward algorithm in float64, over labels with a blank before, between and after them."""
    y = (scores if scores.ndim == 3 else scores[:, None]).double()
    count, place = y.shape[1], y.device
    steps, lengths = (torch.as_tensor(it).to(place).flatten().long() for it in (steps, lengths))
    if y.ndim != 3 or len(steps) != count or len(lengths) != count:
        raise RuntimeError(f"scores of {tuple(scores.shape)} need two lengths for each sequence")
    room = targets.shape[-1]
    fits = (steps >= 0) & (steps <= len(y)) & (lengths >= 0) & (lengths <= room)
    torch._assert_async(fits.all(), "a length is negative, or longer than its sequence")
    # Targets that are laid end to end do not say how long the longest is, short of a wait.
    at = torch.arange(room if targets.ndim == 2 else min(room, len(y)), device=place)
    firsts = (
        torch.arange(count, device=place) * room
        if targets.ndim == 2
        else lengths.cumsum(0) - lengths
    )
    places = torch.where(at < lengths[:, None], firsts[:, None] + at, 0)
    labels = places.new_full((count, 2 * len(at) + 1), blank)
    labels[:, 1::2] = torch.where(at < lengths[:, None], targets.to(place).take(places), blank)

    def earlier(x: Tensor, gap: int, fill: float) -> Tensor:
        return torch.constant_pad_nd(x, (gap, 0), fill)[:, :-gap]

    skips = labels != earlier(labels, 2, blank)
    paths = earlier(y.new_full(labels.shape, _NEVER), 1, 0)
    emissions = y.gather(2, labels.expand(len(y), -1, -1)).clamp(min=_NEVER)
    for step, emitted in enumerate(emissions):
        jumps = torch.where(skips, earlier(paths, 2, _NEVER), _NEVER)
        longer = paths.logaddexp(earlier(paths, 1, _NEVER)).logaddexp(jumps) + emitted
        paths = torch.where(step < steps[:, None], longer, paths)
    last = (2 * lengths[:, None]).clamp(max=2 * len(at))
    ends = paths.logaddexp(earlier(paths, 1, _NEVER)).gather(1, last)[:, 0]
    possible = ~(ends < _NEVER / 2) & (lengths <= steps)
    losses = torch.where(possible, -ends, 0 if zero_infinity else math.inf)
    if reduction == _MEAN:
        losses = losses / lengths.clamp(min=1)
    return _reduced(losses if scores.ndim == 3 else losses[0], reduction).to(scores.dtype)
