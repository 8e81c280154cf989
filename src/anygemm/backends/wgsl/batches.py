"""When recorded work is sent to the device, and how far the host may run ahead of it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ...core import interrupts

#: A submission costs the host far more than a dispatch, so small ones wait for company.
_BATCH_DISPATCHES = 64
_BATCH_WORK = 1 << 31
#: The host runs at most this many submissions ahead of the device.
IN_FLIGHT = 16

Work = Callable[[], object]


class Batches(ABC):
    def __init__(self) -> None:
        #: The dispatches that are yet to be recorded, which must be done before any other command.
        self._waiting: list[Any] = []
        self._work = 0
        self._timing = self._computing = False
        #: Whether a launch may wait for the device, which would spoil work that is being timed.
        self.may_wait = True
        #: One for each submission that is not known to be finished, the oldest first.
        self._tickets: deque[int] = deque()

    @abstractmethod
    def _send(self) -> None:
        """Submit what waits or is recorded, if anything, add its ticket, and reset `_work`."""

    @abstractmethod
    def _wait(self) -> None:
        """Wait for at least the oldest submission, and drop the tickets of those that are done."""

    @abstractmethod
    def drop_staging(self) -> None:
        """Free the host memory that copies use. The device must be idle."""

    @abstractmethod
    def _span(self, work: Work, stamps: Any, index: int) -> bool:
        """Record `work` between a pair of timestamps, and say whether nothing came between."""

    def add(self, dispatches: Sequence[Any], work: int, allowance: float) -> bool:
        """Whether the batch is now full. It needs no shield, since it changes all before any call.

        `allowance` is the most work that these had the right to bring.
        """
        self._waiting += dispatches
        self._computing = True
        self._work += work
        # The first of a run go soon, so that the device starts. It is then busy while more gather.
        enough = _BATCH_WORK << min(len(self._tickets), 4)
        long = self._work >= enough or self._work >= allowance
        return (long or len(self._waiting) >= _BATCH_DISPATCHES) and not self._timing

    def send_batch(self, allowance: float) -> None:
        # Ctrl-C cannot call back what is queued, so of long submissions there are only a few.
        self.submit(IN_FLIGHT if 8 * self._work < allowance else 3)

    def submit(self, ahead: int = IN_FLIGHT) -> None:
        """Send what is recorded, then wait until at most `ahead` submissions are unfinished."""
        self._send()
        while len(self._tickets) > ahead:
            self._wait()
            interrupts.checkpoint()
            # A handler may have recorded more.
            self._send()

    def _time(self, work: Work, repeats: int, before: Work | None, stamps: Any) -> None:
        """Run each call of `work` in one submission, with its own pair of `stamps`."""
        for index in range(repeats):
            # The first try may be interrupted, to free memory or to learn the device's pace.
            for may_wait in True, False:
                self._timing, self.may_wait = True, may_wait
                try:
                    if before:
                        before()
                    if self._span(work, stamps, index):
                        break
                finally:
                    self._timing, self.may_wait = False, True
                    self.submit()
            else:
                raise RuntimeError("the device's timer cannot span a copy to or from the host")
        self.submit(0)
