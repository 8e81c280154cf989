"""What the back ends of the portable kernels share: pages, proofs, pacing and a lost device."""

import gc
import sys
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ...core import memory
from ...core.backend import Tensor
from ...core.errors import DeviceError, OutOfMemoryError, too_large
from ...core.layout import Layout, Shape
from ...formulas.rows import Job
from ..gpu.chooser import Profile
from ..gpu.copies import plan_random
from ..gpu.device import Gpu, Program
from ..gpu.families import Space
from ..gpu.families.plain import Integer
from ..gpu.family import Config, Limits
from ..gpu.launch import Kernel, Launch, Plan
from ..gpu.pool import Buffer
from ..gpu.unshielded import Queue
from . import formulas, halves, pages, probe
from .batches import Batches
from .dispatching import Dispatcher
from .host_bytes import HostBytes
from .pacing import Pace
from .pages import Pages
from .steps import Step


class _Errors:
    """Turns a driver's errors into the library's."""

    def __init__(self, kind: type[Exception], explain: Callable[[str], DeviceError]) -> None:
        self._kind, self._explain = kind, explain

    def __enter__(self) -> None:
        """There is no context to enter."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, self._kind):
            raise self._explain(" ".join(str(error).split())) from error


class PortableGpu(Gpu):
    """A subclass opens its device as the cached property `_device`, and supplies a pool, a queue,
    a dispatcher, and copies over the bus to and from one of the pool's buffers."""

    #: The most that the device could hold, which serves to refuse the absurd at once.
    _capacity: int
    #: The limit on memory where the user has set none.
    _cap: int | None = None

    def __init__(
        self, profile: Profile, limits: Limits, space: Space, errors: type[Exception]
    ) -> None:
        """`errors` is what the driver raises."""
        context = _Errors(errors, self._failed)
        super().__init__(profile, limits, space, context, arithmetic="flushing")
        self._proofs = probe.Proofs(self)
        self.pace = Pace(self.accelerated)

    @property
    @abstractmethod
    def _queue(self) -> Batches: ...

    @property
    @abstractmethod
    def _dispatcher(self) -> Dispatcher: ...

    @abstractmethod
    def _is_lost(self) -> bool: ...

    @abstractmethod
    def _write(self, raw: Any, data: HostBytes) -> None: ...

    @abstractmethod
    def _read(self, raw: Any, start: int, data: HostBytes) -> None: ...

    def empty(self, layout: Layout, nbytes: int = 0) -> Tensor:
        if not layout.format.encoding or layout.footprint() <= self.largest_array:
            return super().empty(layout, nbytes)
        try:
            with self.session:
                size = pages.page_size(layout, self.largest_array)
                return Tensor(self, self._pages(layout.footprint(), size), layout)
        except OutOfMemoryError as error:
            raise too_large(layout, str(error)) from None

    def allocate(self, nbytes: int) -> Buffer | Pages:
        if nbytes <= self.largest_array:
            return self._pool.take(nbytes)
        return self._pages(nbytes, self.largest_array)

    def room(self) -> int:
        with self.session:
            in_use = self._pool.in_use if self._is_open() else 0
        return min(memory.limit() or self._cap or sys.maxsize, self._capacity) - in_use

    def has_room(self, nbytes: int) -> bool:
        return not (memory.limit() or self._cap) or nbytes <= self.room()

    def memory_used(self) -> int:
        with self.session:
            return self._pool.held if self._is_open() else 0

    def synchronize(self) -> None:
        with self.session:
            if self._is_open():
                self._queue.submit(0)

    def empty_cache(self) -> None:
        with self.session:
            if self._is_open():
                self._pool.trim(0)
                self._queue.drop_staging()

    def encode(self, launch: Launch, pipeline: Any) -> Step:
        return Step.of(launch, pipeline)

    def launch(self, step: Step, buffers: Mapping[str, Buffer]) -> None:
        self._dispatcher.launch(step, buffers)

    def reach(self, tensor: Tensor) -> Tensor | None:
        return pages.reach(tensor)

    def write(self, buffer: Buffer | Pages, data: np.ndarray) -> None:
        for page, _, part in pages.runs(buffer, 0, data.nbytes):
            self._write(page.raw, HostBytes(data)[part])

    def read(self, buffer: Buffer | Pages, start: int, data: np.ndarray) -> None:
        for page, first, part in pages.runs(buffer, start, data.nbytes):
            self._read(page.raw, first, HostBytes(data)[part])

    def copy(self, source: Tensor, target: Tensor) -> None:
        if target.layout.size:
            for near, far in pages.pairs(source, target):
                super().copy(near, far)

    def _prepare_job(self, job: Job) -> Program:
        has_halves = any(place.dtype == "float16" for place in job.rows.program.places)
        return self.build(formulas.plan(job, has_halves and self._converts_halves))

    @cached_property
    def _converts_halves(self) -> bool:
        return halves.are_converted_right(self)

    def random(self, shape: Shape, seed: int) -> Tensor:
        tensor = self.empty(Layout.dense("float32", shape))
        for page, _, part in pages.runs(tensor.buffer, 0, tensor.layout.nbytes):
            plan = plan_random((part.stop - part.start) // 4, seed, part.start // 4)
            self.run_plan(plan, {"out": page})
        return tensor

    def overlaps(self, first: Tensor, second: Tensor) -> bool:
        # Drivers track whole buffers, so disjoint views of one count too.
        return first.buffer is second.buffer

    def is_free(self, buffer: Buffer, others: Iterable[Buffer]) -> bool:
        return buffer not in others

    def configs(self, mode: str) -> list[Config]:
        return super().configs(mode) + ([Integer()] if mode == "exact" else [])

    def unproven(self, plan: Plan) -> Kernel | None:
        return super().unproven(plan) or self._proofs.first_failure(plan)

    def give_up(self, kernel: Kernel) -> None:
        # If it is right apart from underflow, the fault is in how the whole device flushes.
        if kernel.arithmetic == "flushing" and self._proofs.holds(kernel, "guarded"):
            self.target = self.target._replace(arithmetic="guarded")
            return
        super().give_up(kernel)
        if len(self.target.distrusted) == 1 and kernel.guard:
            warnings.warn(
                f"the driver of {self.id} ({self.name}; {self.driver}) changes float arithmetic in "
                f"'{kernel.config}', so exact mode does without that kernel and any like it: the "
                "same bits, but slower. Please report the output of `anygemm verify`.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _unshielded(self, program: Program, pooled: Collection[str]) -> Queue:
        return self._dispatcher.unshielded(program.steps, self.session)

    def _pages(self, nbytes: int, size: int) -> Pages:
        if nbytes > self.room():
            gc.collect()  # As the pool does before it gives up.
        if nbytes > self.room():
            raise memory.exhausted(nbytes, self._pool.in_use)
        return Pages([self._pool.take(min(size, left)) for left in range(nbytes, 0, -size)], size)

    def _is_open(self) -> bool:
        return "_device" in vars(self)

    def _close(self) -> None:
        """Drop all that belongs to the open device, so that the next call opens it again."""
        for name in ("_device", "_queue", "_pool", "_dispatcher"):
            vars(self).pop(name, None)
        self.pipelines.clear()
        self.forget_programs()

    def _failed(self, reason: str) -> DeviceError:
        if not self._is_lost():
            return DeviceError(
                f"{self.id} ({self.name}; {self.driver}) refused some work: {reason}"
            )
        self._close()
        return DeviceError(
            f"{self.id} ({self.name}) was lost, and its arrays with it; "
            f"the next call opens it again ({reason})"
        )
