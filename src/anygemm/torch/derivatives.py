"""The gradients of the ops that a block defines whole, and that autograd must not take apart.

Each forward pass hands the op to the block, and so has the bits that it has without gradients.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.nn.functional import linear

from .rules.table import running
from .threads import open_block

aten = torch.ops.aten

#: It ranks above autograd's keys, and PyTorch has no kernels under it.
KEY_NAME = "TESTING_ONLY_GenericMode"
KEY = torch._C._parse_dispatch_key(KEY_NAME)
_ABOVE = DispatchKeySet(KEY) | DispatchKeySet(DispatchKey.AutogradFunctionality)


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


def _check_block(ctx: Any) -> None:
    if (block := open_block()) is None or not block.grad:
        message = (
            "this graph was made in reproducible(grad=True), and its gradients are the same on "
            "every device only if backward is called in such a block too, on the block's thread"
        )
        if ctx.strict:
            raise RuntimeError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.unsqueeze(0).flatten(0, -2)


def _is_weight(b: Tensor) -> bool:
    return b.ndim == 2 and any(isinstance(x, torch.nn.Parameter) for x in (b, b._base))


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


class _Product(torch.autograd.Function):
    """`alpha * a @ b + beta * c`, where `linear` holds b transposed.

    The gradients of a product with a weight are products in the block's mode, as `linear`'s always
    are. Autograd itself sums a gradient over the axes that were broadcast, and casts it.
    """

    @staticmethod
    def forward(
        ctx: Any, func: Any, factors: dict[str, float], a: Tensor, b: Tensor, c: Tensor | None
    ) -> Any:
        ctx.strict, ctx.factors, ctx.ranks = open_block().strict, factors, (a.ndim, b.ndim)
        ctx.is_linear = func is aten.linear.default
        ctx.has_weight = ctx.is_linear or _is_weight(b)
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        operands = (a, b) if c is None else (a, b, c) if ctx.is_linear else (c, a, b)
        return whole(func, *operands, **factors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _check_block(ctx)
        (a, b), of_a, of_b, of_c = ctx.saved_tensors, None, None, None
        if ctx.needs_input_grad[4]:
            of_c = _scaled(grad, ctx.factors.get("beta", 1))
        is_row, is_column = (rank == 1 for rank in ctx.ranks)
        grad = _scaled(grad, ctx.factors.get("alpha", 1))
        grad = grad.unsqueeze(-1) if is_column else grad
        grad = grad.unsqueeze(-2) if is_row else grad
        if b is not None:
            b = b.unsqueeze(-1) if is_column else b.t() if ctx.is_linear else b
            of_a = linear(grad, b) if ctx.has_weight else grad @ b.mT
        if a is not None:
            a = a.unsqueeze(0) if is_row else a
            if ctx.ranks[1] <= 2:
                a, grad = _rows(a), _rows(grad)
            # Each is made as its weight lies, or autograd would copy it.
            left, right = (grad, a) if ctx.is_linear and not is_column else (a, grad)
            of_b = linear(left.t(), right.t()) if ctx.has_weight else left.mT @ right
            of_b = of_b.squeeze(-1) if is_column else of_b
        return None, None, of_a, of_b, of_c


#: By op, what takes its arguments and gives its result with a record for autograd.
DERIVATIVES: dict[Any, Callable[..., Any]] = {
    aten.linear.default: lambda a, b, c=None: _Product.apply(aten.linear.default, {}, a, b, c),
    aten.matmul.default: lambda a, b: _Product.apply(aten.matmul.default, {}, a, b, None),
    aten.mm.default: lambda a, b: _Product.apply(aten.mm.default, {}, a, b, None),
    aten.addmm.default: lambda c, a, b, **by: _Product.apply(aten.addmm.default, by, a, b, c),
}
