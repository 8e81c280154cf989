"""The part of a GPU back end that does not depend on the driver: from Problems to launches."""

import math
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...core import dtypes, host, interrupts
from ...core.backend import Again, Backend, CannotTake, Fetch, Tensor, known
from ...core.errors import OutOfMemoryError, too_large
from ...core.formats import DIGITS, WEIGHTS
from ...core.layout import Layout, Shape, round_up
from ...core.problem import Problem
from ...core.quantised import Encoding
from ...core.selection import Selection
from ...formulas.rows import Job
from . import chooser, copies, corners, fork, groups, planner, selecting, tables, unshielded
from .chooser import Profile
from .families import Space
from .family import Config, Limits
from .launch import Kernel, Launch, Plan
from .mode import Buffers, Choice, Packing, Steps, Target
from .modes import MODES
from .pool import Pool
from .session import Context, Session
from .tables import Adapter
from .tuned import Found, Tuned

#: Every call that makes its result asks this.
_footprint = lru_cache(4096)(Layout.footprint)


class Program(NamedTuple):
    """A Plan whose kernels are compiled and whose parameters are encoded."""

    steps: tuple[Any, ...]
    temporaries: tuple[tuple[str, int], ...]


class Gpu(Backend):
    """A subclass supplies memory, copies over the bus, and launches."""

    dtypes: tuple[str, ...] = ("float16", "bfloat16", "float32")

    def __init__(
        self, profile: Profile, limits: Limits, space: Space, context: Context, **target: Any
    ) -> None:
        """`space` is what tuning may choose from, and the driver is used inside `context`."""
        self.profile, self.limits, self.space = profile, limits, space
        self.target = Target(self._choose, weight_format=WEIGHTS[profile.weight_form], **target)
        self.lock = threading.RLock()
        self.session: Context = Session(context, self.lock)
        #: Goes up whenever a product might get other launches than it did.
        self.epoch = 0
        self.turn = interrupts.Lock()
        fork.refuse_in_children(self)
        self.pipelines: dict[Kernel, Any] = {}
        self._forced: Choice | None = None
        self._product = lru_cache(4096)(lambda problem: self.build(self.proven_plan(problem)))
        self._selection = lru_cache(256)(lambda it: self.build(self.plan_selection(it)))
        self._copy = lru_cache(256)(lambda *layouts: self.build(copies.plan_copy(*layouts)))
        self._take = lru_cache(256)(lambda *layouts: self.build(copies.plan_take(*layouts)))
        self._job = lru_cache(4096)(self._prepare_job)
        self._chosen = lru_cache(256)(self.choice)
        self._passes = lru_cache(None)(self._probe)

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A buffer, which goes back to the pool when it is dropped. Keeps to `memory.limit`."""

    @abstractmethod
    def write(self, buffer: Any, data: np.ndarray) -> None:
        """Copy any view's elements, in row-major order, to the start of a buffer."""

    @abstractmethod
    def read(self, buffer: Any, start: int, data: np.ndarray) -> None:
        """Fill any view, in row-major order, from a byte of a buffer on, after all earlier work."""

    @abstractmethod
    def compile(self, kernel: Kernel) -> Any:
        """A pipeline. Several threads may compile at once."""

    @abstractmethod
    def encode(self, launch: Launch, pipeline: Any) -> Any:
        """A launch with all done that needs no buffer."""

    @abstractmethod
    def launch(self, step: Any, buffers: Mapping[str, Any]) -> None:
        """Queue what `encode` returned."""

    @abstractmethod
    def _unshielded(self, program: Program, pooled: Collection[str]) -> unshielded.Queue:
        """A way to queue it outside the session. `pooled` names the buffers that are new."""

    @abstractmethod
    def _prepare_job(self, job: Job) -> Program:
        """Each of its steps has a method `given`, which takes `Job.numbers`."""

    @property
    @abstractmethod
    def _pool(self) -> Pool: ...

    def prepare(self, launch: Launch) -> Any:
        interrupts.checkpoint()
        if launch.kernel not in self.pipelines:
            self.pipelines[launch.kernel] = self.compile(launch.kernel)
        return self.encode(launch, self.pipelines[launch.kernel])

    def empty(self, layout: Layout, nbytes: int = 0) -> Tensor:
        nbytes = nbytes or _footprint(layout)
        try:
            with self.session:
                return Tensor(self, self.allocate(nbytes), layout)
        except OutOfMemoryError as error:
            raise too_large(layout, str(error), nbytes) from None

    def arrival(self, layout: Layout) -> Layout:
        return layout.compact()

    def upload(self, array: np.ndarray) -> Tensor:
        layout = host.flatten(array)[1]
        tensor = self.empty(self.arrival(layout))
        if array.size:
            ordered = host.distinct(array).transpose(layout.memory_order())
            with self.session:
                self.write(tensor.buffer, ordered)
        return tensor

    def download(self, tensor: Tensor) -> np.ndarray:
        layout = tensor.layout
        if layout.size and not layout.permute(layout.memory_order()).is_row_major():
            return self.download(tensor.copy())
        flat = np.empty(layout.size, dtypes.NUMPY[layout.dtype])
        if layout.size:
            with self.session:
                self.read(tensor.buffer, layout.offset * flat.itemsize, flat)
        return host.view(flat, layout._replace(offset=0))

    def download_into(self, tensor: Tensor, array: np.ndarray) -> None:
        layout = tensor.layout
        alike = dtypes.held_as(array.dtype) == layout.dtype and host.is_plain(array)
        if alike and layout.size and layout.is_row_major():
            with self.session:
                self.read(tensor.buffer, layout.offset * array.itemsize, np.asarray(array))
        else:
            super().download_into(tensor, array)

    def copy(self, source: Tensor, target: Tensor) -> None:
        if target.layout.size:
            with self.session:
                program = self._copy(source.layout, target.layout)
                self._execute(program, {"c": source.buffer, "out": target.buffer})

    def take(self, table: Tensor, indices: Tensor, target: Tensor) -> None:
        with self.session:
            program = self._take(table.layout, indices.layout, target.layout)
            self._execute(program, {"c": table.buffer, "a": indices.buffer, "out": target.buffer})

    def random(self, shape: Shape, seed: int) -> Tensor:
        tensor = self.empty(Layout.dense("float32", shape))
        if size := tensor.layout.size:
            self.run_plan(copies.plan_random(size, seed), {"out": tensor.buffer})
        return tensor

    def pack(self, weight: Tensor, mode: str) -> Tensor:
        (k, n), near = weight.layout.shape, self.reach(weight)
        if near and 4 * round_up(k + 64, 32) * round_up(n, 32) <= self.largest_array:
            layout, nbytes, launches = MODES[mode].pack(near.layout, self.target)
        else:
            # Only strides can span buffers. Whole columns lie together, since cuts go between them.
            layout, nbytes, launches = Packing.lines(weight.layout, by_rows=False)
        packed = self.empty(layout, nbytes)
        if near and launches:
            self.run_plan(Plan(launches), {"c": near.buffer, "out": packed.buffer})
        else:
            self.copy(weight, packed)
        return packed

    def pack_blocks(self, blocks: np.ndarray, encoding: Encoding) -> Tensor:
        layout = groups.placed(blocks, encoding)
        weight = self.empty(layout)
        if layout.size:
            data = groups.arrange(blocks, layout, encoding)
            with self.session:
                self.write(weight.buffer, data)
        return weight

    def blocks(self, weight: Tensor) -> np.ndarray:
        data = np.empty(weight.layout.footprint(), np.uint8)
        if data.size:
            with self.session:
                self.read(weight.buffer, 0, data)
        assert weight.layout.format.encoding
        return groups.restore(data, weight.layout, weight.layout.format.encoding)

    def unpack(self, weight: Tensor) -> np.ndarray:
        return self.download(self.expand(weight) if weight.layout.format.padded else weight)

    def expand(self, weight: Tensor) -> Tensor:
        layout, plan = copies.plan_unpack(weight.layout)
        plain = self.empty(layout)
        self.run_plan(plan, {"c": weight.buffer, "out": plain.buffer})
        return plain.view(layout._replace(shape=weight.layout.shape))

    def packed_bytes(self, weight: Tensor) -> int:
        layout = weight.layout
        if layout.format.padded and not layout.format.encoding:
            return layout.packed(layout.format, by_columns=layout.format is DIGITS)[1]
        return layout.footprint()

    def longest_launch(self, problem: Problem) -> float:
        """A product is cut so that no launch has more operations."""
        return math.inf

    def plan(self, problem: Problem, like: Problem | None = None) -> Plan:
        """With `like`, it gets the kernel that that product would."""
        found = self._found(problem)
        tuned = self._chosen(like) if like else found and found.choice

        def choose(piece: Problem) -> Choice:
            # A tuned choice was timed on the whole product, so all the pieces of that get it.
            return tuned if tuned and tuned.config.takes(tuned.view(piece)) else self._choose(piece)

        target = self.target._replace(choose=choose, most_flops=self.longest_launch(problem))
        return planner.plan_product(problem, target._replace(largest_buffer=self.largest_array))

    def plan_selection(self, selection: Selection) -> Plan:
        device = self.limits, self.profile.units, lambda it: self._chosen(it).config
        return selecting.plan(selection, selecting.Device(*device, self.proven_plan))

    def choice(self, problem: Problem) -> Choice:
        """What a product gets if it is not cut into pieces."""
        found = self._found(problem)
        return found.choice if found else self._choose(problem)

    @property
    def table_key(self) -> Adapter:
        return Adapter(self.id.partition(":")[0], self.name, self.driver)

    @cached_property
    def tuned(self) -> Tuned:
        return Tuned(self.table_key, self.profile, self.space, self.limits)

    def reread_tables(self) -> None:
        with self.session:
            vars(self).pop("tuned", None)
            self._forget_products()

    def forget_programs(self) -> None:
        self._forget_products()
        for programs in self._copy, self._take, self._job:
            programs.cache_clear()

    def unproven(self, plan: Plan) -> Kernel | None:
        """The first of a plan's kernels that fails what it must show on this device, if any."""
        for kernel, *_ in plan.launches:
            promises = kernel.config.native and kernel.arithmetic != "fused"
            if promises and not self._passes(
                kernel.config.stand_in, dict(kernel.operands)["a"].dtype
            ):
                return kernel
        return None

    def is_native(self, dtype: str) -> bool:
        with self.session:
            able = (it for it in self._native_configs() if it.stand_in is it and it.has_type(dtype))
            smallest = min(able, key=lambda config: config.tile, default=None)
            if smallest and not self._passes(smallest, dtype):
                self.give_up(Kernel(smallest))
            return bool(self._native_configs())

    def proven_plan(self, problem: Problem, like: Problem | None = None) -> Plan:
        """The plan, after whatever its kernels must show on this device before their first use."""
        while failed := self.unproven(plan := self.plan(problem, like)):
            self.give_up(failed)
        return plan

    def give_up(self, kernel: Kernel) -> None:
        # The fault of a native kernel is that of the matrix units, which the others share.
        alike = self._native_configs() if kernel.config.native else []
        distrusted = self.target.distrusted | {kernel.config, *alike}
        self.target = self.target._replace(distrusted=distrusted)
        self._forget_products()

    def explain(self, problem: Problem) -> str:
        if problem.numerics.mode == "tensor":
            with self.session:
                self.proven_plan(problem)
        found = self._found(problem)
        origin = found.origin if found else f"{self.profile.name} (built in)"
        return f"kernels chosen for: {origin}\n{self.plan(problem)}"

    def facts(self) -> dict[str, Any]:
        return {
            "accelerated": self.accelerated,
            "largest_array": self.largest_array,
            "workgroup": self.limits._asdict(),
            "profile": self.profile.name,
            "tuning": {source: len(rows) for source, rows in tables.find(self.table_key) if rows},
            "exact_arithmetic": self.target.arithmetic,
            "given_up": sorted(map(str, self.target.distrusted)),
        }

    def run(self, problem: Problem, buffers: Mapping[str, Any]) -> None:
        with self.session:
            self._execute(self._product(problem), buffers)

    def select(self, selection: Selection, buffers: Mapping[str, Any]) -> None:
        with self.session:
            program, pool = self._selection(selection), self._pool
            pool.reserve = max(pool.reserve, sum(size for _, size in program.temporaries))
            self._execute(program, buffers)

    def select_again(self, selection: Selection) -> Again:
        with self.session:
            program, size = self._selection(selection), selection.shape[0] * selection.k
            lists = {"values": size * dtypes.ITEMSIZE[selection.dtype], "indices": size * 4}
            needs = dict(program.temporaries) | lists
            queue = self._unshielded(program, needs)
            return unshielded.again(self, self._pool, needs, queue, lambda _: False)

    def again(self, problem: Problem, result: Layout | None) -> Again:
        with self.session:
            return self._again(self._product(problem), result)

    def apply(self, job: Job, values: Mapping[str, Any]) -> None:
        with self.session:
            self._execute(self._formula_program(job, values), values)

    def apply_again(self, job: Job, numbers: Mapping[str, Any], result: Layout | None) -> Again:
        with self.session:
            return self._again(self._formula_program(job, numbers), result)

    def _formula_program(self, job: Job, values: Mapping[str, Any]) -> Program:
        program = self._job(job)
        if numbers := job.numbers(values):
            return program._replace(steps=tuple([step.given(numbers) for step in program.steps]))
        return program

    def _again(self, program: Program, result: Layout | None) -> Again:
        nbytes = _footprint(result) if result else 0
        needs = dict(program.temporaries) | ({"out": nbytes} if result else {})
        shielded = partial(self._rerun, self.epoch, program, nbytes)
        return unshielded.again(self, self._pool, needs, self._unshielded(program, needs), shielded)

    def cuts_k(self, problem: Problem) -> bool:
        return not (problem.b.format is DIGITS or problem.b.format.encoding)

    def run_in_parts(
        self, problem: Problem, step: int, fetch: Fetch, buffers: Mapping[str, Any]
    ) -> None:
        def parts() -> Iterator[tuple[int, bool, Problem, Buffers]]:
            for index, start in enumerate(range(0, problem.k, step)):
                stop = min(start + step, problem.k)
                part, inputs = fetch(problem.terms(start, stop))
                yield index, stop == problem.k, part, {**buffers, **kept, **inputs}

        mode = MODES[problem.numerics.mode]
        with self.session:
            kept = {name: self.allocate(size) for name, size in mode.kept(problem, step).items()}
            while failed := self._run_steps(mode.in_parts(problem, step, parts, self.target)):
                # A mode's own plans write no result before the last, so it can start again.
                self.give_up(failed)

    def _run_steps(self, steps: Steps) -> Kernel | None:
        """Stops before a kernel that fails its proof, and returns that."""
        for work, used in steps:
            if type(work) is Plan and (failed := self.unproven(work)):
                return failed
            self._execute(self.build(work) if type(work) is Plan else self._product(work), used)
        return None

    def workspace(self, part: Problem, k: int) -> int:
        mode = MODES[part.numerics.mode]
        sizes = {} if k == part.k else mode.kept(part._replace(k=k), part.k)
        if k == part.k or mode.plans_parts:
            sizes |= self.plan(part).temporaries
        too_large = any(size > self.largest_array for size in sizes.values())
        return sys.maxsize if too_large else sum(sizes.values())

    def run_plan(self, plan: Plan | Program, buffers: Mapping[str, Any]) -> None:
        with self.session:
            self._execute(self.build(plan) if isinstance(plan, Plan) else plan, buffers)

    @contextmanager
    def force(self, choice: Choice) -> Iterator[None]:
        """Use one kernel for every product, as tests and benchmarks do."""
        if not choice.config.fits(self.limits):
            raise ValueError(f"{choice.config} is beyond the limits of {self.id}")
        try:
            self._forced = choice
            self._forget_products()
            yield
        finally:
            self._forced = None
            self._forget_products()

    def configs(self, mode: str) -> list[Config]:
        """Every config that may run here in a mode."""
        return [config for config in self.profile.costs[mode] if config.fits(self.limits)]

    def families(self, mode: str) -> Mapping[str, Callable[[], Context]]:
        forced = {it.family: partial(self.force, Choice(it)) for it in self.configs(mode)[::-1]}
        return {**super().families(mode), **dict(reversed(forced.items()))}

    def _forget_products(self) -> None:
        self.epoch += 1
        known.clear()
        for cached in self._product, self._selection, self._chosen:
            cached.cache_clear()

    def _rerun(self, epoch: int, program: Program, result_bytes: int, buffers: Buffers) -> bool:
        with self.session:
            if self.epoch != epoch:
                return False
            try:
                if result_bytes:
                    buffers["out"] = self.allocate(result_bytes)
                self._execute(program, buffers)
            except OutOfMemoryError:
                return False
        return True

    def _found(self, problem: Problem) -> Found | None:
        """The tuned entry that serves it, unless its kernel has been given up."""
        found = None if self._forced or problem.is_chained else self.tuned.find(problem)
        return None if found and found.choice.config in self._avoided(problem) else found

    def _choose(self, problem: Problem) -> Choice:
        if self._forced is None:
            return chooser.choose(problem, self.profile, self.limits, self._avoided(problem))
        if not self._forced.config.takes(self._forced.view(problem)):
            raise CannotTake(f"{self._forced.config} cannot compute {problem}")
        return self._forced

    def _native_configs(self) -> list[Config]:
        """Those that have not been given up."""
        configs = self.configs("tensor")
        return [it for it in configs if it.native and it not in self.target.distrusted]

    def _avoided(self, problem: Problem) -> frozenset[Config]:
        return frozenset() if problem.numerics.mode == "fast" else self.target.distrusted

    def _probe(self, config: Config, dtype: str) -> bool:
        def run(problem: Problem, buffers: Buffers) -> None:
            # With none distrusted, or the plan would put a replay in the place of the config.
            target = self.target._replace(choose=lambda _: Choice(config), distrusted=frozenset())
            self.run_plan(planner.plan_product(problem, target), buffers)

        return corners.passes(partial(corners.multiply_on, self, run), dtype)

    def build(self, plan: Plan) -> Program:
        for name, size in plan.temporaries:
            if size > self.largest_array:
                raise OutOfMemoryError(
                    f"the {name} take {size:,} bytes, more than one buffer holds"
                )
        with self.session:
            return Program(tuple(map(self.prepare, plan.launches)), plan.temporaries)

    def _temporary(self, nbytes: int) -> Any:
        return self.allocate(nbytes)

    def _execute(self, program: Program, buffers: Mapping[str, Any]) -> None:
        if program.temporaries:
            buffers = dict(buffers)
            for name, nbytes in program.temporaries:
                buffers[name] = self._temporary(nbytes)
        for step in program.steps:
            interrupts.checkpoint()
            self.launch(step, buffers)
