"""Ops that PyTorch's own decompositions take apart, into ops that have rules.

An op is listed only if its decomposition is the same in each release that we support, asks nothing
of the device, takes no constant from the C library, and is as accurate as PyTorch's kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from .table import composed

aten = torch.ops.aten


def admit(*names: str) -> None:
    """Lets the block take these ops apart, in each form that PyTorch does not take apart itself."""
    for name in names:
        packet = getattr(aten, name)
        forms = [getattr(packet, overload) for overload in packet.overloads()]
        plain = [op for op in forms if op in decomposition_table and not op._schema.is_mutable]
        known = {_inputs(op): decomposition_table[op] for op in plain}
        for op in forms:
            if _inputs(op) in known and not _is_composite(op):
                composed(f"{name}.{op._overloadname}")(partial(decompose, known[_inputs(op)]))


def _inputs(op: Any) -> tuple[str, ...]:
    """These are the same in an op and in its `out=` form."""
    return tuple(str(x.type) for x in op._schema.arguments if not x.is_out)


def _is_composite(op: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return not torch._C._dispatch_has_kernel(op.name()) or bool(
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
    )


def decompose(decomposition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """On integers alone PyTorch's kernels are exact, so they are left to run."""
    types = {x.dtype for x in args if isinstance(x, Tensor) and x.is_floating_point()}
    if not types:
        return NotImplemented
    names_a_type = any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values()))
    if types not in ({torch.float16}, {torch.bfloat16}) or names_a_type:
        return decomposition(*args, **kwargs)
    # Some decompositions would round each step to 16 bits, where the kernels round once.
    results = decomposition(*(_as(torch.float32, x) for x in args), **kwargs)
    narrow = partial(_as, types.pop())
    return tuple(map(narrow, results)) if isinstance(results, tuple) else narrow(results)


def _as(dtype: torch.dtype, x: Any) -> Any:
    return x.to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x


_ACTIVATIONS = """
    _prelu_kernel _prelu_kernel_backward _safe_softmax celu elu elu_backward glu glu_backward
    hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh_backward
    leaky_relu leaky_relu_backward logit_backward mish mish_backward softplus softplus_backward
    softshrink threshold
"""
_LOSSES = """
    binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss
    huber_loss_backward mse_loss mse_loss_backward multi_margin_loss
    smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward
"""
_OTHERS = """
    _unsafe_masked_index _unsafe_masked_index_put_accumulate addr deg2rad
    diagonal_backward dist linalg_cross nansum norm rad2deg renorm trace vdot
"""
admit(*_ACTIVATIONS.split(), *_LOSSES.split(), *_OTHERS.split())
