"""Gradients, clipping and the steps of optimizers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .cases import KINDS, Inputs, vector

#: These show the bits that rounding to 16 or 32 would hide.
_WITH_DOUBLES = (*KINDS, "float32 tensor", "float64 exact")


def _gradients(x: Inputs, function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Any:
    given = [x.weight(*shape) for shape in shapes]
    y = function(*given)
    return y, torch.autograd.grad(y, given, x(*y.shape))


@vector("products", kinds=(*KINDS, "float32 fixed"), grad=True)
def _products(x: Inputs) -> Any:
    return (
        _gradients(x, F.linear, (2, 20, 40), (24, 40), (24,)),
        _gradients(x, lambda *z: torch.addmm(*z, alpha=0.3), (24,), (20, 40), (40, 24)),
        _gradients(x, torch.matmul, (2, 1, 5, 20), (3, 20, 7)),
    )


@vector("a vocabulary", kinds=["float32 fixed", "bfloat16 fixed"], grad=True)
def _vocabulary(x: Inputs) -> Any:
    return [_gradients(x, F.linear, (2, 3), (words, 3)) for words in (16384, 16385)]


@vector("activations", kinds=_WITH_DOUBLES, grad=True)
def _activations(x: Inputs) -> Any:
    given, grad = x.scales().requires_grad_(), x(1024)
    found = [f(given) for f in (torch.tanh, torch.sigmoid, F.silu, F.gelu, F.relu)]
    found += F.gelu(given, approximate="tanh"), given**3, given / grad, F.dropout(given, 0.0)
    return [torch.autograd.grad(y, given, grad) for y in found]


@vector("softmax and losses", kinds=_WITH_DOUBLES, grad=True)
def _losses(x: Inputs) -> Any:
    target, weight = x.integers(9, 6), x(9).abs()
    return (
        _gradients(x, lambda z: z.softmax(0), (9, 6)),
        _gradients(x, lambda z: F.cross_entropy(z, target, weight, ignore_index=3), (6, 9)),
        _gradients(x, lambda z: F.cross_entropy(z, target.view(2, 3)), (2, 9, 3)),
        _gradients(x, lambda z: z[1:, 2], (4, 5)),
        _gradients(x, lambda z, w: z.masked_scatter(target > 3, w), (2, 6), (3, 5)),
    )


@vector("cumprod and renorm", grad=True)
def _others(x: Inputs) -> Any:
    return (
        _gradients(x, lambda z: (z + 1).cumprod(0), (9, 6)),
        _gradients(x, lambda z: z.renorm(3, 0, 1), (9, 6)),
    )


@vector("norms", kinds=_WITH_DOUBLES, grad=True)
def _norms(x: Inputs) -> Any:
    shapes = (3, 5, 20), (20,), (20,)
    return (
        _gradients(x, lambda z, *w: F.layer_norm(z, [20], *w), *shapes),
        _gradients(x, lambda z, *w: torch.native_layer_norm(z, [20], *w, 1e-5)[0], *shapes),
        _gradients(x, lambda z, w: F.rms_norm(z, [20], w), *shapes[:2]),
    )


@vector("attention and dropout", kinds=_WITH_DOUBLES, grad=True, seed=1)
def _attention(x: Inputs) -> Any:
    attend: Any = F.scaled_dot_product_attention
    q, kv = (2, 4, 9, 16), (2, 2, 9, 16)
    return (
        _gradients(x, lambda *z: attend(*z, is_causal=True, enable_gqa=True), q, kv, kv),
        _gradients(x, lambda *z: attend(*z, dropout_p=0.25), q, q, q, (9, 9)),
        _gradients(x, F.dropout, (40,)),
        _gradients(x, lambda z: F.rrelu(z, training=True) + F.rrelu(z), (40,)),
    )


def _steps(x: Inputs, kind: Any, **settings: Any) -> Any:
    weights = [x.weight(5, 7), x.weight(3)]
    optimizer = kind(weights, lr=0.03, weight_decay=0.1, **settings)
    for _ in range(3):
        for weight in weights:
            weight.grad = x(*weight.shape)
        torch.nn.utils.clip_grad_norm_(weights, 2.0)
        optimizer.step()
    return weights


@vector("optimizers", kinds=_WITH_DOUBLES, grad=True)
def _optimizers(x: Inputs) -> Any:
    return (
        _steps(x, torch.optim.AdamW),
        _steps(x, torch.optim.Adam, amsgrad=True, maximize=True),
        _steps(x, torch.optim.SGD, momentum=0.9, nesterov=True),
    )


@vector("lists", kinds=["float32 exact"])
def _lists(x: Inputs) -> Any:
    operands = {
        "abs exp log neg reciprocal rsqrt sigmoid sign sqrt tanh norm max zero": 1,
        "add sub mul div pow clamp_max clamp_min maximum minimum copy": 2,
        "addcdiv addcmul lerp": 3,
    }
    found = []
    for names, count in operands.items():
        for name in names.split():
            lists = [[x(5), x(2, 3)] for _ in range(count)]
            for form in f"_foreach_{name}", f"_foreach_{name}_":
                found += [getattr(torch, form)(*lists)] if hasattr(torch, form) else []
    return found
