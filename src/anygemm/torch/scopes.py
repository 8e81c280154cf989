"""What an open block changes in PyTorch, and how it is put back whichever block ends first."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch

from ..core.interrupts import shield
from .autograd import recording
from .seeds import Stream
from .stance import uncompiled
from .stand_ins import standing_in
from .threads import open_block, thread

#: Guards the next two, which are the open blocks of all threads and what undoes their changes.
_lock = threading.RLock()
_open: set[Any] = set()
_process = ExitStack()


def scope(mode: Any) -> Iterator[None]:
    """Until it is resumed, this thread's ops go through a dispatch mode, without autocast or
    compiling, and without autograd unless the mode asks for it."""
    mode.stream = None if mode.seed is None else Stream(mode.seed)
    # The block may begin or end in a compiled function, where no stance can be set.
    begin, end = torch.compiler.disable(_begin), torch.compiler.disable(_end)
    try:
        begin(mode)
        yield
    finally:
        try:
            end(mode)
        except BaseException:
            # An interrupt may have come before the shield was up.
            end(mode)
            raise


def _begin(mode: Any) -> None:
    with shield:
        with _lock:
            if not _open:
                _process.enter_context(uncompiled())
                _process.enter_context(standing_in())
            _open.add(mode)
        _apply(mode)


def _end(mode: Any) -> None:
    if mode not in _open:
        return
    with shield:
        try:
            _undo(mode)
        finally:
            with _lock:
                _open.remove(mode)
                if not _open:
                    _process.close()


def _undo(mode: Any) -> None:
    """Generators can end in any order, but PyTorch's guards unwind only from the top."""
    modes = list(thread.scopes)
    if mode not in modes:
        raise RuntimeError("a reproducible() block must end on the thread where it began")
    undone = modes[modes.index(mode) :]
    for each in reversed(undone):
        thread.scopes.pop(each).close()
    for each in undone[1:]:
        _apply(each)


def _apply(mode: Any) -> None:
    outer = open_block()
    stack = thread.scopes[mode] = ExitStack()
    stack.enter_context(torch._C._DisableAutocast())
    if mode.grad:
        if outer and not outer.grad:
            stack.enter_context(torch.enable_grad())
        stack.enter_context(recording())
    else:
        stack.enter_context(torch.no_grad())
        # Autograd would take attention and the norms apart first, in another way on each device.
        stack.enter_context(torch._C._AutoDispatchBelowAutograd())
    stack.enter_context(mode)
