"""Keeps every submission far below a driver's watchdog, which resets the GPU after 2 seconds.

WebGPU says nothing of a GPU's speed. So a long launch starts with a slice that the slowest could
finish, and times it. Slices are ranges of workgroups, so they cannot change a bit of the result.
"""

import time
from collections.abc import Callable, Iterator

#: What one submission should take.
TARGET_SECONDS = 0.1


class Pace:
    def __init__(self, accelerated: bool) -> None:
        #: The work that one submission may have. It only grows, as the device proves its speed.
        self.allowance = 2e9 if accelerated else 1e8
        #: The most work that goes untimed, until the allowance has settled.
        self._timed = self.allowance / 16
        self._slow = self._settled = False

    def is_brief(self, work: int, may_skip: bool = False) -> bool:
        """Whether a launch may go in one piece, untimed. One that `may_skip` is never timed.

        The first launch of each size is timed even if it is allowed, so that the allowance stays
        well ahead. Else the far longer launch that stands behind one of `exact` would be cut into
        many slices, between which the device idles.
        """
        return work <= self.allowance and (work <= self._timed or self._settled or may_skip)

    def slices(
        self, groups: int, work: int, most: int, finish: Callable[[], None] | None
    ) -> Iterator[tuple[int, int]]:
        """Ranges of at most `most` workgroups, each to be queued before the next is asked for.

        `finish` waits for the device. Without it, nothing is timed.
        """
        start = 0
        while start < groups:
            count = min(groups - start, most, max(1, int(self.allowance * groups / work)))
            timer = None if self._settled else finish
            if timer:
                timer()
            began = time.perf_counter()
            yield start, start + count
            if timer:
                timer()
                self._learn(work * count / groups, time.perf_counter() - began)
            start += count

    def _learn(self, work: float, seconds: float) -> None:
        self.allowance = max(self.allowance, work * min(TARGET_SECONDS / seconds, 32))
        self._timed = max(self._timed, 1.5 * work)
        # A slice too small to fill the device, or one that compiles, says little: it takes two.
        self._settled = seconds > TARGET_SECONDS / 2 and self._slow
        self._slow = seconds > TARGET_SECONDS / 2
