"""`matmul` and `linear` as custom ops, with autograd and fake tensors."""

from typing import Any

import torch

from ..runtime.arguments import check_mode
from . import products, repeats


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    mode: str = "fast",
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """`torch.matmul` by anygemm's kernels. Its gradients are products in the same mode."""
    _refuse_forward_mode()
    out = repeats.past_the_op(a, b, mode, out_dtype) if isinstance(b, torch.Tensor) else None
    if out is not None:
        return out
    return torch.ops.anygemm.matmul(a, b, mode, out_dtype)


def linear(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    mode: str = "fast",
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """`input @ weight.T + bias` for an N x K weight, with gradients as `matmul`'s."""
    _refuse_forward_mode()
    if (out := repeats.past_the_op(input, weight, mode, out_dtype, bias, True)) is not None:
        return out
    return torch.ops.anygemm.linear(input, weight, bias, mode, out_dtype)


def _refuse_forward_mode() -> None:
    """PyTorch would give a custom op's tangent as zeros, and say nothing."""
    if torch.autograd.forward_ad._current_level >= 0:
        raise NotImplementedError("anygemm's ops have no forward-mode derivative; use backward")


def _matmul(
    a: torch.Tensor, b: torch.Tensor, mode: str, out_dtype: torch.dtype | None
) -> torch.Tensor:
    check_mode(mode)
    return products.multiply(a, b, mode, out_dtype)


def _linear(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    mode: str,
    out_dtype: torch.dtype | None,
) -> torch.Tensor:
    check_mode(mode)
    return products.multiply(input, _matrix(weight), mode, out_dtype, bias=bias, transposed=True)


def _matrix(weight: torch.Tensor) -> torch.Tensor:
    if weight.ndim != 2:
        raise ValueError(f"weight must be an N x K matrix, but it is {tuple(weight.shape)}")
    return weight


def _rows(x: torch.Tensor) -> torch.Tensor:
    return x.unsqueeze(0).flatten(0, -2)


def _gradient(a: torch.Tensor, b: torch.Tensor, mode: str, dtype: torch.dtype) -> torch.Tensor:
    """A product in the mode, or in `exact` where `tensor` would refuse a gradient's type."""
    refused = mode == "tensor" and (a.dtype != b.dtype or a.element_size() != 2)
    return matmul(a, b, mode="exact" if refused else mode, out_dtype=dtype)


def _sum_to(x: torch.Tensor, like: torch.Tensor, mode: str) -> torch.Tensor:
    """Undoes a broadcast. As a product with ones, the sum keeps the mode's promise."""
    shape = (1,) * (x.ndim - like.ndim) + tuple(like.shape)
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            x = _gradient(x.movedim(axis, -1), x.new_ones(x.shape[axis]), mode, x.dtype)
            x = x.unsqueeze(axis)
    return x.reshape(like.shape).to(like.dtype)


def _widest(*tensors: torch.Tensor) -> torch.dtype:
    return torch.float64 if any(x.dtype == torch.float64 for x in tensors) else torch.float32


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:-2])
    ctx.mode = inputs[-2]


def _product_gradients(
    a: torch.Tensor, b: torch.Tensor, grad: torch.Tensor, mode: str, needed: tuple[bool, ...]
) -> list[torch.Tensor | None]:
    wide = _widest(a, b, grad)
    left, right = a, b
    if b.ndim == 1:
        right, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.ndim == 1:
        left, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    gradients: list[torch.Tensor | None] = [None, None]
    if needed[0]:
        full = _gradient(grad, right.mT, mode, wide)
        gradients[0] = _sum_to(full, left, mode).reshape(a.shape)
    if needed[1]:
        if right.ndim == 2:
            left, grad = _rows(left), _rows(grad)
        full = _gradient(left.mT, grad, mode, wide)
        gradients[1] = _sum_to(full, right, mode).reshape(b.shape)
    return gradients


def _matmul_backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    a, b = ctx.saved_tensors
    return *_product_gradients(a, b, grad, ctx.mode, ctx.needs_input_grad), None, None


def _linear_backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    x, weight, bias = ctx.saved_tensors
    of_x, of_weight = _product_gradients(x, weight.t(), grad, ctx.mode, ctx.needs_input_grad)
    of_bias = None
    if bias is not None and ctx.needs_input_grad[2]:
        of_bias = _sum_to(_rows(grad).to(_widest(grad)), bias, ctx.mode)
    return of_x, None if of_weight is None else of_weight.t(), of_bias, None, None


_matmul_op = torch.library.custom_op("anygemm::matmul", _matmul, mutates_args=())
_matmul_op.register_fake(lambda a, b, mode, dtype: products.empty_result(a, b, dtype))
_matmul_op.register_autograd(_matmul_backward, setup_context=_remember)

_linear_op = torch.library.custom_op("anygemm::linear", _linear, mutates_args=())
_linear_op.register_fake(
    lambda x, weight, bias, mode, dtype: products.empty_result(x, _matrix(weight).t(), dtype)
)
_linear_op.register_autograd(_linear_backward, setup_context=_remember)
