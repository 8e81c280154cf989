"""CUDA's way to queue a program outside the session, under the rules of `gpu.unshielded`.

A launch's parameters are never written again, so a handler's own product cannot disturb them.
"""

from collections.abc import Collection
from typing import Any

from ..gpu.device import Program
from ..gpu.unshielded import Queue
from .driver import checked, cu
from .graphs import NOT_CAPTURING
from .launches import bind
from .memory import Loans
from .streams import DEFAULT, Timeline


def queue(
    gpu: Any,
    context: Any,
    timeline: Timeline,
    loans: Loans,
    program: Program,
    pooled: Collection[str],
    bursts: float,
) -> Queue:
    """It may also be given `on_stream`'s arguments. `pooled` names the buffers that are new."""
    push, pop, launch = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent, cu.cuLaunchKernel
    steps, event, default = program.steps, timeline.event, cu.CUstream(DEFAULT)
    names = tuple({name for step in steps for name in step.names})

    def attempt(buffers: dict[str, Any], stream: int = DEFAULT, _: object = None) -> bool:
        for name in pooled:
            if buffers[name].raw.lent:
                return False
        if not timeline.admits(stream, bursts):
            return False
        if loans.are_due():
            if stream != DEFAULT:  # It may be in a capture, which allows no query of an event.
                return False
            with gpu.session:
                loans.settle()
        try:
            push(context)
            if stream == DEFAULT:
                launch_all(buffers, stream)
                return True
            if cu.cuStreamIsCapturing(stream)[1] != NOT_CAPTURING:
                return False
            try:
                launch_all(buffers, stream)
            finally:
                if timeline.latest == stream:
                    cu.cuEventRecord(event, stream)
                else:
                    with gpu.on_stream(stream):
                        timeline.stream()
            return True
        finally:
            pop()

    def launch_all(buffers: dict[str, Any], stream: int) -> None:
        handle = default if stream == DEFAULT else stream
        bound = bind(steps, names, *[buffers[name].raw.address for name in names])
        for step, function, x, y, block, shared, arguments, _ in bound:
            if timeline.latest == stream:
                checked(launch(function, x, y, 1, block, 1, 1, shared, handle, arguments, 0))
            else:  # A handler has queued work on another stream.
                with gpu.on_stream(stream):
                    gpu.launch(step, buffers)

    return attempt
