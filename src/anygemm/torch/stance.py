"""Keeps `torch.compile` away from the threads that have a block open, and only from those.

Dynamo gives up for good on a function that it meets under a mode, so it must meet none. And a
function that was compiled for our own back end must stay compiled on the other threads, where no
block would see its ops.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .threads import open_block


class _Stance:
    """Stands in for Dynamo's own, of which the process has one."""

    def __init__(self) -> None:
        self.others: Any = None

    def __getattr__(self, name: str) -> Any:
        return "force_eager" if name == "stance" and open_block() else getattr(self.others, name)


@contextmanager
def uncompiled() -> Iterator[None]:
    frames, stance = torch._dynamo.eval_frame, _Stance()
    stance.others = frames._stance
    frames._set_stance(stance)
    try:
        yield
    finally:
        frames._set_stance(stance.others)


class Mode(TorchDispatchMode):  # type: ignore[misc]
    """PyTorch's own modes set flags of the whole process, and pay to hide each op from Dynamo."""

    def __init_subclass__(cls) -> None:
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(cls.__torch_dispatch__.__code__, skip)

    def __enter__(self) -> None:
        torch._C._push_on_torch_dispatch_stack(self)

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)
