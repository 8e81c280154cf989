"""Repeated products of PyTorch's tensors, in the table of `runtime.shortcuts`.

They differ from `anygemm.matmul`'s in that they run on PyTorch's stream and make PyTorch's tensors.
"""

from collections.abc import Hashable
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import profiler

from ..array import Packed
from ..core import host
from ..core.backend import ALIGNMENT, Backend, known
from ..core.problem import Problem
from ..runtime import shortcuts, signs
from ..runtime.arguments import Call
from ..runtime.discovery import HOST
from ..runtime.shortcuts import settings
from .sharing import share, workspace

_SIGNS = dict.fromkeys(signs.pytorch_types(torch), signs.of_pytorch) | {Packed: signs.SIGNS[Packed]}
_is_watched = signs.pytorch_watcher(torch)


def key(
    a: Any,
    b: Any,
    mode: str,
    out_dtype: torch.dtype | None,
    c: Any,
    bias: Any,
    alpha: float,
    beta: float,
    transposed: bool,
) -> Hashable:
    """That of `products.multiply`'s arguments, or None if they must take the long way."""
    sign, no_sign = _SIGNS.get, signs.of_any_other
    arrays = (
        sign(type(a), no_sign)(a),
        sign(type(b), no_sign)(b),
        c is None or sign(type(c), no_sign)(c),
        bias is None or sign(type(bias), no_sign)(bias),
    )
    if None in arrays or type(mode) is not str:
        return None
    if out_dtype is not None and type(out_dtype) is not torch.dtype:
        return None
    return arrays, mode, out_dtype, alpha, beta, transposed, settings()


def past_the_op(
    a: Any,
    b: Any,
    mode: str,
    out_dtype: torch.dtype | None,
    bias: Any = None,
    transposed: bool = False,
) -> torch.Tensor | None:
    """What one of our ops gives, if it has given that before and PyTorch need not see this call.

    The way through PyTorch's dispatcher to an op in Python is longer than all the rest.
    """
    if torch.compiler.is_dynamo_compiling() or _is_watched() or profiler._is_profiler_enabled:
        return None
    shortcut = known.get(key(a, b, mode, out_dtype, None, bias, 1.0, 1.0, transposed))
    if shortcut is None:
        return None
    if torch.is_grad_enabled():
        for x in a, b, bias:
            if getattr(x, "requires_grad", False):
                return None
    return shortcut(a, b, None, bias, None)


def learn(
    key: Hashable, call: Call, out: torch.Tensor, packed: bool, backend: Backend, problem: Problem
) -> None:
    run, device = shortcuts.again(backend, problem, call), out.device
    empty = partial(torch.empty_strided, out.shape, out.stride(), dtype=out.dtype, device=device)
    opened = _on_host if backend is HOST else partial(_on_card, backend.buffer_at)  # type: ignore[attr-defined]
    open_b = attrgetter("_tensor.buffer") if packed else opened
    reads_c, in_graph = "c" in call.inputs, partial(workspace, device)
    stream: Any = (
        int if backend is HOST else partial(torch._C._cuda_getCurrentRawStream, device.index)
    )

    def shortcut(a: Any, b: Any, c: Any, bias: Any, _: None) -> torch.Tensor | None:
        out = empty()
        buffers = {"a": opened(a), "b": open_b(b), "out": opened(out)}
        if reads_c:
            buffers["c"] = opened(c)
        if bias is not None:
            buffers["bias"] = opened(bias)
        # The back end is on the default stream unless it is told otherwise.
        handle = stream()
        return out if (run(buffers, handle, in_graph) if handle else run(buffers)) else None

    shortcuts.remember(key, shortcut)


def _on_host(x: torch.Tensor) -> Any:
    return host.flatten(share(x))[0]


def _on_card(buffer_at: Any, x: torch.Tensor) -> Any:
    return buffer_at(x.data_ptr() & -ALIGNMENT)
