"""Attention: fused for 16 bits in a tensor block, and otherwise made of `exact` products."""

import math

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as attend

from .cases import KINDS, Inputs, vector

_ALL = (*KINDS, "float32 fixed", "float16 fixed", "float32 tensor", "float16 tensor")


def _operands(x: Inputs, queries: int, keys: int) -> tuple[Tensor, Tensor, Tensor]:
    return x(2, 4, queries, 24) * 32, x(2, 2, keys, 24), x(2, 2, keys, 16)


@vector("attention, causal", kinds=_ALL)
def _causal(x: Inputs) -> Tensor:
    return attend(*_operands(x, 70, 70), is_causal=True, enable_gqa=True)


@vector("attention in a sliding window, after a cache", kinds=_ALL)
def _window(x: Inputs) -> Tensor:
    mask = torch.ones(20, 600, dtype=torch.bool, device=x.device).tril(580).triu(11)
    return attend(*_operands(x, 20, 600), mask, scale=0.7, enable_gqa=True)


@vector("attention of one query, with a bias and holes", kinds=_ALL)
def _biased(x: Inputs) -> Tensor:
    mask = (x(2, 4, 1, 1100) * 8).masked_fill(x(2, 4, 1, 1100) < -0.5, -math.inf)
    return attend(*_operands(x, 1, 1100), mask, enable_gqa=True)
