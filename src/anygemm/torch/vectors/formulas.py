"""The functions, sums and norms of formulas/definitions.py, in each kind of block."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .cases import Inputs, vector

_KINDS = (
    *("float32 exact", "float32 fixed", "float32 tensor"),
    *("float16 exact", "float16 tensor", "bfloat16 exact", "bfloat16 tensor"),
)
_FUNCTIONS = "cos erf exp log reciprocal rsqrt sigmoid sin sqrt tanh"
_ROWS: dict[str, Callable[[Tensor], Tensor]] = {
    "sum": lambda x: x.sum(-1),
    "mean": lambda x: x.mean(-1),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:], x[0], x[1], 1e-5),
    "rms_norm": lambda x: functional.rms_norm(x, x.shape[-1:], x[0], 1e-6),
}


def _function(name: str, x: Inputs) -> Any:
    return getattr(torch, name)(x.scales()), getattr(x.scales(), f"{name}_")()


def _rows(name: str, x: Inputs) -> Any:
    """Ordinary rows, long ones, and short ones of every scale with the edge cases last."""
    scales = torch.cat([x(2, 8), x.scales().view(-1, 8)])
    return [_ROWS[name](y) for y in (x(5, 77) * 16, x(2, 5000) + 3, scales)]


for _name in _FUNCTIONS.split():
    vector(_name, kinds=_KINDS)(partial(_function, _name))
for _name in _ROWS:
    vector(_name, kinds=_KINDS)(partial(_rows, _name))


@vector("activations", kinds=_KINDS)
def _(x: Inputs) -> Any:
    gelus = [functional.gelu(x.scales(), approximate=kind) for kind in ("none", "tanh")]
    in_place = torch.ops.aten.gelu_(x.scales()), functional.silu(x.scales(), inplace=True)
    return gelus, functional.silu(x.scales()), in_place


@vector("div and pow", kinds=_KINDS)
def _(x: Inputs) -> Any:
    a, b, edges = x.scales(), x.scales().flip(0), x.scales()[-13:]
    powers = [a**y for y in (2, 3, -1, 0.5, -0.5, 1.7, math.inf)]
    in_place = a.clone().div_(b), a.abs().pow_(b)
    return a / b, a / 0.1, 2.5**a, edges[:, None] ** edges, powers, in_place


@vector("arithmetic", kinds=_KINDS)
def _(x: Inputs) -> Any:
    a, b = x.scales(), x.scales().flip(0)
    in_place = a.clone().add_(b, alpha=0.3), a.clone().sub_(0.1), a.clone().mul_(b)
    return a + b, a - b, a * b, a * 0.1, 0.1 - a, a.sub(b, alpha=0.3), in_place
