"""Keeps a card's work in the order of the calls, whichever streams it is queued on."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...core import interrupts
from .driver import checked, cu

#: CUDA's legacy default stream, by the number that it also has in DLPack. PyTorch and CuPy use it
#: unless told otherwise, so their work and ours are then in order with no more said.
DEFAULT = 1
#: Work of so many bursts ends before anyone would miss an interrupt.
_BRIEF = 0.02
#: The host checks how far ahead it is after so many.
_PACED = 0.5


def new_event(timed: bool = False) -> Any:
    flags = cu.CUevent_flags
    return checked(
        cu.cuEventCreate(flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING)
    )


def _watch(query: Callable[[], tuple[Any, ...]]) -> None:
    """Let interrupts in until the driver's own wait, which must follow, has nothing left to do."""
    if interrupts.can_arrive():
        interrupts.poll(lambda: query()[0] != cu.CUresult.CUDA_ERROR_NOT_READY)


class Timeline:
    """When the stream changes, the new one waits for the old one.

    So memory can go from one array to the next with no wait, as if there were one stream.
    """

    def __init__(self) -> None:
        self.handle = DEFAULT
        self._stream = cu.CUstream(DEFAULT)
        #: The stream that has the latest work.
        self.latest = DEFAULT
        #: Stands for that work once we have left its stream, unless that is the default one.
        self.event = new_event()
        #: The bursts since the last event of `_bursts`, and since the last wait for all work.
        self._queued = self._unfinished = 0.0
        self._bursts = deque(new_event() for _ in range(3))

    def stream(self) -> Any:
        """The stream for the next piece of work, which will follow all that came before."""
        if self.latest != self.handle:
            if self.latest == DEFAULT:
                checked(cu.cuEventRecord(self.event, cu.CUstream(DEFAULT)))
            checked(cu.cuStreamWaitEvent(self._stream, self.event, 0))
            self.latest = self.handle
        return self._stream

    def switch(self, handle: int) -> None:
        if handle != self.handle:
            # Someone else's stream may be gone by the time that the next one has work.
            if self.latest == self.handle != DEFAULT:
                checked(cu.cuEventRecord(self.event, self._stream))
            self.handle, self._stream = handle, cu.CUstream(handle)

    def precede(self, handle: int) -> None:
        """Make another stream wait for all work so far."""
        stream = self.stream()
        if handle != self.handle:
            checked(cu.cuEventRecord(self.event, stream))
            checked(cu.cuStreamWaitEvent(cu.CUstream(handle), self.event, 0))

    @contextmanager
    def aside(self, handle: int) -> Iterator[None]:
        """Work goes to a stream that is being captured. It does not run, so it follows nothing."""
        before = self.handle, self._stream, self.latest
        self.handle, self._stream, self.latest = handle, cu.CUstream(handle), handle
        try:
            yield
        finally:
            self.handle, self._stream, self.latest = before

    def admits(self, stream: int, bursts: float) -> bool:
        """Whether work can go to a stream with no switch and no wait. If so, it is counted."""
        if self.handle == DEFAULT and self.latest == stream and self._queued + bursts <= _PACED:
            self._queued += bursts
            self._unfinished += bursts
            return True
        return False

    def pace(self, bursts: float) -> None:
        """Ctrl-C cannot call back what is queued, so the host stays only a few bursts ahead."""
        self._queued += bursts
        self._unfinished += bursts
        if self._queued > _PACED:
            self._queued = 0
            self._bursts.rotate(-1)
            checked(cu.cuEventRecord(self._bursts[-1], self._stream))
            _watch(lambda: cu.cuEventQuery(self._bursts[0]))
            checked(cu.cuEventSynchronize(self._bursts[0]))

    def catch_up(self) -> None:
        """Goes before a call that blocks, so that a long wait is one that can be interrupted."""
        if self._unfinished > _BRIEF:
            _watch(lambda: cu.cuStreamQuery(self.stream()))
            self._unfinished = 0

    def wait(self) -> None:
        checked(cu.cuStreamSynchronize(self.stream()))
        self._unfinished = 0

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None
    ) -> list[float]:
        pairs = [(new_event(timed=True), new_event(timed=True)) for _ in range(repeats)]
        try:
            for start, end in pairs:
                if before:
                    before()
                checked(cu.cuEventRecord(start, self.stream()))
                work()
                checked(cu.cuEventRecord(end, self.stream()))
            self.catch_up()
            self.wait()
            return [checked(cu.cuEventElapsedTime(*pair)) / 1000 for pair in pairs]
        finally:
            for start, end in pairs:
                cu.cuEventDestroy(start)
                cu.cuEventDestroy(end)
