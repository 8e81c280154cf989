"""The step of Adam and AdamW, as one formula for each weight, whichever form was asked for."""

from typing import Any

import torch
from torch import Tensor

from ..formulas import gradients
from . import rows
from .threads import thread


def step(
    weights: list[Tensor],
    grads: list[Tensor],
    firsts: list[Tensor],
    seconds: list[Tensor],
    largest: list[Tensor],
    counts: list[Tensor],
    *,
    amsgrad: bool,
    beta1: Any,
    beta2: Any,
    lr: Any,
    weight_decay: float,
    eps: float,
    maximize: bool,
    decoupled_weight_decay: bool = False,
    **forms: Any,
) -> None:
    """Takes the arguments of `torch.optim.adam.adam`."""
    if not weights:
        return
    beta1, beta2 = float(beta1), float(beta2)
    lr = lr.reshape(()) if isinstance(lr, Tensor) and not lr.is_cpu else float(lr)
    torch._foreach_add_(counts, 1)
    corrections = _corrections(counts, lr, beta1, beta2)
    formula = gradients.adam(decoupled_weight_decay, weight_decay != 0, maximize)
    lists = weights, grads, firsts, seconds, *([largest] if amsgrad else [])
    for tensors, correction in zip(zip(*lists, strict=True), corrections, strict=True):
        weight, grad, *state = (torch.view_as_real(x) if x.is_complex() else x for x in tensors)
        numbers = [x.to(weight.device) if isinstance(x, Tensor) else x for x in (*correction, lr)]
        numbers += float(weight_decay), 1 - beta1, beta2, 1 - beta2, float(eps)
        rows.apply(formula, weight, grad, *numbers, *state, out=(weight, *state))
        for block in thread.scopes:
            block.weights.forget(weight)
    torch.autograd.graph.increment_version(weights)


def _corrections(counts: list[Tensor], lr: Any, *betas: float) -> Any:
    """Two for each weight: numbers if its count is on the CPU, or else tensors, with no wait."""
    device = lr.device if isinstance(lr, Tensor) else counts[0].device
    steps = torch.stack([count.to(device) for count in counts])
    found = rows.apply(gradients.adam_corrections, steps, lr, *betas, dtype=torch.float64)
    return zip(*(x.tolist() if x.is_cpu else x.unbind() for x in found), strict=True)
