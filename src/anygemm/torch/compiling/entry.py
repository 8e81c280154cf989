"""Where Dynamo finds the back end, and what holds round each call of a compiled function.

A back end sees only the graph that Dynamo has made. But Dynamo may trace other ops than a block
would run, or give up on a whole function and leave it to plain PyTorch. It enters a back end's
`backend_ctx_ctor` round each call, and there we can prevent the one and notice the other.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._dynamo import config
from torch._dynamo.repro.after_dynamo import WrapBackendDebug
from torch._dynamo.variables import TorchInGraphFunctionVariable
from torch.backends import mha

from ..running import running
from ..threads import open_block
from .backend import backend as backend
from .backend import object_to_gap


@contextmanager
def _watching(options: dict[str, Any]) -> Iterator[None]:
    if open_block():  # The function then runs uncompiled.
        yield
        return
    # After eight variants of a function, Dynamo would leave the next to plain PyTorch. In some
    # releases all threads share these settings, so they are never put back.
    if config.enable_dynamo_decompositions or not config.fail_on_recompile_limit_hit:
        config.recompile_limit = max(config.recompile_limit, config.accumulated_recompile_limit)
        config.fail_on_recompile_limit_hit = not config.suppress_errors
        config.enable_dynamo_decompositions = False
    # Dynamo does not pass on an exception, but ends this while it handles one.
    outer, fast, error = running.graphs, mha._is_fastpath_enabled, sys.exception()
    try:
        running.graphs, mha._is_fastpath_enabled = 0, False
        with torch.no_grad():
            yield
        if not running.graphs and sys.exception() is error:
            object_to_gap("since Dynamo has made no graph of it; fullgraph=True says why", options)
    finally:
        running.graphs = outer
        mha._is_fastpath_enabled |= fast


class _Hook:
    """`torch.compile` hides a back end's attributes in two wrappers, so this goes on the outer."""

    def __get__(self, outer: Any, _: type) -> Any:
        inner = getattr(outer, "_torchdynamo_orig_backend", None)
        if getattr(inner, "compiler_fn", None) is not backend:
            raise AttributeError("backend_ctx_ctor")
        return partial(_watching, inner.kwargs.get("options", {}))  # type: ignore[union-attr]


def _for_other_backends(handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return handler(*args, **kwargs) if running.graphs is None else None


WrapBackendDebug.backend_ctx_ctor = _Hook()
# Dynamo takes these apart whatever its settings say, and their parts round in another way.
_handlers = TorchInGraphFunctionVariable._get_handlers()
for _op in torch.addcdiv, torch._foreach_lerp_:
    _handlers[_op] = partial(_for_other_backends, _handlers[_op])
