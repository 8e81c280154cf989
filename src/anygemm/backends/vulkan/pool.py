"""The pool of SlangPy's buffers."""

from collections.abc import Callable
from typing import Any

from ...core.errors import DeviceError
from ..gpu import pool
from .cards import Card
from .library import slangpy
from .queue import Queue

#: Allocations that are left for staging and for SlangPy's own use.
_SPARE = 256


class Raw:
    """SlangPy frees a buffer with its last reference, so only this holds one."""

    __slots__ = ("_buffer", "_device", "size")

    def __init__(self, device: Any, size: int) -> None:
        usage = slangpy().BufferUsage
        self._buffer = device.create_buffer(
            size, usage=usage.shader_resource | usage.unordered_access
        )
        self._device, self.size = device, size

    def on(self, device: Any) -> int:
        """Its VkBuffer."""
        if device is not self._device:
            raise DeviceError("this array was on the GPU when that was lost; make it again")
        return int(self._buffer.native_handle.value)

    def destroy(self) -> None:
        self._buffer = None


class Pool(pool.Pool):
    def __init__(
        self, device: Any, card: Card, largest: int, queue: Queue, unbind: Callable[[], None]
    ) -> None:
        """`unbind` must drop every binding of a buffer."""
        super().__init__(largest)
        self._device, self._card, self._queue, self._unbind = device, card, queue, unbind

    def trim(self, keep: int) -> None:
        self._queue.submit(0)
        super().trim(keep)
        self._queue.release()

    def abandon(self) -> None:
        """Free the buffers of a lost device, those of living arrays too."""
        for raw in self._owned:
            raw.destroy()

    def _forget(self) -> None:
        self._unbind()

    def _destroy(self, raw: Raw) -> None:
        raw.destroy()

    def _create(self, size: int) -> Raw | None:
        # A driver need not refuse either of these, and may instead lose the device later.
        if (
            self.held + size > self._card.memory
            or len(self._owned) + _SPARE >= self._card.allocations
        ):
            return None
        try:
            return Raw(self._device, size)
        except RuntimeError:
            return None
