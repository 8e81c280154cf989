"""anygemm on one device, as the benchmark drives it."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from ... import api
from ...array import Array, Packed
from ...backends.cpu import narrow
from ...backends.gpu.device import Gpu
from ...backends.gpu.families.direct import Direct
from ...backends.gpu.families.tiled import Tiled
from ...backends.gpu.family import Config
from ...backends.gpu.launch import Kernel, Launch
from ...backends.gpu.mode import Choice
from ...core.backend import Backend, Tensor
from ...core.dtypes import ITEMSIZE, NUMPY
from ...core.layout import Layout, Shape
from ...core.modes import MODES
from ...core.problem import Numerics, describe
from ...device import Device
from ...runtime.discovery import HOST
from ...spec import reference
from . import quantised
from .check import Sample
from .report import Timing
from .suite import Case, Operands
from .timing import GPU_SWEEPS, SCRATCH, THOROUGH, Effort, Loops, Work, loop_seconds, median_seconds

#: The kernels that tutorials and other portable libraries stop at.
CLASSIC: dict[str, Config] = {
    "16x16": Tiled(16, 16, 16, 1, 1),
    "64x64 4x4": Tiled(64, 64, 8, 4, 4),
    "direct 8x4": Direct(1),
}
_SWEEPS = ("fast", "exact")


class Subject:
    def __init__(self, backend: Backend, mode: str, effort: Effort = THOROUGH) -> None:
        self.backend = backend
        self.device = Device(backend)
        self.mode, self.effort = mode, effort
        self.loops = Loops()
        self._dtype = MODES[mode].usual_dtype
        self._flops_per_second = self._arithmetic_speed()
        self._bytes_per_second = self._memory_speed()
        #: A device that reads slower than this is not waiting for its memory.
        self.cold = self._bytes_per_second > 4e9
        self._sweeps = self._make_sweeps() if self.cold else {}
        self.evict = self._sweeps.get("exact")

    def fits(self, case: Case, seconds: float) -> bool:
        """Whether the device holds a product, and is likely to finish it in that time."""
        estimate = max(case.flops / self._flops_per_second, case.nbytes / self._bytes_per_second)
        return estimate <= seconds and case.largest_array <= self.backend.largest_array

    def random(self, shape: Shape, seed: int, dtype: str = "float32") -> Array:
        return api.asarray(api.random(shape, seed, device=self.device), dtype=dtype)

    def operands(self, case: Case) -> Operands:
        """A quantised b comes as its values in a's type."""
        if case.format:
            weight = quantised.seeded(case.format, case.k, case.n)
            values = weight.values.astype(NUMPY[case.dtype])[weight.columns]
            return case.operands(self.random, api.asarray(values, device=self.device).mT)
        operands = case.operands(self.random)
        if not case.softmax:
            return operands
        rows = np.asarray(
            sharp_softmax(operands.a.shape), order="F" if case.layout[0] == "T" else "C"
        )
        return operands._replace(a=api.asarray(rows, dtype=case.dtype, device=self.device))

    def compile(self, cases: Iterable[Case]) -> None:
        """The kernels of these products, side by side, since a driver's compiler takes one core."""
        if not isinstance(gpu := self.backend, Gpu):
            return

        def hollow(shape: Shape, _: int, dtype: str) -> Array:
            return Array._of(Tensor(gpu, None, Layout.dense(dtype, shape)))

        launches: dict[Kernel, Launch] = {}
        for case in cases:
            a, b = (x._tensor.layout for x in case.operands(hollow)[:2])
            out = Layout.dense(case.dtype, case.result)
            plan = gpu.plan(describe(a, b, out, None, None, Numerics(self.mode), False))
            launches |= {launch.kernel: launch for launch in plan.launches}
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            # A kernel that fails here fails again in its product, which knows what to do about it.
            wait([pool.submit(gpu.prepare, launch) for launch in launches.values()])
        finally:
            pool.shutdown(cancel_futures=True)

    def time(
        self, case: Case, operands: Operands, sample: Sample, config: Config | None = None
    ) -> Timing:
        """With a `config`, every launch uses that kernel. A packed b brings its own mode."""
        a, b, bias = operands
        mode = b.mode if isinstance(b, Packed) else self.mode
        # Noise, or a kernel that writes nothing would pass on the last one's result.
        out = self.random(case.result, 4, case.dtype)
        product, b = (api.gemv, b[:, 0]) if case.gemv else (api.matmul, b)
        activation = "gelu" if case.gelu else None
        work = partial(product, a, b, bias=bias, activation=activation, mode=mode, out=out)
        forced: Callable[[], Any] = nullcontext
        if config and isinstance(self.backend, Gpu):
            forced = partial(self.backend.force, Choice(config))

        def loop() -> float:
            with forced():
                work()  # Forcing has made the back end forget its plan.
                return loop_seconds(work, self.backend.synchronize, seconds, self.effort)

        with forced():
            measure = partial(self.backend.measure, work, before=self._evict_for(a, b, out, mode))
            seconds = median_seconds(measure, self.backend.accelerated, self.effort)
        correct = sample.matches(sample.outputs(out).numpy(), mode)
        self.loops.add(timing := Timing(seconds=seconds, correct=correct), loop)
        return timing

    def _evict_for(self, a: Array, b: Array | Packed, out: Array, mode: str) -> Work | None:
        """On the product's own threads, as BLAS's spin after a call and would hold the cores."""
        if mode == "fast" and self.backend is HOST:
            left, right, result = (x._tensor.layout for x in (a, b, out))
            if not narrow.is_compiled(describe(left, right, result, None, None, Numerics(), False)):
                return self._sweeps.get("fast")
        return self._sweeps.get("exact")

    def _make_sweeps(self) -> dict[str, Work]:
        """Reads of a scratch matrix, which push all else out of the cache and dirty none.

        On the CPU, "fast" runs on BLAS's threads and "exact" on ours.
        """
        backend, (rows, cols) = self.backend, SCRATCH
        rows = min(rows, backend.largest_array // (4 * cols))
        a, x = backend.random((rows, cols), 5), backend.random((cols,), 6)
        out = backend.empty(Layout.dense("float32", (rows,)))
        problem = describe(a.layout, x.layout, out.layout, None, None, Numerics(), False)
        buffers = {"a": a.buffer, "b": x.buffer, "out": out.buffer}
        if not isinstance(backend, Gpu):
            problems = {it: problem._replace(numerics=Numerics(it, gemv=True)) for it in _SWEEPS}
            return {mode: partial(backend.run, it, buffers) for mode, it in problems.items()}
        # Planned now, so that forcing a kernel on the product does not force it on this.
        once = partial(backend.run_plan, backend.build(backend.plan(problem)), buffers)
        return dict.fromkeys(_SWEEPS, lambda: [once() for _ in range(GPU_SWEEPS)])

    def _arithmetic_speed(self) -> float:
        for side in (64, 256, 1024):
            a = self.random((side, side), 1, self._dtype)
            seconds = self._best(partial(api.matmul, a, a, mode=self.mode))
            if seconds > 5e-3:
                break
        return 2 * side**3 / seconds

    def _memory_speed(self) -> float:
        a = self.random((512, SCRATCH[1]), 1, self._dtype)
        x = self.random(SCRATCH[1:], 2, self._dtype)
        size = ITEMSIZE[self._dtype] * math.prod(a.shape)
        return size / self._best(partial(api.gemv, a, x, mode=self.mode))

    def _best(self, work: Work) -> float:
        return max(min(self.backend.measure(work, 4)), 1e-9)


def sharp_softmax(shape: Shape) -> np.ndarray:
    """Rows that sum to 1, with entries spread evenly in magnitude down to about 1e-40."""
    span = 40 * math.log(10)
    span -= math.log(max(1, shape[-1] / span))  # what dividing by the sum takes off
    weights = reference.random(shape, 1)
    weights -= 1
    weights *= span / 2
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights
