"""The device's timestamps.

SlangPy resets each of its own just before it writes it, and so times that reset with the work.
"""

from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from typing import Any

from . import commands
from .native import Functions, check, struct

_TIMESTAMP = 2
_ALL_DONE = 1 << 13
_WAIT_FOR_64_BITS = 3

_Pool = struct(11, flags=c_uint32, type=c_uint32, count=c_uint32, _statistics=c_uint32)


class Stamps:
    """Room for so many spans, each of which has a start and an end."""

    def __init__(self, vk: Functions, device: c_void_p, spans: int) -> None:
        self._vk, self._device, self._pool, self._count = vk, device, c_uint64(), 2 * spans
        request = _Pool(type=_TIMESTAMP, count=self._count)
        check(vk.CreateQueryPool(device, byref(request), None, byref(self._pool)))

    def start(self, span: int, recording: Any) -> None:
        """The barrier that parts the work from what came before is no part of it."""
        handle = c_void_p(recording.value)
        self._vk.CmdResetQueryPool(handle, self._pool, 2 * span, 2)
        commands.barrier(self._vk, recording)
        self._vk.CmdWriteTimestamp(handle, _ALL_DONE, self._pool, 2 * span)

    def end(self, span: int, recording: Any) -> None:
        self._vk.CmdWriteTimestamp(c_void_p(recording.value), _ALL_DONE, self._pool, 2 * span + 1)

    def ticks(self) -> list[int]:
        found = (c_uint64 * self._count)()
        into = c_size_t(sizeof(found)), found, c_uint64(8), _WAIT_FOR_64_BITS
        check(self._vk.GetQueryPoolResults(self._device, self._pool, 0, self._count, *into))
        return [end - start for start, end in zip(found[::2], found[1::2], strict=True)]

    def free(self) -> None:
        self._vk.DeviceWaitIdle(self._device)
        self._vk.DestroyQueryPool(self._device, self._pool, None)
