"""Host memory that the device can copy to and from.

SlangPy's own is not cached by the CPU, which then reads it very slowly, and it takes a second copy.
"""

from ctypes import byref, c_uint8, c_uint32, c_uint64, c_void_p

import numpy as np

from .native import Functions, check, struct

#: Copies cross the bus in chunks, so that the host fills one while the device drains another.
CHUNK = 8 << 20

_VISIBLE_AND_COHERENT, _CACHED = 6, 8
_TRANSFER_BOTH_WAYS = 3

_Buffer = struct(12, flags=c_uint32, size=c_uint64, usage=c_uint32, _sharing=c_uint32 * 5)
_Needs = struct(size=c_uint64, alignment=c_uint64, types=c_uint32)
_Allocation = struct(5, size=c_uint64, type=c_uint32)


class Stage:
    """Room for one chunk."""

    def __init__(self, vk: Functions, device: c_void_p, memory_types: tuple[int, ...]) -> None:
        self._vk, self._device = vk, device
        self.buffer, self._memory = c_uint64(), c_uint64()
        #: That of the last submission that uses it.
        self.ticket = 0
        needs, address = _Needs(), c_void_p()
        request = _Buffer(size=CHUNK, usage=_TRANSFER_BOTH_WAYS)
        check(vk.CreateBuffer(device, byref(request), None, byref(self.buffer)))
        vk.GetBufferMemoryRequirements(device, self.buffer, byref(needs))
        able = (
            (not flags & _CACHED, at)
            for at, flags in enumerate(memory_types)
            if needs.types >> at & 1 and not _VISIBLE_AND_COHERENT & ~flags
        )
        request = _Allocation(size=needs.size, type=min(able)[1])
        check(vk.AllocateMemory(device, byref(request), None, byref(self._memory)))
        check(vk.BindBufferMemory(device, self.buffer, self._memory, c_uint64()))
        check(vk.MapMemory(device, self._memory, c_uint64(), c_uint64(CHUNK), 0, byref(address)))
        self.bytes = np.asarray((c_uint8 * CHUNK).from_address(address.value or 0))

    def free(self) -> None:
        del self.bytes
        self._vk.DestroyBuffer(self._device, self.buffer, None)
        self._vk.FreeMemory(self._device, self._memory, None)
