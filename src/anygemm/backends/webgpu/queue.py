"""The stream of commands to one device: batched dispatches, copies, tickets and timers."""

from typing import Any

import numpy as np
from wgpu import BufferUsage

from ...core import interrupts
from ..wgsl.batches import Batches, Work
from ..wgsl.host_bytes import HostBytes
from . import native
from .staging import Staging


class Queue(Batches):
    """wgpu's objects have finalisers in Python, which would swallow an interrupt outside the
    shield. So none that is done with stays in a variable across a checkpoint."""

    def __init__(self, device: Any, polls: bool) -> None:
        """With `polls`, it never blocks in the driver, whose wait may have no end."""
        super().__init__()
        self._device = device
        self._polls = polls
        self._encoder: Any = None
        self._pass: Any = None
        self.staging = Staging(device, self)

    def commands(self) -> Any:
        """The encoder, with every dispatch recorded and no pass open."""
        if self._encoder is None:
            self._encoder = self._device.create_command_encoder()
        if self._waiting:
            self._pass = self._pass or self._encoder.begin_compute_pass()
            native.record(self._pass, self._waiting)
            self._waiting = []
        if self._pass is not None:
            ended, self._pass = self._pass, None
            ended.end()
        return self._encoder

    def copy(self, source: Any, start: int, target: Any, at: int, size: int) -> int:
        """Submit a copy between buffers, behind all that is recorded, and return its ticket."""
        self.commands().copy_buffer_to_buffer(source, start, target, at, size)
        self._send()
        return self._tickets[-1]

    def is_done(self, ticket: int) -> bool:
        """As far as is known without asking the device."""
        return not self._tickets or self._tickets[0] > ticket

    def finish(self, ticket: int) -> None:
        while not self.is_done(ticket):
            self._wait()
            interrupts.checkpoint()

    def is_computing(self) -> bool:
        self._computing = not self._is_idle() and self._computing
        return self._computing

    def drop_staging(self) -> None:
        self.staging.drop()

    def measure(self, work: Work, repeats: int, before: Work | None) -> list[float]:
        """Time each call of `work` as one pass between two of the device's timestamps."""
        stamps = self._device.create_query_set(type="timestamp", count=2 * repeats)
        self._time(work, repeats, before, stamps)
        ticks = np.empty(2 * repeats, np.uint64)
        usage = BufferUsage.QUERY_RESOLVE | BufferUsage.COPY_SRC
        resolved = self._device.create_buffer(size=ticks.nbytes, usage=usage)
        self.commands().resolve_query_set(stamps, 0, ticks.size, resolved, 0)
        self.staging.read(resolved, 0, HostBytes(ticks))
        return [int(n) * native.seconds_per_tick(self._device) for n in ticks[1::2] - ticks[::2]]

    def _span(self, work: Work, stamps: Any, index: int) -> bool:
        timed = self._pass = self.commands().begin_compute_pass(
            timestamp_writes={
                "query_set": stamps,
                "beginning_of_pass_write_index": 2 * index,
                "end_of_pass_write_index": 2 * index + 1,
            }
        )
        work()
        return self._pass is timed

    def _send(self) -> None:
        if self._encoder is not None or self._waiting:
            if self._polls:
                self._is_idle()  # So that a device which keeps up is never waited for.
            encoder, self._encoder = self.commands(), None
            self._work = 0
            self._tickets.append(native.submit(self._device, encoder.finish()))

    def _wait(self) -> None:
        if self._polls:
            # Only the whole queue can be asked after.
            interrupts.poll(self._is_idle)
        else:
            native.wait(self._device, self._tickets[0])
            self._tickets.popleft()

    def _is_idle(self) -> bool:
        if idle := native.is_idle(self._device):
            self._tickets.clear()
        return idle
