"""Queues a repeated product outside the session, which would cost as much as a launch does.

A signal's handler may therefore run after any call and at the end of any loop, here and in a back
end's `Queue`, and may raise or call anygemm. So nothing is ever half changed: each change is made
with no call in its midst, or is undone by `finally`. Whatever needs more than that, such as new
memory or a wait, is left to the session.
"""

from collections.abc import Callable, Mapping
from typing import Any

from ...core.interrupts import pass_on
from .pool import Pool

#: Queues a program on all its buffers, by name, or gives False with nothing done. A back end may
#: let callers pass more, such as a stream.
Queue = Callable[..., bool]


def again(gpu: Any, pool: Pool, needs: Mapping[str, int], queue: Queue, shielded: Queue) -> Queue:
    """`needs` are the bytes to allocate, by name. `shielded` does it all inside the session."""
    epoch, lock, reuse = gpu.epoch, gpu.lock, pool.reuse
    sizes = [(name, pool.size_for(nbytes)) for name, nbytes in needs.items()]

    def run(buffers: dict[str, Any], *more: Any) -> bool:
        try:
            if lock.acquire(False) and gpu.epoch == epoch:
                for name, size in sizes:
                    buffers[name] = reuse(size)
                    if buffers[name] is None:
                        break
                else:
                    if queue(buffers, *more):
                        return True
        finally:
            try:
                lock.release()
            except RuntimeError as error:  # Another thread has it.
                pass_on(error)
        for name in needs:
            buffers.pop(name, None)
        return shielded(buffers, *more)

    return run
