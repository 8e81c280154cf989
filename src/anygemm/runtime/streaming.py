"""Runs a product that a device cannot take whole, block by block.

Each operand stays where it is: on the host, or on the device in more buffers than a kernel can
bind. A block uses it in place if it can, and else a copy of just the part that it needs.
"""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from ..core import partition
from ..core.backend import Backend, Tensor
from ..core.errors import OutOfMemoryError
from ..core.layout import Layout
from ..core.problem import Problem

Progress = Callable[[int, int], None]

#: Larger blocks gain nothing, and their copies take memory on the host too.
LARGEST_BUDGET = 2 << 30
#: A copy within the device is small, so that most of an array is used in place.
GATHERED = 32 << 20
#: With a progress bar, a block has at most this many operations.
REPORTED_FLOPS = {False: 1 << 34, True: 1 << 43}


class Stream:
    def __init__(
        self,
        backend: Backend,
        problem: Problem,
        tensors: Mapping[str, Tensor],
        progress: Progress | None = None,
    ) -> None:
        """`problem` describes `tensors` where they lie. Nothing runs yet."""
        self._backend = backend
        self.problem = problem
        self._tensors = tensors
        self._progress = progress
        self._done = 0
        self._most_flops = REPORTED_FLOPS[backend.accelerated] if progress else sys.maxsize
        self._workspace = lru_cache(None)(backend.workspace)
        self._feeders: dict[str, Callable[[Any], Tensor]] = {}
        #: The last copy of each input, which the next block may want again.
        self._kept: dict[str, tuple[Layout, Tensor]] = {}

    def budget(self) -> int:
        # A pool rounds sizes up by as much as a sixteenth.
        return min(self._backend.room() // 17 * 16, LARGEST_BUDGET)

    def blocks(self, problem: Problem, budget: int) -> Iterator[tuple[Problem, int]]:
        def fits(block: Problem, step: int) -> bool:
            brief = block.flops <= self._most_flops or max(block.m, block.n) <= 256
            return brief and self._needs(block, step, budget) <= budget

        return partition.blocks(problem, fits, self._backend.cuts_k(problem))

    def run(self) -> None:
        with self._backend.turn:
            if self._backend.memory_used() > self._backend.room():
                # Arrays in dead reference cycles could leave room for only tiny blocks.
                gc.collect()
            self._run(self.problem, self.budget())

    def placed(self, block: Problem, step: int) -> Problem:
        """A block's first part as the kernels will see it."""
        part = block.terms(0, step)
        for role, _ in block.matrices():
            layout = part.layout(role)
            there = self._in_place(role, layout)
            part = part.placed(role, there.layout if there else self._copy_layout(role, layout))
        return part._replace(in_place=block.in_place and self._is_direct(block))

    def _run(self, problem: Problem, budget: int) -> None:
        for block, step in self.blocks(problem, budget):
            try:
                self._block(block, step)
            except OutOfMemoryError as error:
                failure = str(error)
            else:
                self._done += block.batch_size * block.m * block.n
                if self._progress:
                    whole = self.problem
                    self._progress(self._done, whole.batch_size * whole.m * whole.n)
                continue
            # Nothing that the block reads has changed, so it can start again in smaller blocks.
            self._kept.clear()
            self._feeders.clear()
            self._backend.empty_cache()
            needs = self._needs(block, step, sys.maxsize)
            if next(self.blocks(block, min(needs, budget) // 2)) == (block, step):
                raise OutOfMemoryError(
                    f"{self.problem} does not fit on {self._backend.id} even in blocks of "
                    f"{block.m} x {step} x {block.n}: {failure}"
                )
            self._run(block, min(needs, budget) // 2)

    def _block(self, block: Problem, step: int) -> None:
        backend, wanted = self._backend, block.layout("out")
        direct = self._in_place("out", wanted)
        out = direct or backend.empty(self._copy_layout("out", wanted))
        placed = block.placed("out", out.layout)._replace(in_place=block.in_place and bool(direct))
        placed, buffers = self._fetch(placed, ("c", "bias"))
        buffers["out"] = out.buffer
        if step == block.k:
            placed, inputs = self._fetch(placed, ("a", "b"))
            backend.run(placed, buffers | inputs)
        else:
            backend.run_in_parts(placed, step, lambda part: self._fetch(part, ("a", "b")), buffers)
        if direct is None:
            target = self._tensors["out"].view(wanted)
            if target.backend is backend:
                backend.copy(out, target)
            else:
                backend.download_into(out, target.backend.download(target))

    def _fetch(self, part: Problem, roles: tuple[str, ...]) -> tuple[Problem, dict[str, Any]]:
        """Bring those operands within reach of the kernels."""
        buffers = {}
        for role in roles:
            if getattr(part, role) is not None:
                layout = part.layout(role)
                tensor = self._in_place(role, layout) or self._copy(role, layout)
                part, buffers[role] = part.placed(role, tensor.layout), tensor.buffer
        return part, buffers

    def _copy(self, role: str, layout: Layout) -> Tensor:
        if role not in self._kept or self._kept[role][0] != layout:
            self._kept.pop(role, None)
            source = self._tensors[role].view(layout)
            if source.backend is self._backend:
                copy = self._backend.empty(layout.compact())
                self._backend.copy(
                    source.view(layout.distinct()), copy.view(copy.layout.distinct())
                )
            else:
                if role not in self._feeders:
                    self._feeders[role] = self._backend.feeder()
                copy = self._feeders[role](source.backend.download(source))
            self._kept[role] = layout, copy
        return self._kept[role][1]

    def _in_place(self, role: str, layout: Layout) -> Tensor | None:
        tensor = self._tensors[role]
        return self._backend.reach(tensor.view(layout)) if tensor.backend is self._backend else None

    def _is_direct(self, block: Problem) -> bool:
        return self._in_place("out", block.layout("out")) is not None

    def _copy_layout(self, role: str, layout: Layout) -> Layout:
        return Layout.dense(layout.dtype, layout.shape) if role == "out" else layout.compact()

    def _needs(self, block: Problem, step: int, budget: int) -> int:
        """The bytes that a block takes on the device, or any figure above `budget` if too many."""
        backend, total = self._backend, 0
        # Each part is judged as the first is, but one that spans two buffers must be copied.
        for role, matrix in block.matrices():
            if self._in_place(role, block.layout(role)) and backend.holds_data:
                continue
            if matrix.format.encoding and not self._in_place(role, block.layout(role)):
                return sys.maxsize  # Its columns are cut until they lie in one buffer.
            size = block.terms(0, step).layout(role).compact().footprint()
            gathered = self._tensors[role].backend is backend and backend.holds_data
            if size > min(backend.largest_array, GATHERED if gathered else sys.maxsize):
                return sys.maxsize
            # An input is copied while the last copy is in use.
            total += size if role == "out" else 2 * size
        if total > budget:
            return total
        first = self.placed(block, step).map(lambda _, x: x._replace(offset=x.offset % 8))
        return total + self._workspace(first, block.k)
