"""The host as a back end. A buffer is a flat NumPy array, and every call runs to its end."""

import os
import platform
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from ...core import dlpack, dtypes, host, interrupts
from ...core.backend import Again, Backend, Tensor
from ...core.errors import DeviceError, too_large
from ...core.formats import STRIDED
from ...core.layout import Layout, Shape
from ...core.problem import Problem
from ...core.quantised import Encoding
from ...core.selection import Selection
from ...formulas.rows import Job, Rows
from . import narrow, panels, plain, selecting
from .mode import Mode


def _mode(name: str) -> Mode:
    if name == "fast":
        return narrow.BLAS
    return plain.MODE if plain.is_needed() else _compiled(name)


def _mode_for(problem: Problem) -> Mode:
    name = problem.numerics.mode
    if name == "fast" and narrow.is_compiled(problem):
        return _compiled(name)
    if problem.b.format in panels.FORMATS and (name == "fast" or plain.is_needed()):
        return narrow.by_pieces(_mode(name), _expand)
    return _mode(name)


def _compiled(name: str) -> Mode:
    from .compiled import COMPILED  # late, because it loads LLVM

    return COMPILED[name]


def _expand(buffer: np.ndarray, layout: Layout) -> np.ndarray:
    if not narrow.has_kernels():
        return panels.values(buffer, layout)
    from .compiled import expand  # late, because it loads LLVM

    return expand(buffer, layout)


def _making(result: Layout | None, work: Callable[[dict[str, Any]], object]) -> Again:
    size, dtype = (result.size, dtypes.NUMPY[result.dtype]) if result else (0, None)

    def run(buffers: dict[str, Any]) -> bool:
        if result:
            try:
                buffers["out"] = np.empty(size, dtype)
            except MemoryError as error:
                interrupts.pass_on(error)
                return False
        work(buffers)
        return True

    return run


class Cpu(Backend):
    id = "cpu"
    name = f"{platform.machine()} CPU, {os.cpu_count()} threads"
    driver = f"NumPy {np.__version__}"
    dtypes = dtypes.FLOATS
    accelerated = False
    largest_array = sys.maxsize
    holds_data = False
    dlpack_device = (dlpack.CPU, 0)

    def __init__(self) -> None:
        self._job = lru_cache(4096)(lambda job: (self.formula(job.rows), job.names, job.shifts()))

    def empty(self, layout: Layout) -> Tensor:
        try:
            return Tensor(self, np.empty(layout.span()[1], dtypes.NUMPY[layout.dtype]), layout)
        except (MemoryError, ValueError):
            raise too_large(layout, "the host cannot allocate that") from None

    def upload(self, array: np.ndarray) -> Tensor:
        return Tensor(self, *host.flatten(array))

    def arrival(self, layout: Layout) -> Layout:
        return layout

    def download(self, tensor: Tensor) -> np.ndarray:
        return host.view(tensor.buffer, tensor.layout)

    @interrupts.ignoring_float_errors
    def copy(self, source: Tensor, target: Tensor) -> None:
        np.copyto(self.download(target), self.download(source), casting="unsafe")

    def apply(self, job: Job, values: Mapping[str, Any]) -> None:
        run, names, shifts = self._job(job)
        given = [values[name] for name in names]
        for at, shift in shifts.items():
            given[at] = given[at].ctypes.data + shift
        run(*given)

    def apply_again(self, job: Job, numbers: Mapping[str, Any], result: Layout | None) -> Again:
        return _making(result, lambda buffers: self.apply(job, {**numbers, **buffers}))

    def take(self, table: Tensor, indices: Tensor, target: Tensor) -> None:
        rows, wanted, out = map(self.download, (table, indices, target))
        found = wanted.view(np.uint32) < len(rows)
        out[found] = rows[wanted[found]]

    def overlaps(self, first: Tensor, second: Tensor) -> bool:
        if first.layout.format is not STRIDED or second.layout.format is not STRIDED:
            return False  # Nothing else can reach a packed weight's memory.
        return bool(np.may_share_memory(self.download(first), self.download(second)))

    def writable(self, tensor: Tensor) -> bool:
        return bool(tensor.buffer.flags.writeable)

    def lend(self, tensor: Tensor, **keywords: Any) -> Any:
        return dlpack.from_numpy(self.download(tensor), **keywords)

    def random(self, shape: Shape, seed: int) -> Tensor:
        from ...spec import reference  # late, because it loads ml_dtypes

        try:
            return self.upload(reference.random(shape, seed))
        except (MemoryError, ValueError):
            layout = Layout.dense("float32", shape)
            raise too_large(layout, "the host cannot allocate that") from None

    def formula(self, rows: Rows) -> Callable[..., None]:
        """What runs it, given an address or a number for each argument and result."""
        if plain.is_needed():
            raise DeviceError(
                "on the CPU this operation needs llvmlite, which is not installed; pip has no "
                "wheel of it for Intel Macs or for Windows on Arm, so there it must be built"
            )
        from . import formulas  # late, because it loads LLVM

        return formulas.prepare(rows)

    def pack(self, weight: Tensor, mode: str) -> Tensor:
        return _mode(mode).pack(weight) if weight.layout.size else weight.copy()

    def pack_blocks(self, blocks: np.ndarray, encoding: Encoding) -> Tensor:
        layout = Layout.dense("float32", (blocks.shape[1] * encoding.depth, len(blocks)))
        return Tensor(self, *panels.pack(blocks, layout, panels.QUANTISED[encoding]))

    def blocks(self, weight: Tensor) -> np.ndarray:
        return panels.columns(weight.buffer, weight.layout)

    def expand(self, weight: Tensor) -> Tensor:
        return self.upload(panels.values(weight.buffer, weight.layout))

    def unpack(self, weight: Tensor) -> np.ndarray:
        if weight.layout.format is panels.HALVES:
            return panels.values(weight.buffer, weight.layout)
        return super().unpack(weight)

    def run(self, problem: Problem, buffers: Mapping[str, Any]) -> None:
        _mode_for(problem).prepare(problem)(buffers)

    def select(self, selection: Selection, buffers: Mapping[str, Any]) -> None:
        selecting.select(selection, buffers, self.run)

    def again(self, problem: Problem, result: Layout | None) -> Again:
        return _making(result, _mode_for(problem).prepare(problem))

    def explain(self, problem: Problem) -> str:
        return _mode_for(problem).explain(problem)

    def synchronize(self) -> None:
        """Calls on the host have ended by the time they return."""

    def memory_used(self) -> int:
        """Host arrays belong to NumPy, and there is no pool."""
        return 0

    def empty_cache(self) -> None:
        """There is no pool."""
