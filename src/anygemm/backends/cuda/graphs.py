"""Work that is captured in a CUDA graph, and the memory that such a graph must keep."""

import ctypes
from collections.abc import Callable, Iterable
from ctypes import c_int, c_void_p
from typing import Any, NamedTuple

from ..gpu.pool import Buffer
from .driver import checked, cu

#: From a size to an address that stays the graph's own, and what holds it during the capture.
Workspace = Callable[[int], tuple[int, object]]

NOT_CAPTURING = cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE

# The driver tells of a graph's end by calling a C function from a thread of its own, maybe while
# Python is shutting down. So that function only releases a lock, which needs no interpreter.
_new_lock = ctypes.PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, c_void_p).value


class Capture(NamedTuple):
    #: No other capture in the process has it.
    number: int
    graph: Any
    workspace: Workspace

    @staticmethod
    def on(handle: int, workspace: Workspace) -> "Capture | None":
        """That which is under way on a stream, if any."""
        status, state, number, graph, *_ = cu.cuStreamGetCaptureInfo(handle)
        checked((status,))
        return None if state == NOT_CAPTURING else Capture(int(number), graph, workspace)


class Keeper:
    """Holds the pool's buffers that graphs read, such as packed weights, while those can run."""

    def __init__(self) -> None:
        #: By capture: a lock that is held until its graph has gone, and the buffers.
        self._kept: dict[int, tuple[int, set[Buffer]]] = {}

    def keep(self, capture: Capture, buffers: Iterable[Any]) -> None:
        if not (ours := {buffer for buffer in buffers if type(buffer) is Buffer}):
            return
        if capture.number not in self._kept:
            self.settle()
            _acquire(lock := _new_lock(), False)
            unordered = cu.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
            token = checked(cu.cuUserObjectCreate(lock, _RELEASE, 1, unordered))
            move = cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
            checked(cu.cuGraphRetainUserObject(capture.graph, token, 1, move))
            self._kept[capture.number] = lock, set()
        self._kept[capture.number][1].update(ours)

    def settle(self) -> None:
        """Let go of the buffers of the graphs that have gone."""
        for number, (lock, _) in list(self._kept.items()):
            if _acquire(lock, False):
                _free_lock(lock)
                del self._kept[number]
