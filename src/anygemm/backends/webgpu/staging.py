"""Copies over the bus, through rings of buffers that the host can map.

wgpu's own `write_buffer` would allocate for each chunk, and fill it on one thread.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from wgpu import BufferUsage

from ...core import interrupts
from ...core.layout import round_up
from ..wgsl.host_bytes import HostBytes
from . import native


class Queue(Protocol):
    """What staging needs of the queue that owns it."""

    def submit(self) -> None: ...
    def commands(self) -> Any: ...
    def copy(self, source: Any, start: int, target: Any, at: int, size: int) -> int: ...
    def is_done(self, ticket: int) -> bool: ...
    def finish(self, ticket: int) -> None: ...
    def is_computing(self) -> bool: ...


#: Copies cross the bus in chunks, so that the host fills one while the device drains another.
CHUNK = 64 << 20
#: Behind a running product the host fills so many, which hold a whole part of a streamed one.
_AHEAD = 4
#: Up to this size, wgpu's own write is the quicker.
_SMALL = 256 << 10
_UP = BufferUsage.MAP_WRITE | BufferUsage.COPY_SRC
_DOWN = BufferUsage.MAP_READ | BufferUsage.COPY_DST


@dataclass
class _Stage:
    buffer: Any = None
    #: That of the last submission that uses it.
    ticket: int = 0


class Staging:
    """Nothing is mapped during a wait, which an interrupt may end, and whose handler may copy."""

    def __init__(self, device: Any, queue: Queue) -> None:
        self._device, self._queue = device, queue
        #: The one that was used first comes first.
        self._up: deque[_Stage] = deque()
        self._down: deque[_Stage] = deque()

    def write(self, buffer: Any, data: HostBytes) -> None:
        queue = self._queue
        # A write overtakes dispatches that are only recorded, and they may still use the buffer.
        queue.submit()
        if data.size <= min(_SMALL, CHUNK):
            data.copy_to(padded := np.zeros(round_up(data.size, 4), np.uint8))
            self._device.queue.write_buffer(buffer, 0, padded)
            queue.commands()
            queue.submit()
            return
        ahead = _AHEAD if queue.is_computing() else 2
        for start in range(0, data.size, CHUNK):
            interrupts.checkpoint()
            chunk = data[start : start + CHUNK]
            size = round_up(chunk.size, 4)
            while len(self._up) >= ahead and not queue.is_done(self._up[0].ticket):
                queue.finish(self._up[0].ticket)
            if not (self._up and queue.is_done(self._up[0].ticket)):
                self._up.appendleft(_Stage())
            self._up.rotate(-1)
            stage = self._fitted(self._up[-1], size, _UP)
            with self._mapped(stage, size, writable=True) as memory:
                chunk.copy_to(memory)
            stage.ticket = queue.copy(stage.buffer, 0, buffer, start, size)

    def read(self, buffer: Any, start: int, data: HostBytes) -> None:
        skip, starts = start % 4, deque(range(0, data.size, CHUNK))
        asked: deque[tuple[_Stage, HostBytes, int]] = deque()
        try:
            while starts or asked:
                while starts and len(asked) < 2:
                    at = starts.popleft()
                    chunk = data[at : at + CHUNK]
                    size = round_up(skip + chunk.size, 4)
                    stage = self._fitted(self._down.pop() if self._down else _Stage(), size, _DOWN)
                    asked.append((stage, chunk, size))
                    stage.ticket = self._queue.copy(
                        buffer, start - skip + at, stage.buffer, 0, size
                    )
                stage, chunk, size = asked[0]
                self._queue.finish(stage.ticket)
                with self._mapped(stage, size, writable=False) as memory:
                    chunk.copy_from(memory[skip:])
                self._down.append(asked.popleft()[0])
        finally:
            self._down.extend(stage for stage, *_ in asked)

    def drop(self) -> None:
        """The device must be idle."""
        self._up.clear()
        self._down.clear()

    def _fitted(self, stage: _Stage, size: int, usage: Any) -> _Stage:
        """Host memory takes long to pin, so a stage grows only as the copies do."""
        if stage.buffer is None or stage.buffer.size < size:
            room = min(2 * size, CHUNK + 8)
            stage.buffer = self._device.create_buffer(size=room, usage=usage)
        return stage

    @contextmanager
    def _mapped(self, stage: _Stage, size: int, writable: bool) -> Iterator[np.ndarray]:
        memory = native.map_idle(self._device, stage.buffer, size, writable)
        try:
            yield np.frombuffer(memory, np.uint8)
        finally:
            native.unmap(stage.buffer)
