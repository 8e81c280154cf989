"""What the library asks of a kind of device, and the handle to data that lives on one."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from . import memory
from .layout import Layout, Shape
from .problem import Problem
from .quantised import Encoding
from .selection import Selection

#: Brings a part's a and b to the device. Returns the part as it lies there, and their buffers.
Fetch = Callable[[Problem], tuple[Problem, dict[str, Any]]]
#: Computes one Problem on buffers by role, and adds "out" to them if it is to make the result.
#: It gives False, with nothing written, if its plan is out of date or memory is short.
Again = Callable[[dict[str, Any]], bool]

#: What `runtime.shortcuts` has learnt. A back end empties it when its plans go out of date.
known: dict[Hashable, Callable[..., Any]] = {}

#: A GPU's buffers start on multiples of this, so that a layout alone tells what is aligned.
ALIGNMENT = 32


class CannotTake(ValueError):
    """The kernel that was forced is not for this kind of product."""


class Tensor(NamedTuple):
    """A view of a buffer. Only its back end knows what the buffer is."""

    backend: "Backend"
    buffer: Any
    layout: Layout

    def view(self, layout: Layout) -> "Tensor":
        return Tensor(self.backend, self.buffer, layout)

    def to(self, backend: "Backend") -> "Tensor":
        return self if backend is self.backend else backend.upload(self.backend.download(self))

    def reshaped(self, shape: Shape) -> "Tensor":
        """A view if it can be."""
        layout = self.layout.reshape(shape)
        return self.copy().reshaped(shape) if layout is None else self.view(layout)

    def copy(self, dtype: str | None = None) -> "Tensor":
        """A new row-major tensor with the same values."""
        target = self.backend.empty(Layout.dense(dtype or self.layout.dtype, self.layout.shape))
        self.backend.copy(self, target)
        return target


class Backend(ABC):
    """One device. Making a Backend is cheap: the device is opened at its first use.

    Every method is safe to call from several threads. Work runs in the order of the calls, and
    only `download` and `synchronize` have to wait for it.
    """

    #: As users name it: "cpu", "webgpu:0".
    id: str
    name: str
    #: The interface and its version, for bug reports.
    driver: str
    #: Those that it multiplies.
    dtypes: tuple[str, ...]
    #: Real parallel hardware with memory of its own, as opposed to the host or an emulator.
    accelerated: bool
    #: Whether it is the card of an earlier device again, reached through another driver.
    is_repeat = False
    #: The most bytes of one array that a kernel can reach.
    largest_array: int
    #: Whether its memory is its own. If not, a limit on memory counts the operands in use too.
    holds_data = True
    #: Held for the whole of a product that is short of memory, so that threads do not starve.
    turn: AbstractContextManager[Any] = nullcontext()
    #: Its type and number in DLPack, if other libraries can share its memory.
    dlpack_device: tuple[int, int] | None = None

    def holds(self, dtype: str) -> bool:
        return dtype in self.dtypes or dtype == "int32"

    @abstractmethod
    def empty(self, layout: Layout) -> Tensor:
        """New memory for a layout that starts at offset 0."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Tensor:
        """A host array on this device, laid out as `arrival` says."""

    @abstractmethod
    def arrival(self, layout: Layout) -> Layout:
        """The layout that a host array has once it is uploaded."""

    @abstractmethod
    def download(self, tensor: Tensor) -> np.ndarray:
        """The values as a host array, which is a view if they are on the host already."""

    def download_into(self, tensor: Tensor, array: np.ndarray) -> None:
        np.copyto(array, self.download(tensor))

    def feeder(self) -> Callable[[np.ndarray], Tensor]:
        """`upload` for a run of blocks. Each is used only by work queued before the next call."""
        return self.upload

    def reach(self, tensor: Tensor) -> Tensor | None:
        """The same elements as a kernel can use them, or None if they span several buffers."""
        return tensor

    def room(self) -> int:
        """The bytes that can still be allocated, as far as is known."""
        return memory.limit() or sys.maxsize

    def has_room(self, nbytes: int) -> bool:
        """Whether it is worth trying to bring so many bytes from the host."""
        return True

    @abstractmethod
    def copy(self, source: Tensor, target: Tensor) -> None:
        """Copy between tensors of one shape that do not overlap, rounding to the target's type."""

    @abstractmethod
    def apply(self, job: Any, values: Mapping[str, Any]) -> None:
        """Run a `formulas.rows.Job`, given a buffer or a number for each of its names.

        It raises CannotTake, with nothing written, if the arrays have too many axes.
        """

    @abstractmethod
    def apply_again(self, job: Any, numbers: Mapping[str, Any], result: Layout | None) -> Again:
        """What `again` is to `run`."""

    @abstractmethod
    def take(self, table: Tensor, indices: Tensor, target: Tensor) -> None:
        """Copy rows of one to three axes to `target`. An index out of range is skipped."""

    @abstractmethod
    def overlaps(self, first: Tensor, second: Tensor) -> bool:
        """Whether a kernel may not read one while it writes the other."""

    def is_free(self, buffer: Any, others: Iterable[Any]) -> bool:
        """Whether it is plain, with no look at a layout, that it is writable and overlaps none."""
        return False

    def writable(self, tensor: Tensor) -> bool:
        return True

    def borrow(self, producer: Any, role: str) -> Tensor:
        """A view of another library's tensor on this device, in order after that's work on it."""
        raise BufferError(f"{self.id} cannot share memory")

    def lend(self, tensor: Tensor, **keywords: Any) -> Any:
        """A DLPack capsule that shares a tensor. The keywords are those of `__dlpack__`."""
        raise BufferError(f"{self.id} cannot share its memory; copy with .numpy()")

    @abstractmethod
    def random(self, shape: Shape, seed: int) -> Tensor:
        """The seeded float32 generator."""

    @abstractmethod
    def pack(self, weight: Tensor, mode: str) -> Tensor:
        """A copy of a K x N weight, laid out for this device's fastest kernels."""

    @abstractmethod
    def pack_blocks(self, blocks: np.ndarray, encoding: Encoding) -> Tensor:
        """The same for a quantised weight, from GGUF's uint8 [N, K / depth, bytes of a block]."""

    @abstractmethod
    def blocks(self, weight: Tensor) -> np.ndarray:
        """The bytes that `pack_blocks` was given."""

    @abstractmethod
    def expand(self, weight: Tensor) -> Tensor:
        """Some columns of a weight in any format but `fixed`'s, as a strided matrix on the device.

        Quantised values are rounded to the layout's type.
        """

    def unpack(self, weight: Tensor) -> np.ndarray:
        """A copy of the values that `pack` was given, in any mode but `fixed`."""
        return np.array(self.download(weight))

    def packed_bytes(self, weight: Tensor) -> int:
        """The memory that a packed weight takes."""
        return int(weight.buffer.nbytes)

    @abstractmethod
    def run(self, problem: Problem, buffers: Mapping[str, Any]) -> None:
        """Compute a Problem that has at least one output. `buffers` are keyed by role."""

    @abstractmethod
    def select(self, selection: Selection, buffers: Mapping[str, Any]) -> None:
        """Compute a Selection that has rows, columns and a k. It may write before it runs short."""

    def select_again(self, selection: Selection) -> Again:
        """A quicker way to repeat one, which adds "values" and "indices" to the buffers."""
        return lambda _: False

    def again(self, problem: Problem, result: Layout | None) -> Again:
        """`run` for a Problem that has just run, with all done that needs no buffer.

        With `result`, each call makes its own `out` in that layout.
        """

        def run(buffers: dict[str, Any]) -> bool:
            if result:
                buffers["out"] = self.empty(result).buffer
            self.run(problem, buffers)
            return True

        return run

    def cuts_k(self, problem: Problem) -> bool:
        """Whether `run_in_parts` can take it."""
        return False

    def run_in_parts(
        self, problem: Problem, step: int, fetch: Fetch, buffers: Mapping[str, Any]
    ) -> None:
        """`run`, with a and b arriving `step` values of k at a time."""
        raise CannotTake(f"{self.id} takes each sum whole")

    def workspace(self, part: Problem, k: int) -> int:
        """The bytes of temporaries, for a product of length k that runs in parts like `part`.

        It is `sys.maxsize` if one of them is larger than a kernel can reach.
        """
        return 0

    def is_native(self, dtype: str) -> bool:
        """Whether its hardware makes the sums of `tensor`, which may take a probe to find out."""
        return False

    @abstractmethod
    def explain(self, problem: Problem) -> str:
        """What `run` would do, for people. Compiles and runs nothing but `tensor`'s probe."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def memory_used(self) -> int: ...

    @abstractmethod
    def empty_cache(self) -> None: ...

    def facts(self) -> dict[str, Any]:
        """What a bug report should say of it besides its name and driver, as JSON can hold it."""
        return {}

    def families(self, mode: str) -> Mapping[str, Callable[[], AbstractContextManager[None]]]:
        """By name, a way to send products to each kind of kernel that the mode has here."""
        return {"automatic": nullcontext}

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None = None
    ) -> list[float]:
        """The seconds that each call of `work` takes the device; `before` is not counted.

        This version reads the host's clock. Back ends with a device timer override it.
        """
        seconds = []
        for _ in range(repeats):
            if before:
                before()
            self.synchronize()
            start = time.perf_counter()
            work()
            self.synchronize()
            seconds.append(time.perf_counter() - start)
        return seconds
