"""How often a product runs, and which of its times counts."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

Work = Callable[[], object]

#: A matrix that is larger than any GPU's cache: 128 MiB of float32.
SCRATCH = (8192, 4096)
#: On a GPU the scratch matrix is read several times, so that the device is still busy when the
#: host has launched the product. Otherwise the launch would be timed too.
GPU_SWEEPS = 3


class Effort(NamedTuple):
    """How long each product is timed for."""

    most_repeats: int
    loops: int
    #: The length of one loop.
    loop_seconds: float


THOROUGH = Effort(21, 3, 0.015)
#: For hundreds of shapes, where the spread of the ratios counts and not each one's last digit.
BRIEF = Effort(5, 3, 0.003)


def median_seconds(measure: Callable[[int], list[float]], steady: bool, effort: Effort) -> float:
    """`measure(n)` times n calls. A `steady` timer, as a GPU's is, needs fewer of them."""
    measure(1)  # compiles and allocates
    start = time.perf_counter()
    seconds = measure(1)
    wall = time.perf_counter() - start
    if wall < 1:
        seconds = measure(min(effort.most_repeats, max(3, int((0.06 if steady else 0.2) / wall))))
    # A coarse timer can read 0.
    return max(statistics.median(seconds), 1e-9)


def loop_seconds(work: Work, wait: Work, seconds: float, effort: Effort) -> float:
    """The wall clock's time for each of many calls in a row, with one `wait` after the last.

    A call takes the device about `seconds`. Where the host is slower, the clock ends the loop.
    """
    most = max(round(effort.loop_seconds / seconds), 3 if seconds < 0.1 else 1)
    found = []
    for _ in range(effort.loops if seconds < effort.loop_seconds else 1):
        wait()
        calls, start = 0, time.perf_counter()
        while calls < most and (calls < 3 or time.perf_counter() - start < effort.loop_seconds):
            work()
            calls += 1
        wait()
        found.append((time.perf_counter() - start) / calls)
    return statistics.median(found)


class Loops:
    """Holds loops back until every side has had its single calls.

    A loop of large products takes a card to its power limit, and would slow the next side's calls.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[Any, Callable[[], float]]] = []

    def add(self, timing: Any, loop: Callable[[], float]) -> None:
        """`run` will give the timing its "loop_seconds"."""
        self._waiting.append((timing, loop))

    def run(self) -> None:
        while self._waiting:
            timing, loop = self._waiting.pop(0)
            timing["loop_seconds"] = loop()


def wall_clock(work: Work, repeats: int, before: Work | None = None) -> list[float]:
    seconds = []
    for _ in range(repeats):
        if before:
            before()
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds
