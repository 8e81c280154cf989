"""Where Dynamo finds the back end. It also watches each call of a compiled function.

If Dynamo gives up on a whole function, it leaves that to plain PyTorch and tells no back end. But
it enters a back end's `backend_ctx_ctor` round each call, so there we can see that no graph ran.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch._dynamo.repro.after_dynamo import WrapBackendDebug

from ..running import running
from ..threads import open_block
from .backend import backend as backend
from .backend import object_to_gap


@contextmanager
def _watching(options: dict[str, Any]) -> Iterator[None]:
    # Dynamo does not pass on an exception, but ends this while it handles one.
    graphs, error = running.graphs, sys.exception()
    yield
    if running.graphs == graphs and sys.exception() is error and not open_block():
        object_to_gap("since Dynamo has made no graph of it; fullgraph=True says why", options)


class _Hook:
    """`torch.compile` hides a back end's attributes in two wrappers, so this goes on the outer."""

    def __get__(self, outer: Any, _: type) -> Any:
        inner = getattr(outer, "_torchdynamo_orig_backend", None)
        if getattr(inner, "compiler_fn", None) is not backend:
            raise AttributeError("backend_ctx_ctor")
        return partial(_watching, inner.kwargs.get("options", {}))  # type: ignore[union-attr]


WrapBackendDebug.backend_ctx_ctor = _Hook()
