"""One NVIDIA card as a back end: opens it, compiles kernels and queues launches."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...core import dlpack, memory
from ...core.backend import ALIGNMENT, Tensor
from ...core.dtypes import ITEMSIZE
from ...core.errors import DeviceError
from ...core.layout import Layout
from ...core.problem import Problem
from ...formulas import program as formula_program
from ...formulas.rows import Job, Rows
from ..gpu import families
from ..gpu.device import Gpu, Program
from ..gpu.families.quantise import TeamQuantise
from ..gpu.family import Limits
from ..gpu.launch import Kernel, Launch
from ..gpu.pool import Buffer
from ..gpu.unshielded import Queue
from . import compiler, formulas, launches, profiles, source, unshielded
from .driver import Card, Context, checked, cu
from .feeder import Feeder
from .graphs import Capture, Workspace
from .launches import Step
from .memory import Block, Blocks, Loans
from .streams import DEFAULT, Timeline
from .teams import Teams
from .transfers import CHUNK, Transfers

#: What a consumer passes for a stream when it will see to the order itself.
_NO_STREAM = -1


class Cuda(Gpu):
    dtypes = ("float16", "bfloat16", "float32", "float64")
    accelerated = True

    def __init__(self, card: Card, number: int, *, like: int | None = None) -> None:
        """With `like`, it runs the kernels of an older compute capability, through their PTX."""
        self.card = card
        self.id = f"cuda:{number}"
        self.name = card.name
        major, minor = divmod(checked(cu.cuDriverGetVersion()) // 10, 100)
        self.driver = "CUDA, driver {}.{}, NVRTC {}.{}".format(major, minor, *compiler.version())
        self.largest_array = card.memory_bytes
        self.dlpack_device = (dlpack.CUDA, card.ordinal)
        self._capability = like or card.capability
        self._architecture = f"compute_{like}" if like else compiler.target(card.capability)
        self._context = Context(card)
        self._capture: Capture | None = None
        self._formula = lru_cache(4096)(self._load_formula)
        self._functions: dict[str, Any] = {}
        super().__init__(
            profiles.for_card(self._capability, card.multiprocessors, card.bandwidth),
            Limits(1024, card.shared_bytes, component_stores=True),
            families.space("cuda", self._capability),
            self._context,
            arithmetic="rounded",
            quantiser=TeamQuantise,
        )
        #: The operations of a fifth of a second in float32, at a low clock.
        self._burst = card.multiprocessors * 6e10

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline()

    @cached_property
    def _pool(self) -> Blocks:
        return Blocks(self.card, self._timeline)

    @cached_property
    def _loans(self) -> Loans:
        return Loans(self._timeline)

    @cached_property
    def _transfers(self) -> Transfers:
        return Transfers()

    @contextmanager
    def on_stream(self, handle: int, workspace: Workspace | None = None) -> Iterator[None]:
        """Queue this thread's work on another library's stream. Other threads wait meanwhile.

        With a `workspace`, that library may be capturing the stream's work in a graph.
        """
        with self.session:
            if capture := handle and workspace and Capture.on(handle, workspace):
                outer, self._capture = self._capture, capture
                try:
                    with self._timeline.aside(handle):
                        yield
                finally:
                    self._capture = outer
                return
            previous = self._timeline.handle
            self._timeline.switch(handle or DEFAULT)
            try:
                yield
            finally:
                self._timeline.switch(previous)

    def allocate(self, nbytes: int) -> Buffer:
        if self._capture:
            raise DeviceError(
                "anygemm cannot pack a weight or probe a kernel while a CUDA graph is being "
                "captured; make the same call once before the capture"
            )
        if nbytes > self.largest_array:
            raise memory.exhausted(nbytes, self._pool.in_use)
        self._loans.settle()
        return self._pool.take(nbytes)

    def room(self) -> int:
        with self.session:
            in_use = self._pool.in_use
            free = int(cu.cuMemGetInfo()[1] or 0) + self._pool.held - in_use
        return min((memory.limit() or sys.maxsize) - in_use, free)

    def has_room(self, nbytes: int) -> bool:
        # Asking the driver takes longer than a small copy does.
        small = memory.limit() is None and nbytes < self.largest_array // 64
        return small or nbytes <= self.room()

    def write(self, buffer: Buffer, data: np.ndarray) -> None:
        if data.nbytes > CHUNK:
            self._transfers.write(buffer.raw.address, data, self._timeline.stream())
            return
        data = np.ascontiguousarray(data)
        address = data.ctypes.data
        checked(
            cu.cuMemcpyHtoDAsync(buffer.raw.address, address, data.nbytes, self._timeline.stream())
        )
        # The driver has read ordinary memory by now, but memory that it knows is read later.
        kind = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        if checked(cu.cuPointerGetAttributes(1, [kind], address))[0]:
            self._timeline.wait()

    def read(self, buffer: Buffer, start: int, data: np.ndarray) -> None:
        self._timeline.catch_up()
        stream = self._timeline.stream()
        if data.nbytes > CHUNK:
            self._transfers.read(buffer.raw.address + start, data, stream)
            return
        dense = data if data.flags.c_contiguous else np.empty(data.shape, data.dtype)
        source = buffer.raw.address + start
        checked(cu.cuMemcpyDtoHAsync(dense.ctypes.data, source, data.nbytes, stream))
        self.synchronize()
        if dense is not data:
            data[...] = dense

    def feeder(self) -> Callable[[np.ndarray], Tensor]:
        with self.session:
            return Feeder(self, self._timeline, self._transfers)

    def longest_launch(self, problem: Problem) -> float:
        if problem.numerics.mode == "tensor" and not self._native_configs():
            return self._burst / 8
        weak = problem.sums == "float64" and profiles.has_weak_float64(self._capability)
        return self._burst / (32 if weak else 1)

    def overlaps(self, first: Tensor, second: Tensor) -> bool:
        one, other = first.buffer.raw, second.buffer.raw
        if one.address + one.size <= other.address or other.address + other.size <= one.address:
            return False
        (low, high), (start, stop) = _extent(first), _extent(second)
        return low < stop and start < high

    def is_free(self, buffer: Buffer, others: Iterable[Buffer]) -> bool:
        block = buffer.raw
        start, stop = block.address, block.address + block.size
        for other in others:
            if start - other.raw.size < other.raw.address < stop:
                return False
        return bool(block.writable)

    def writable(self, tensor: Tensor) -> bool:
        return bool(tensor.buffer.raw.writable)

    def borrow(self, producer: Any, role: str) -> Tensor:
        with self.session:
            self._loans.settle()
            loan = dlpack.borrow(producer, role, self._timeline.handle)
            if not loan.layout.size:
                return self.empty(loan.layout)
            block, layout = _locate(loan.address, loan.layout)
            block.writable, block.owner = loan.writable, loan.owner
            return Tensor(self, self._loans.take(block), layout)

    def tensor_at(self, address: int, layout: Layout) -> Tensor:
        """In memory that its owner keeps alive, and reuses in the order of the current stream."""
        block, layout = _locate(address, layout)
        return Tensor(self, block, layout)

    def buffer_at(self, address: int) -> Block:
        """The same for a kernel that needs neither alignment nor a size."""
        return Block(address, 0)

    def borrow_at(self, address: int, size: int, owner: object) -> Buffer:
        """`borrow`'s buffer, for a tensor with no negative stride that is ready for our stream."""
        return self._loans.take(Block(address - address % ALIGNMENT, size, True, owner))

    def lend(self, tensor: Tensor, stream: int | None = None, **keywords: Any) -> Any:
        if stream is not None and (type(stream) is not int or stream < _NO_STREAM or stream == 0):
            raise ValueError(f"stream must be a CUDA stream's handle, 1, 2 or -1, not {stream!r}")
        block, layout = tensor.buffer.raw, tensor.layout
        with self.session:
            if stream != _NO_STREAM:
                self._timeline.precede(stream or DEFAULT)
            block.lent |= stream not in (None, DEFAULT)
        address = block.address + layout.offset * ITEMSIZE[layout.dtype]
        loan = dlpack.Loan(address, layout, block.writable, tensor.buffer)
        return dlpack.lend(loan, (dlpack.CUDA, self.card.ordinal), **keywords)

    def encode(self, launch: Launch, pipeline: Any) -> Step:
        return Step(launch, pipeline, self.card.multiprocessors)

    def compile(self, kernel: Kernel) -> Any:
        text = source.render(kernel, self._capability)
        image = compiler.image(text, self._architecture, unfused=kernel.arithmetic != "fused")
        with self.session:
            return launches.load(image, kernel)

    def formula(
        self, rows: Rows, stream: Callable[[], int], workspace: Workspace
    ) -> Callable[..., None]:
        """What queues it on another library's stream, over that library's memory."""
        with self.session:
            context = self._context.handle
        card = self._capability, self.card.multiprocessors
        return formulas.prepare(rows, self._formula, context, card, stream, workspace)

    def _prepare_job(self, job: Job) -> Program:
        return formulas.program(job, self._formula, self.card.multiprocessors)

    def _load_formula(self, program: formula_program.Program, teams: Teams) -> Any:
        text = teams.source(program, self._capability)
        if text not in self._functions:
            image = compiler.image(text, self._architecture)
            with self.session:
                self._functions[text] = launches.function_of(image, "rows")
        return self._functions[text]

    def launch(self, step: Step, buffers: Mapping[str, Buffer]) -> None:
        step.queue(buffers, self._timeline.stream())
        if self._capture:
            self._pool.keeper.keep(self._capture, buffers.values())
        else:
            self._timeline.pace(step.work / self._burst)

    def facts(self) -> dict[str, Any]:
        card = {name: x for name, x in self.card._asdict().items() if name != "handle"}
        return super().facts() | {"limits": card, "architecture": self._architecture}

    def synchronize(self) -> None:
        if self._is_open():
            with self.session:
                self._loans.settle()
                self._timeline.catch_up()
                self._timeline.wait()
                self._loans.settle()

    def memory_used(self) -> int:
        if not self._is_open():
            return 0
        with self.session:
            return self._pool.held

    def empty_cache(self) -> None:
        if self._is_open():
            with self.session:
                self.synchronize()
                self._pool.trim(0)

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None = None
    ) -> list[float]:
        with self.session:
            return self._timeline.measure(work, repeats, before)

    def _temporary(self, nbytes: int) -> Any:
        if not self._capture:
            return self.allocate(nbytes)
        address, owner = self._capture.workspace(nbytes)
        return Block(address, nbytes, owner=owner)

    def _unshielded(self, program: Program, pooled: Collection[str]) -> Queue:
        bursts = sum(step.work for step in program.steps) / self._burst
        context, timeline = self._context.handle, self._timeline
        return unshielded.queue(self, context, timeline, self._loans, program, pooled, bursts)

    def _rerun(
        self, epoch: int, program: Program, result_bytes: int, buffers: dict[str, Any], *stream: Any
    ) -> bool:
        with self.on_stream(*stream) if stream else self.session:
            if not self._capture:
                self._loans.settle()
            return super()._rerun(epoch, program, result_bytes, buffers)

    def _is_open(self) -> bool:
        return "_timeline" in vars(self)


def _locate(address: int, layout: Layout) -> tuple[Block, Layout]:
    """The block that holds an array whose element 0 is at the address, and its layout there."""
    size, (low, high) = ITEMSIZE[layout.dtype], layout.span()
    base = (address + low * size) // ALIGNMENT * ALIGNMENT
    offset = (address - base) // size
    return Block(base, (offset + high) * size), layout._replace(offset=offset)


def _extent(tensor: Tensor) -> tuple[int, int]:
    """The first address that a tensor touches, and one past the last."""
    block, layout = tensor.buffer.raw, tensor.layout
    size = ITEMSIZE[layout.dtype]
    low, high = (0, block.size // size) if layout.format.padded else layout.span()
    return block.address + low * size, block.address + high * size
