"""Queues a repeated product outside the session, whose shield would cost as much as the launches.

A signal's handler may therefore run after any call and at the end of any loop here, and may raise
or call anygemm. So nothing is ever half changed: buffers are taken from the pool in one step, a
launch's parameters are never written again, and `finally` undoes the rest. Whatever needs more
than that, such as new memory, another stream or a wait, is left to the session.
"""

from collections.abc import Mapping
from typing import Any

from ...core.backend import Again
from ...core.interrupts import pass_on
from ..gpu.device import Gpu, Program
from .driver import checked, cu
from .launches import bind
from .memory import Blocks, Loans
from .streams import DEFAULT, Timeline


def again(
    gpu: Gpu,
    program: Program,
    needs: Mapping[str, int],
    bursts: float,
    shielded: Again,
    context: Any,
    timeline: Timeline,
    pool: Blocks,
    loans: Loans,
) -> Again:
    """`needs` are the bytes to allocate, by name. `shielded` does the same inside the session."""
    epoch, lock, steps = gpu.epoch, gpu.lock, program.steps
    sizes = [(name, pool.size_for(nbytes)) for name, nbytes in needs.items()]
    push, pop, launch = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent, cu.cuLaunchKernel
    stream = cu.CUstream(DEFAULT)

    def attempt(buffers: dict[str, Any]) -> bool:
        if gpu.epoch != epoch or loans.are_due() or not timeline.admits(bursts):
            return False
        for name, size in sizes:
            buffer = buffers[name] = pool.reuse(size)
            if buffer is None or buffer.raw.lent:
                return False
        try:
            push(context)
            for step in steps:
                address, _held = bind(step, *[buffers[name].raw.address for name in step.names])
                function, grid, block, shared = step.shape
                if timeline.latest == DEFAULT:
                    checked(launch(function, grid, 1, 1, block, 1, 1, shared, stream, address, 0))
                else:  # A handler has queued work on another stream.
                    gpu.run_plan(Program((step,), ()), buffers)
        finally:
            pop()
        return True

    def run(buffers: dict[str, Any]) -> bool:
        try:
            done = lock.acquire(False) and attempt(buffers)
        finally:
            try:
                lock.release()
            except RuntimeError as error:  # Another thread has it.
                pass_on(error)
        if done:
            return True
        for name, _ in sizes:
            buffers.pop(name, None)
        return shielded(buffers)

    return run
