"""The product with a `Packed` as a custom op, with autograd and fake tensors.

An op takes only tensors and plain values, so it finds its weight by a number.
"""

import itertools
from typing import Any
from weakref import WeakValueDictionary

import torch

from ..array import Packed
from . import ops, products, repeats, stored
from .rules.table import rule
from .running import running

_weights: WeakValueDictionary[int, Packed] = WeakValueDictionary()
_numbers = itertools.count()


def register(weight: Packed) -> int:
    """A number that stands for the weight in this process, for as long as the weight lives."""
    _weights[number := next(_numbers)] = weight
    return number


def linear(x: torch.Tensor, bias: torch.Tensor | None, number: int, mode: str) -> torch.Tensor:
    """`x @ weight + bias` in x's type."""
    ops._refuse_forward_mode()
    # In PyTorch 2.11, `is_exporting()` is true under `torch.compile` as well.
    if torch.compiler._is_exporting_flag or torch.jit.is_tracing():
        raise NotImplementedError("a packed weight cannot leave this process in a graph")
    if not torch.compiler.is_compiling():
        out = repeats.past_the_op(x, _weights[number], mode, getattr(x, "dtype", None), bias)
        if out is not None:
            return out
    return torch.ops.anygemm.packed_linear(x, bias, mode, number)


def _linear(x: torch.Tensor, bias: torch.Tensor | None, mode: str, number: int) -> torch.Tensor:
    return products.multiply(x, _weights[number], mode, x.dtype, bias=bias)


@rule("anygemm::packed_linear")
def _in_block(x: torch.Tensor, bias: torch.Tensor | None, mode: str, number: int) -> torch.Tensor:
    if mode != running.block.mode:
        raise ValueError(
            f"this layer's weight is packed for {mode} mode, but the block is "
            f"reproducible({running.block.mode!r}); give both the same mode"
        )
    return _linear(x, bias, mode, number)


def _gradient(grad: torch.Tensor, number: int) -> torch.Tensor:
    """No kernel reads a packed weight along N, so it is expanded for this one product."""
    weight = _weights[number]
    values = stored.values(weight).to(grad.device, grad.dtype if weight.format else None)
    return ops._gradient(grad, values, weight.mode, grad.dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, bias, _, ctx.number = inputs
    ctx.save_for_backward(bias)
    ctx.weight = _weights[ctx.number]


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    (bias,), of_x, of_bias = ctx.saved_tensors, None, None
    if ctx.needs_input_grad[0]:
        of_x = torch.ops.anygemm.packed_gradient(grad, ctx.number)
    if bias is not None and ctx.needs_input_grad[1]:
        of_bias = ops._sum_to(ops._rows(grad).to(ops._widest(grad)), bias, ctx.weight.mode)
    return of_x, of_bias, None, None


_linear_op = torch.library.custom_op("anygemm::packed_linear", _linear, mutates_args=())
_linear_op.register_fake(lambda x, _, __, at: products.empty_result(x, _weights[int(at)], x.dtype))
_linear_op.register_autograd(_backward, setup_context=_remember)

_gradient_op = torch.library.custom_op("anygemm::packed_gradient", _gradient, mutates_args=())
_gradient_op.register_fake(lambda x, at: x.new_empty((*x.shape[:-1], _weights[int(at)].shape[0])))
