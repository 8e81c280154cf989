"""The stream of commands to one device: batched dispatches, copies over the bus, and timers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from wgpu import BufferUsage

from ...core import interrupts
from ...core.layout import round_up
from ..wgsl.batches import IN_FLIGHT, Batches
from . import native

#: Copies cross the bus in chunks, so that the host fills one while the device drains another.
CHUNK = 8 << 20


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
        self._staging: list[Any] = []

    def compute_pass(self) -> Any:
        """The open pass. Call `dispatched` after each use."""
        if self._pass is None:
            self._pass = self._commands().begin_compute_pass()
        return self._pass

    def write(self, buffer: Any, data: np.ndarray) -> None:
        # A write overtakes dispatches that are only recorded, and they may still use the buffer.
        self.submit()
        # Behind a running product, the host goes on filling chunks. Else it reuses a few.
        self._computing = self._computing and not self._is_idle()
        ahead = IN_FLIGHT if self._computing else 3
        for start in range(0, data.size, CHUNK):
            chunk = data[start : start + CHUNK]
            if chunk.size % 4:
                chunk = np.pad(chunk, (0, -chunk.size % 4))
            self._device.queue.write_buffer(buffer, start, chunk)
            self._commands()
            # wgpu frees its copy of a chunk only once the submission is seen to be done.
            self.submit(ahead)

    def read(self, buffer: Any, start: int, data: np.ndarray) -> None:
        skip = start % 4
        starts = range(0, data.size, CHUNK)
        # They are taken away for the time, in case a signal's handler reads too.
        staging, self._staging = self._staging or [self._new_staging() for _ in "12"], []

        def request(index: int) -> int:
            at = starts[index]
            size = round_up(skip + min(CHUNK, data.size - at), 4)
            target = staging[index % 2]
            self._commands().copy_buffer_to_buffer(buffer, start - skip + at, target, 0, size)
            self._send()
            return size

        try:
            size = request(0)
            for index, at in enumerate(starts):
                # Nothing is mapped during the wait, which an interrupt may end.
                self.submit(0)
                mapped = self._map(staging[index % 2], size)
                if index + 1 < len(starts):
                    size = request(index + 1)
                chunk = data[at : at + CHUNK]
                chunk[:] = np.frombuffer(mapped, np.uint8, chunk.size, skip)
                staging[index % 2].unmap()
        finally:
            if all(each.map_state == "unmapped" for each in staging):
                self._staging = staging

    def drop_staging(self) -> None:
        self._staging = []

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None
    ) -> list[float]:
        """Time each call of `work` as one pass between two of the device's timestamps."""
        stamps = self._device.create_query_set(type="timestamp", count=2 * repeats)
        for index in range(repeats):
            # The first try may be interrupted, to free memory or to learn the device's pace.
            if not any(self._timed(work, before, stamps, 2 * index, x) for x in (True, False)):
                raise RuntimeError("the device's timer cannot span a copy to or from the host")
        ticks = np.empty(2 * repeats, np.uint64)
        usage = BufferUsage.QUERY_RESOLVE | BufferUsage.COPY_SRC
        resolved = self._device.create_buffer(size=ticks.nbytes, usage=usage)
        self.submit(0)
        self._commands().resolve_query_set(stamps, 0, ticks.size, resolved, 0)
        self.read(resolved, 0, ticks.view(np.uint8))
        return [int(n) * native.seconds_per_tick(self._device) for n in ticks[1::2] - ticks[::2]]

    def _timed(
        self,
        work: Callable[[], object],
        before: Callable[[], object] | None,
        stamps: Any,
        at: int,
        may_wait: bool,
    ) -> bool:
        """Whether all of `work` went into the pass that has the timestamps."""
        self._timing, self.may_wait = True, may_wait
        try:
            if before:
                before()
            timed = self._pass = self._commands().begin_compute_pass(
                timestamp_writes={
                    "query_set": stamps,
                    "beginning_of_pass_write_index": at,
                    "end_of_pass_write_index": at + 1,
                }
            )
            work()
            return self._pass is timed
        finally:
            self._timing, self.may_wait = False, True
            self.submit()

    def _send(self) -> None:
        if self._encoder is not None:
            if self._polls:
                self._is_idle()  # So that a device which keeps up is never waited for.
            encoder, self._encoder = self._commands(), None
            self._dispatches = self._work = 0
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

    def _new_staging(self) -> Any:
        usage = BufferUsage.MAP_READ | BufferUsage.COPY_DST
        return self._device.create_buffer(size=CHUNK + 8, usage=usage)

    def _map(self, staging: Any, size: int) -> Any:
        """The bytes of a buffer that the device has finished with."""
        mapping = staging.map_async("READ_NOSYNC", 0, size)
        # A poll completes the mapping, sooner than wgpu's own thread would wake to do it.
        self._is_idle()
        mapping.sync_wait()
        return staging.read_mapped(0, size, copy=False)

    def _commands(self) -> Any:
        """The encoder, with no pass open."""
        if self._pass is not None:
            ended, self._pass = self._pass, None
            ended.end()
        if self._encoder is None:
            self._encoder = self._device.create_command_encoder()
        return self._encoder
