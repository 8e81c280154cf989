"""Products and attention."""

from typing import Any

import torch
from torch import Tensor

from ..attention import attend
from .table import rule, running

_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def _are_floats(*operands: Any) -> bool:
    """Integers, float64 and the overloads that take an output type have no rule here."""
    return all(x is None or getattr(x, "dtype", 0) in _TYPES for x in operands)


@rule("matmul", "mm", "bmm", "mv", "dot")
def _product(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
    if not _are_floats(a, b, out_dtype):
        return NotImplemented
    return running.block.weights.multiply(a, b)


@rule("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _are_floats(x, weight, bias):
        return NotImplemented
    role = "bias" if bias is not None and weight.shape[:-1] == bias.shape != () else "c"
    return running.block.weights.multiply(
        x, weight, is_weight=True, transposed=True, **{role: bias}
    )


@rule("addmm", "baddbmm", "addmv")
def _add_product(
    c: Tensor, a: Tensor, b: Tensor, out_dtype: Any = None, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    if not _are_floats(c, a, b, out_dtype):
        return NotImplemented
    weights = running.block.weights
    if alpha == 0 and a.ndim > 1 and b.ndim and a.shape[-1] == b.shape[max(-2, -b.ndim)]:
        # PyTorch then reads neither operand, so a NaN or an Inf in them must not show.
        a, b = a[..., :0], b.narrow(max(-2, -b.ndim), 0, 0)
    if beta == 1 and b.ndim == 2 and c.shape == b.shape[1:]:
        return weights.multiply(a, b, bias=c, alpha=float(alpha))
    return weights.multiply(a, b, c=c, alpha=float(alpha), beta=float(beta))


@rule("scaled_dot_product_attention")
def _attention(*args: Any, **kwargs: Any) -> Tensor:
    return attend(*args, **kwargs) if _are_floats(*args[:3]) else NotImplemented
