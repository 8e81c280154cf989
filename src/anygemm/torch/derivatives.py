"""The gradients of the ops that a block defines whole, and that autograd must not take apart.

Each forward pass hands the op to the block, and so has the bits that it has without gradients.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._decomp import decomposition_table
from torch.nn.functional import linear, pad

from ..formulas import gradients
from . import dropped_attention, ops, rows
from .rules.backward import of_factors
from .rules.decompositions import decompose
from .rules.elementwise import DEFINED
from .running import running
from .threads import open_block

aten = torch.ops.aten

#: It ranks above autograd's keys, and PyTorch has no kernels under it.
KEY_NAME = "TESTING_ONLY_GenericMode"
KEY = torch._C._parse_dispatch_key(KEY_NAME)
_ABOVE = DispatchKeySet(KEY) | DispatchKeySet(DispatchKey.AutogradFunctionality)
_WIDEST_IN_FIXED = 1 << 14


def whole(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Hands an op to the block as it is, unseen by autograd."""
    with torch._C._ExcludeDispatchKeyGuard(_ABOVE):
        return func(*args, **kwargs)


def for_block(block: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that asks which block is running, as rules do."""
    before = running.block
    try:
        running.block = block
        return run(*args, **kwargs)
    finally:
        running.block = before


def as_rule(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function whose ops are PyTorch's own, and which answers for their bits."""
    with torch._C._ExcludeDispatchKeyGuard(_ABOVE), torch._C._DisableTorchDispatch():
        return run(*args, **kwargs)


def _promise() -> tuple[str, bool]:
    """What a graph keeps of its block. The block itself would keep its packed weights alive."""
    block = open_block()
    return block.mode, block.strict


def _check_block(promise: tuple[str, bool], once: str = "") -> None:
    """`once` names an op whose gradient has no gradient."""
    if once and torch.is_grad_enabled():
        raise NotImplementedError(f"{once} has no second derivative in a reproducible() block")
    (mode, strict), block = promise, open_block()
    if block is None or not block.grad or block.mode != mode:
        message = (
            f"this graph was made in reproducible({mode!r}, grad=True), and its gradients have "
            "their bits only if backward is called in such a block too, on the block's thread"
        )
        if strict:
            raise RuntimeError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.unsqueeze(0).flatten(0, -2)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _back_through(linear: Any, grad: Tensor, weight: Tensor) -> Tensor:
    """The gradient of what was multiplied by a K x N weight.

    Over a vocabulary, a row of `grad` is one large entry and very many tiny ones of the other sign.
    `fixed` would round those to 0, and leave GPT-2's gradients with 20 times float32's error.
    """
    block, is_wide = open_block(), grad.shape[-1] > _WIDEST_IN_FIXED
    if is_wide and block and block.mode == "fixed" and grad.dtype != torch.float64:
        return ops.linear(grad, weight, mode="exact")
    return linear(grad, weight)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """`alpha * a @ b + beta * c`, where `linear` holds b transposed.

    The gradients of a product with a weight are products in the block's mode, as `linear`'s always
    are. Autograd itself sums a gradient over the axes that were broadcast, and casts it.
    """

    @staticmethod
    def forward(
        ctx: Any, func: Any, factors: dict[str, float], a: Tensor, b: Tensor, c: Tensor | None
    ) -> Any:
        ctx.promise, ctx.factors, ctx.ranks = _promise(), factors, (a.ndim, b.ndim)
        ctx.is_linear = func is aten.linear.default
        ctx.has_weight = ctx.is_linear or open_block().weights.is_weight(b)
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        operands = (a, b) if c is None else (a, b, c) if ctx.is_linear else (c, a, b)
        return whole(func, *operands, **factors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        _check_block(ctx.promise)
        given, block = (ctx, grad, *ctx.saved_tensors), open_block()
        is_usual = ctx.has_weight and not ctx.factors and grad.dtype in DEFINED and not grad.is_meta
        if block is None or torch.is_grad_enabled() or not is_usual:
            return _Product.gradients(linear, *given)
        # No one need see these ops, and dispatching them takes as long as launching them.
        directly = partial(block.weights.multiply, is_weight=True, transposed=True)
        return as_rule(_Product.gradients, directly, *given)

    @staticmethod
    def gradients(linear: Any, ctx: Any, grad: Tensor, a: Any, b: Any) -> tuple[Tensor | None, ...]:
        of_a = of_b = of_c = None
        if ctx.needs_input_grad[4]:
            of_c = _scaled(grad, ctx.factors.get("beta", 1))
        is_row, is_column = (rank == 1 for rank in ctx.ranks)
        grad = _scaled(grad, ctx.factors.get("alpha", 1))
        grad = grad.unsqueeze(-1) if is_column else grad
        grad = grad.unsqueeze(-2) if is_row else grad
        if b is not None:
            b = b.unsqueeze(-1) if is_column else b.t() if ctx.is_linear else b
            of_a = _back_through(linear, grad, b) if ctx.has_weight else grad @ b.mT
        if a is not None:
            a = a.unsqueeze(0) if is_row else a
            if ctx.ranks[1] <= 2:
                a, grad = _rows(a), _rows(grad)
            # Each is made as its weight lies, or autograd would copy it.
            left, right = (grad, a) if ctx.is_linear and not is_column else (a, grad)
            of_b = linear(left.t(), right.t()) if ctx.has_weight else left.mT @ right
            of_b = of_b.squeeze(-1) if is_column else of_b
        return None, None, of_a, of_b, of_c


class _Norm(torch.autograd.Function):  # type: ignore[misc]
    """A layer norm or an RMS norm. The backward pass finds each row's statistics again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, *how: Any) -> Any:
        ctx.promise, (ctx.centred, ctx.shape, ctx.eps) = _promise(), how
        ctx.save_for_backward(x, weight)
        if ctx.centred:
            return whole(aten.layer_norm.default, x, ctx.shape, weight, bias, ctx.eps)
        return whole(aten.rms_norm.default, x, ctx.shape, weight, ctx.eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _check_block(ctx.promise, once="a norm")
        return *as_rule(_Norm.gradients, ctx, grad, *ctx.saved_tensors), None, None, None

    @staticmethod
    def gradients(ctx: Any, grad: Tensor, x: Tensor, weight: Tensor | None) -> list[Any]:
        formula = gradients.of_layer_norm if ctx.centred else gradients.of_rms_norm
        wide = torch.promote_types(x.dtype, torch.float32)
        eps, rank = torch.finfo(wide).eps if ctx.eps is None else ctx.eps, len(ctx.shape)
        given = grad, x, 1.0 if weight is None else weight, math.prod(ctx.shape), eps
        dtypes = x.dtype, *[torch.float64] * (2 if ctx.centred else 1)
        of_x, *statistics = rows.apply(formula, *given, dtype=dtypes, axes=tuple(range(-rank, 0)))
        wanted = ctx.needs_input_grad[1:3]
        sums = of_factors(grad, x, rank, wide, *statistics) if any(wanted) else [None, None]
        return [of_x, *(z if wants else None for z, wants in zip(sums, wanted, strict=True))]


def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    return _Norm.apply(x, weight, bias, True, shape, eps)


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any = None, eps: Any = None) -> Any:
    return _Norm.apply(x, weight, None, False, shape, eps) if not x.is_complex() else NotImplemented


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, options: dict[str, Any], p: float, is_causal: bool, *given: Any) -> Any:
        ctx.promise, ctx.options, ctx.is_causal = _promise(), options, is_causal
        if p:
            call = as_rule(dropped_attention.prepare, *given, is_causal, **options)
            ctx.dropout = as_rule(dropped_attention.draw, call, p)
            out = as_rule(dropped_attention.attend, call, ctx.dropout)
        else:
            ctx.dropout = ()
            out = whole(aten.scaled_dot_product_attention.default, *given, p, is_causal, **options)
        ctx.save_for_backward(*given)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _check_block(ctx.promise, once="attention")
        given = ctx.saved_tensors
        call = as_rule(dropped_attention.prepare, *given, ctx.is_causal, **ctx.options)
        of_mask = ctx.needs_input_grad[-1]
        found = as_rule(dropped_attention.differentiate, call, ctx.dropout, grad, of_mask)
        for at in (1, 2) if ctx.options.get("enable_gqa") else ():
            if (heads := given[at].shape[-3]) != found[at].shape[-3]:
                found[at] = found[at].unflatten(-3, (heads, -1)).sum(-3)
        return None, None, None, *found[:3], found[3] if of_mask else None


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any = None,
    p: float = 0,
    causal: bool = False,
    **options: Any,
) -> Any:
    if not dropped_attention.takes(q, k, v):
        return dropped_attention.in_float64(q, k, v, mask, p, causal, **options)
    return _Attention.apply(options, p, causal, q, k, v, mask)


class _RunningProduct(torch.autograd.Function):  # type: ignore[misc]
    """PyTorch's releases differ in `cumprod`'s derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, dtype: torch.dtype | None) -> Any:
        ctx.promise, ctx.dim = _promise(), dim
        ctx.save_for_backward(x)
        return whole(aten.cumprod.default, x, dim, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """The product before i, times s[i] = grad[i] + x[i + 1] * s[i + 1], found by doubling."""
        _check_block(ctx.promise)
        if grad.numel() < 2:
            return grad, None, None
        x, sums = (z.double().transpose(ctx.dim, -1) for z in (*ctx.saved_tensors, grad))
        before, links, gap = pad(x, (1, -1), value=1).cumprod(-1), pad(x, (-1, 1)), 1
        while gap < x.shape[-1]:
            sums, links = sums + links * pad(sums, (-gap, gap)), links * pad(links, (-gap, gap))
            gap *= 2
        return (before * sums).transpose(ctx.dim, -1), None, None


def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    if x.is_complex() or not (dtype or x.dtype).is_floating_point:
        return _watched(aten.cumprod.default, x, dim, dtype=dtype)
    return _RunningProduct.apply(x, dim, dtype)


def _renorm(x: Tensor, *options: Any) -> Any:
    """PyTorch's derivative computes in float64 on the CPU, and in float32 on CUDA."""
    if x.is_complex():
        return _watched(aten.renorm.default, x, *options)
    return decompose(decomposition_table[aten.renorm.default], x, *options)


def _in_place(way: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return x.copy_(way(x.clone(), *args, **kwargs))


def _watched(func: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own derivative, with the check that it runs in a block."""
    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(KEY)):
        out = func(*args, **kwargs)
    promise = _promise()
    if out.grad_fn is not None:
        out.grad_fn.register_prehook(lambda _: _check_block(promise))
    return out


#: Hardly any graph that leads to a loss lacks all of these and of the others below.
_WATCHED = aten.convolution, aten.bmm, aten.embedding, aten.sum, aten.mean

#: By op, what takes its arguments and gives its result with a record for autograd, or
#: NotImplemented.
DERIVATIVES: dict[Any, Callable[..., Any]] = {
    aten.linear.default: lambda a, b, c=None: _Product.apply(aten.linear.default, {}, a, b, c),
    aten.matmul.default: lambda a, b: _Product.apply(aten.matmul.default, {}, a, b, None),
    aten.mm.default: lambda a, b: _Product.apply(aten.mm.default, {}, a, b, None),
    aten.addmm.default: lambda c, a, b, **by: _Product.apply(aten.addmm.default, by, a, b, c),
    aten.layer_norm.default: _layer_norm,
    aten.rms_norm.default: _rms_norm,
    aten.scaled_dot_product_attention.default: _attention,
    aten.cumprod.default: _cumprod,
    aten.cumprod_.default: partial(_in_place, _cumprod),
    aten.renorm.default: _renorm,
    aten.renorm_.default: partial(_in_place, _renorm),
    **{op.default: partial(_watched, op.default) for op in _WATCHED},
}
