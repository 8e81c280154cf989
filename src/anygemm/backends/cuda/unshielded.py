"""Queues a repeated product outside the session, which would cost as much as a launch does.

A signal's handler may therefore run after any call and at the end of any loop here, and may raise
or call anygemm. So nothing is ever half changed: a buffer leaves the pool in one step, a launch's
parameters are never written again, and `finally` undoes the rest. Whatever needs more than that,
such as new memory, a change of stream or a wait, is left to the session.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...core.interrupts import pass_on
from ..gpu.device import Program
from .driver import checked, cu
from .graphs import NOT_CAPTURING
from .launches import bind
from .memory import Blocks, Loans
from .streams import DEFAULT, Timeline

#: An `Again` that may also be given the arguments of `Cuda.on_stream`.
AgainOn = Callable[..., bool]


class State(NamedTuple):
    """An open card's."""

    gpu: Any
    context: Any
    timeline: Timeline
    pool: Blocks
    loans: Loans


def again(
    state: State, program: Program, needs: Mapping[str, int], bursts: float, shielded: AgainOn
) -> AgainOn:
    """`needs` are the bytes to allocate, by name. `shielded` does the same inside the session."""
    gpu, context, timeline, pool, loans = state
    epoch, lock, steps, event = gpu.epoch, gpu.lock, program.steps, timeline.event
    sizes = [(name, pool.size_for(nbytes)) for name, nbytes in needs.items()]
    push, pop, launch = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent, cu.cuLaunchKernel

    def attempt(buffers: dict[str, Any], stream: int) -> bool:
        if gpu.epoch != epoch or loans.are_due() or not timeline.admits(stream, bursts):
            return False
        for name, size in sizes:
            buffer = buffers[name] = pool.reuse(size)
            if buffer is None or buffer.raw.lent:
                return False
        try:
            push(context)
            if stream == DEFAULT:
                queue(buffers, stream)
                return True
            if cu.cuStreamIsCapturing(stream)[1] != NOT_CAPTURING:
                return False
            try:
                queue(buffers, stream)
            finally:
                if timeline.latest == stream:
                    cu.cuEventRecord(event, stream)
                else:
                    with gpu.on_stream(stream):
                        timeline.stream()
            return True
        finally:
            pop()

    def queue(buffers: dict[str, Any], stream: int) -> None:
        for step in steps:
            address, _held = bind(step, *[buffers[name].raw.address for name in step.names])
            function, grid, block, shared = step.shape
            if timeline.latest == stream:
                checked(launch(function, grid, 1, 1, block, 1, 1, shared, stream, address, 0))
            else:  # A handler has queued work on another stream.
                with gpu.on_stream(stream):
                    gpu.launch(step, buffers)

    def run(buffers: dict[str, Any], stream: int = DEFAULT, workspace: Any = None) -> bool:
        try:
            done = lock.acquire(False) and attempt(buffers, stream)
        finally:
            try:
                lock.release()
            except RuntimeError as error:  # Another thread has it.
                pass_on(error)
        if done:
            return True
        for name, _ in sizes:
            buffers.pop(name, None)
        return shielded(buffers) if stream == DEFAULT else shielded(buffers, stream, workspace)

    return run
