"""What the benchmark asks of a library that it compares with, and NumPy as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from .check import Sample
from .report import Timing
from .suite import Case, Operands
from .timing import SCRATCH, THOROUGH, Effort, Loops, Work, loop_seconds, median_seconds, wall_clock


class Peer(ABC):
    name: str
    #: Its version and hardware, for the report.
    detail: str
    on_gpu: bool

    def __init__(self, cold: bool, effort: Effort = THOROUGH) -> None:
        """`cold` evicts the operands from the cache before each timed call."""
        self._cold, self._effort = cold, effort

    @cached_property
    def loops(self) -> Loops:
        return Loops()

    def time(self, case: Case, ours: Operands, sample: Sample, dtype: str) -> Timing:
        """The sample is of our operands, so passing it also shows that the data is the same."""
        return self.time_work(self.product(case, self.operands(case, ours, dtype)), sample)

    def time_work(self, work: Callable[[], Any], sample: Sample) -> Timing:
        measure = partial(self.measure, work, before=self.evict if self._cold else None)
        seconds = median_seconds(measure, self.on_gpu, self._effort)
        outputs = self.fetch(sample.outputs(work()))
        correct = sample.is_close(outputs, outputs.itemsize == 2)
        timing = Timing(seconds=seconds, correct=correct)
        self.loops.add(timing, partial(loop_seconds, work, self.synchronize, seconds, self._effort))
        return timing

    @abstractmethod
    def dtype_for(self, dtype: str) -> str:
        """The type in which it best multiplies values of `dtype`."""

    @abstractmethod
    def operands(self, case: Case, ours: Operands, dtype: str) -> Operands:
        """The values of ours in its own arrays, with the same layouts."""

    @abstractmethod
    def product(self, case: Case, operands: Operands) -> Callable[[], Any]:
        """A call that writes to the same result each time, as ours does, and returns it."""

    @abstractmethod
    def round_trip(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """NumPy in, NumPy out."""

    @abstractmethod
    def fetch(self, array: Any) -> np.ndarray: ...

    @abstractmethod
    def evict(self) -> None: ...

    @abstractmethod
    def measure(self, work: Work, repeats: int, before: Work | None) -> list[float]: ...

    @abstractmethod
    def synchronize(self) -> None: ...


class NumPy(Peer):
    name = "NumPy"
    detail = f"NumPy {np.__version__} on the CPU"
    on_gpu = False

    def dtype_for(self, dtype: str) -> str:
        # BLAS has no 16-bit types, and NumPy's own loop for them is no yardstick.
        return "float64" if dtype == "float64" else "float32"

    def operands(self, case: Case, ours: Operands, dtype: str) -> Operands:
        return Operands(*(x.numpy().astype(dtype, copy=False) for x in (ours.a, ours.b)))

    def product(self, case: Case, operands: Operands) -> Callable[[], Any]:
        a, b = operands.a, operands.b[:, 0] if case.gemv else operands.b
        out = np.zeros(case.result, a.dtype)
        return partial(np.matmul, a, b, out=out)

    def round_trip(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(a @ b)

    def fetch(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def evict(self) -> None:
        self._scratch @ self._scratch[0]

    def measure(self, work: Work, repeats: int, before: Work | None) -> list[float]:
        return wall_clock(work, repeats, before)

    def synchronize(self) -> None:
        """Its calls have ended by the time they return."""

    @cached_property
    def _scratch(self) -> np.ndarray:
        # Not zeros, whose pages the system maps to a single one.
        return np.ones(SCRATCH, np.float32)
