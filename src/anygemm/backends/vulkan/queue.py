"""The stream of commands to one device: batched dispatches, copies over the bus, and timers."""

from collections import deque
from ctypes import POINTER, byref, c_uint32, c_uint64, c_void_p, pointer
from functools import partial
from typing import Any

from ...core import interrupts
from ..wgsl.batches import IN_FLIGHT, Batches, Work
from ..wgsl.host_bytes import HostBytes
from . import commands, native, staging
from .staging import Stage
from .stamps import Stamps

_Wait = native.struct(
    1000207004, flags=c_uint32, count=c_uint32, fences=POINTER(c_uint64), values=POINTER(c_uint64)
)


class Queue(Batches):
    def __init__(self, device: Any, memory_types: tuple[int, ...]) -> None:
        super().__init__()
        instance, _, handle = (it.value for it in device.native_handles)
        self._device, self.handle = device, c_void_p(handle)
        self.vk = native.Functions(instance)
        self._new_stage = partial(Stage, self.vk, self.handle, memory_types)
        #: The one that was used first comes first.
        self._stages: deque[Stage] = deque()
        device.register_device_close_callback(lambda _: self.drop_staging())
        self._encoder: Any = None
        #: Whether the last command was a barrier between kernels.
        self._fenced = False
        #: The dispatches of the encoder, and those of each ticket, which hold their descriptors.
        self._recorded: list[Any] = []
        self._running: deque[list[Any]] = deque()
        # Each submission raises this counter to its ticket.
        self._fence, self._sent = device.create_fence(), 0
        self._counter = pointer(c_uint64(self._fence.native_handle.value))

    def write(self, buffer: int, data: HostBytes) -> None:
        self._send()
        # Behind a running product, the host goes on filling chunks. Else it reuses a few.
        self._computing = self._computing and not self._is_done(self._sent)
        ahead = IN_FLIGHT if self._computing else 3
        for start in range(0, data.size, staging.CHUNK):
            chunk, stage = data[start : start + staging.CHUNK], self._take_stage()
            self._stages.append(stage)
            chunk.copy_to(stage.bytes)
            self._copy(stage, stage.buffer.value, 0, buffer, start, chunk.size)
            self.submit(ahead)

    def read(self, buffer: int, start: int, data: HostBytes) -> None:
        starts = deque(range(0, data.size, staging.CHUNK))
        # These are kept out of `_stages` for the time, in case a signal's handler copies too.
        asked: deque[tuple[Stage, HostBytes]] = deque()
        try:
            while starts or asked:
                while starts and len(asked) < 2:
                    at, stage = starts.popleft(), self._take_stage()
                    asked.append((stage, chunk := data[at : at + staging.CHUNK]))
                    self._copy(stage, buffer, start + at, stage.buffer.value, 0, chunk.size)
                stage, chunk = asked[0]
                interrupts.wait(partial(self._is_done, stage.ticket))
                chunk.copy_from(stage.bytes)
                self._stages.append(asked.popleft()[0])
        finally:
            self._stages.extend(stage for stage, _ in asked)
        self.submit(0)

    def drop_staging(self) -> None:
        while self._stages:
            self._stages.pop().free()

    def release(self) -> None:
        """Wait for all work. SlangPy frees the buffers that were dropped only then."""
        self.submit(0)
        with native.failures:
            self._device.wait_for_idle()

    def is_lost(self) -> bool:
        return bool(self.vk.DeviceWaitIdle(self.handle) == native.DEVICE_LOST)

    def measure(self, work: Work, repeats: int, before: Work | None) -> list[float]:
        """Time each call of `work` between two of the device's timestamps, in one submission."""
        stamps = Stamps(self.vk, self.handle, repeats)
        try:
            self._time(work, repeats, before, stamps)
            return [ticks / self._device.info.timestamp_frequency for ticks in stamps.ticks()]
        finally:
            stamps.free()

    def _span(self, work: Work, stamps: Stamps, index: int) -> bool:
        sent = self._sent
        self._commands().execute_callback(partial(stamps.start, index))
        self._fenced = True
        work()
        self._commands().execute_callback(partial(stamps.end, index))
        return self._sent == sent

    def _take_stage(self) -> Stage:
        if self._stages and self._is_done(self._stages[0].ticket):
            return self._stages.popleft()
        return self._new_stage()

    def _copy(self, stage: Stage, *places: int) -> None:
        self._commands().execute_callback(partial(commands.copy, self.vk, *places))
        self._send()
        stage.ticket = self._sent

    def _send(self) -> None:
        if self._encoder is not None or self._waiting:
            encoder, self._encoder = self._commands(), None
            self._work = 0
            ticket = self._sent + 1
            with native.failures:
                self._device.submit_command_buffers(
                    [encoder.finish()], [], [], [self._fence], [ticket]
                )
            self._sent = ticket
            self._tickets.append(ticket)
            self._running.append(self._recorded)
            self._recorded = []

    def _wait(self) -> None:
        # `submit` asks again, so the wait need only be short enough for Ctrl-C.
        if self._is_done(self._tickets[0], 0.05):
            self._tickets.popleft()
            self._running.popleft()

    def _is_done(self, ticket: int, seconds: float = 0) -> bool:
        """SlangPy's own wait would keep every other thread out of Python."""
        request = _Wait(count=1, fences=self._counter, values=pointer(c_uint64(ticket)))
        patience = c_uint64(int(seconds * 1e9))
        return not native.check(self.vk.WaitSemaphores(self.handle, byref(request), patience))

    def _commands(self) -> Any:
        """The encoder, with every dispatch recorded."""
        if self._encoder is None:
            with native.failures:
                self._encoder = self._device.create_command_encoder()
        if self._waiting:
            waiting, self._waiting = self._waiting, []
            self._encoder.execute_callback(
                partial(commands.dispatch, self.vk, waiting, self._fenced)
            )
            self._recorded += waiting
            self._fenced = False
        return self._encoder
