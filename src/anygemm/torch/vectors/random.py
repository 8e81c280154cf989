"""Random numbers."""

from typing import Any

import torch
from torch.nn import functional as F

from .cases import Inputs, vector

_TYPES = ("float32 exact", "float16 fixed", "bfloat16 tensor", "float64 exact")
_attend: Any = F.scaled_dot_product_attention


def _empty(x: Inputs, *shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=x.dtype, device=x.device)


@vector("distributions", kinds=_TYPES, seed=1)
def _distributions(x: Inputs) -> Any:
    return (
        _empty(x, 3, 99).uniform_(-2, 5),
        _empty(x, 3, 99).normal_(1, 3),
        _empty(x, 3, 99).exponential_(2),
        _empty(x, 3, 99).log_normal_(0.5, 0.25),
        _empty(x, 3, 99).cauchy_(1, 2),
        _empty(x, 3, 99).geometric_(0.2),
        _empty(x, 3, 99).bernoulli_(0.3),
        _empty(x, 3, 99).random_(-7, 100),
        torch.nn.init.trunc_normal_(_empty(x, 3, 99), 0.5, 2, -1, 7),
    )


@vector("new tensors", seed=(1 << 64) - 1)
def _new(x: Inputs) -> Any:
    options: dict[str, Any] = {"dtype": x.dtype, "device": x.device}
    return (
        torch.rand(5, 7, **options),
        torch.randn(5, 7, **options),
        torch.normal(1, 2, (5, 7), **options),
        torch.randint(-(1 << 62), (1 << 62) + 12345, (5, 7), device=x.device),
        torch.randperm(50, device=x.device),
        torch.rand_like(x(5, 7).T),
        torch.randn_like(x(5, 7)),
        torch.randint_like(x(5, 7), 9),
    )


@vector("tensors of parameters", seed=2)
def _parameters(x: Inputs) -> Any:
    mean, std, out = x(5, 1), x(5, 7).abs(), _empty(x, 0)
    return (
        torch.normal(mean, std),
        torch.normal(mean, 2.0),
        torch.normal(1.0, std),
        torch.normal(mean, std, out=out).clone(),
        torch.normal(std, 2.0, out=out).clone(),
        torch.normal(1.0, std, out=out).clone(),
        torch.normal(1.0, 2.0, (5, 7), out=out),
        torch.bernoulli(std),
    )


@vector("multinomial", seed=[5, 6, 7])
def _multinomial(x: Inputs) -> Any:
    p = x(3, 300).relu()
    return p.multinomial(1), p.multinomial(9), p.multinomial(9, replacement=True)


@vector("dropout", seed=3)
def _dropout(x: Inputs) -> Any:
    return (
        F.dropout(x.scales(), 0.3),
        F.dropout1d(x(4, 6, 5), 0.3),
        F.rrelu(x(40), training=True),
        _attend(*x(3, 2, 3, 9, 8), dropout_p=0.3, is_causal=True),
    )


@vector("attention in float64", kinds=["float64 exact"], seed=3)
def _attention(x: Inputs) -> Any:
    return _attend(*x(3, 2, 3, 9, 8), x(9, 9) > 0.6, 0.3)


@vector("a generator", kinds=["float32 exact"])
def _generator(x: Inputs) -> Any:
    generator = torch.Generator(x.device).manual_seed(7)
    return [_empty(x, 9).normal_(generator=generator) for _ in range(3)]
