"""One WebGPU adapter as a back end: opens it, compiles kernels and records dispatches."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import wgpu

from ...backend import Tensor
from ...errors import DeviceError
from ...layout import ceil_div
from ...problem import Problem
from ..common.configs import Config, Integer, Limits
from ..common.gpu import Gpu
from ..common.kernel import Arithmetic, Kernel
from ..common.plan import Launch, Plan
from ..common.space import SPACE
from . import native, probe, profiles, shaders
from .pool import Buffer, Pool
from .queue import Queue

_GROUPS_PER_AXIS = 65535
#: What `exact` tries next when a kernel fails its probe.
_FALLBACK: dict[Arithmetic, Arithmetic] = {"flushing": "guarded", "guarded": "integer"}
_OPTIONAL_FEATURES = ("immediates", "timestamp-query")
#: The limits that the kernels depend on, at the values that every adapter must reach.
DEFAULT_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-immediate-size": 0,
}


class Step(NamedTuple):
    pipeline: Any
    roles: tuple[str, ...]
    #: The name of each role's buffer.
    names: tuple[str, ...]
    parameters: bytes
    grid: tuple[int, int]
    #: Roughly in arithmetic operations, for the queue to judge when to submit.
    work: int


class WebGpu(Gpu):
    space = SPACE

    def __init__(self, adapter: Any, number: int, *, minimal: bool = False) -> None:
        """`minimal` takes only what WebGPU promises: default limits, no features, checks on."""
        info = adapter.info
        self.adapter = adapter
        self.id = f"webgpu:{number}"
        self.name = info["device"]
        self.driver = f"{info['backend_type']}, {info['description'] or info['vendor']}"
        self.accelerated = info["adapter_type"] != "CPU"
        self._minimal = minimal
        self._limits = limits = dict(adapter.limits) | (DEFAULT_LIMITS if minimal else {})
        self._features = [] if minimal else [f for f in _OPTIONAL_FEATURES if f in adapter.features]
        self._immediates = (
            "immediates" in self._features
            and limits["max-immediate-size"] >= shaders.PARAMETER_BYTES
        )
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 32)
        self.largest_array = largest // 256 * 256
        threads = min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
        )
        shared_bytes = limits["max-compute-workgroup-storage-size"]
        component_stores = info["backend_type"] == "Vulkan" and not minimal
        super().__init__(
            profiles.for_adapter(info), Limits(threads, shared_bytes, component_stores)
        )
        self.exact_arithmetic = "flushing"
        self._proven: set[Kernel] = set()
        self.pipelines: dict[Kernel, Any] = {}
        self._layouts = lru_cache(None)(self._create_layouts)
        self._bind_group = lru_cache(2048)(self._create_bind_group)

    @cached_property
    def _device(self) -> Any:
        try:
            return self.adapter.request_device_sync(
                required_features=self._features, required_limits=self._limits
            )
        except (RuntimeError, wgpu.GPUError) as error:
            reason = " ".join(str(error).split())
            raise DeviceError(f"{self.id} ({self.name}) did not open: {reason}") from error

    @cached_property
    def _queue(self) -> Queue:
        return Queue(self._device)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._device, self.largest_array, self._forget_buffers)

    def allocate(self, nbytes: int) -> Buffer:
        return self._pool.take(nbytes)

    def write(self, buffer: Buffer, data: np.ndarray) -> None:
        self._queue.write(buffer.raw, data)

    def read(self, buffer: Buffer, start: int, data: np.ndarray) -> None:
        self._queue.read(buffer.raw, start, data)

    def overlaps(self, first: Tensor, second: Tensor) -> bool:
        # WebGPU tracks whole buffers, so disjoint views of one count too.
        return first.buffer is second.buffer

    def configs(self, mode: str) -> list[Config]:
        return super().configs(mode) + ([Integer()] if mode == "exact" else [])

    def proven_plan(self, problem: Problem) -> Plan:
        plan = self.plan(problem)
        while failed := self.unproven(plan):
            self._distrust(failed)
            plan = self.plan(problem)
        return plan

    def unproven(self, plan: Plan) -> Kernel | None:
        # In `exact`, each float kernel is followed by the integer kernel that stands behind it.
        for shortcut, judge in pairwise(launch.kernel for launch in plan.launches):
            if shortcut.arithmetic not in _FALLBACK or shortcut in self._proven:
                continue
            if not probe.passes(self, shortcut, judge):
                return shortcut
            self._proven.add(shortcut)
        return None

    def _distrust(self, kernel: Kernel) -> None:
        self.exact_arithmetic = _FALLBACK[kernel.arithmetic]
        self._product.cache_clear()
        if self.exact_arithmetic == "integer":
            warnings.warn(
                f"the driver of {self.id} ({self.name}; {self.driver}) changes float arithmetic in "
                f"'{kernel.config}', so exact mode uses integer arithmetic there: the same bits, "
                "but much slower. Please report the output of `anygemm verify`.",
                RuntimeWarning,
                stacklevel=2,
            )

    def prepare(self, launch: Launch) -> Step:
        kernel, problem = launch.kernel, launch.problem
        if kernel not in self.pipelines:
            self.pipelines[kernel] = self.compile(kernel)
        roles = tuple(shaders.bound_roles(kernel))
        names = dict(launch.buffers)
        rows = ceil_div(launch.groups, _GROUPS_PER_AXIS)
        # Moving an element takes about as long as 64 operations.
        moved = problem.batch_size * (problem.m * problem.n + problem.k * (problem.m + problem.n))
        return Step(
            self.pipelines[kernel],
            roles,
            tuple(names[role] for role in roles),
            shaders.parameters(launch),
            (ceil_div(launch.groups, rows), rows),
            problem.flops + 64 * moved,
        )

    def compile(self, kernel: Kernel) -> Any:
        source = shaders.source(kernel, self._immediates)
        module = None if self._minimal else native.trusted_module(self._device, source)
        return self._device.create_compute_pipeline(
            layout=self._layouts(tuple(shaders.bound_roles(kernel)))[1],
            compute={
                "module": module or self._device.create_shader_module(code=source),
                "entry_point": "main",
            },
        )

    def launch(self, step: Step, buffers: Mapping[str, Buffer]) -> None:
        uniform = None if self._immediates else step.parameters
        group = self._bind_group(step.roles, uniform, *[buffers[name].raw for name in step.names])
        compute = self._queue.compute_pass()
        compute.set_pipeline(step.pipeline)
        compute.set_bind_group(0, group)
        if self._immediates:
            compute.set_immediates(0, step.parameters, 0, shaders.PARAMETER_BYTES)
        compute.dispatch_workgroups(*step.grid)
        self._queue.dispatched(step.work)

    def synchronize(self) -> None:
        with self.lock:
            if self._is_open():
                self._queue.submit(0)

    def memory_used(self) -> int:
        with self.lock:
            return self._pool.held if self._is_open() else 0

    def empty_cache(self) -> None:
        with self.lock:
            if self._is_open():
                self._pool.trim(0)
                self._queue.drop_staging()

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None = None
    ) -> list[float]:
        if "timestamp-query" not in self._features:
            return super().measure(work, repeats, before)
        with self.lock:
            return self._queue.measure(work, repeats, before)

    def _is_open(self) -> bool:
        return "_device" in vars(self)

    def _forget_buffers(self) -> None:
        self._queue.submit(0)
        self._bind_group.cache_clear()

    def _create_layouts(self, roles: tuple[str, ...]) -> tuple[Any, Any]:
        kinds = {
            shaders.BINDINGS[role]: "storage" if role in shaders.WRITTEN else "read-only-storage"
            for role in roles
        } | ({} if self._immediates else {0: "uniform"})
        group = self._device.create_bind_group_layout(
            entries=[
                {"binding": at, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for at, kind in kinds.items()
            ]
        )
        pipeline = self._device.create_pipeline_layout(
            bind_group_layouts=[group],
            immediate_size=shaders.PARAMETER_BYTES if self._immediates else 0,
        )
        return group, pipeline

    def _create_bind_group(self, roles: tuple[str, ...], uniform: bytes | None, *raws: Any) -> Any:
        bound = {shaders.BINDINGS[role]: raw for role, raw in zip(roles, raws, strict=True)}
        if uniform is not None:
            bound[0] = self._device.create_buffer_with_data(data=uniform, usage="UNIFORM")
        entries = [{"binding": at, "resource": raw} for at, raw in bound.items()]
        return self._device.create_bind_group(layout=self._layouts(roles)[0], entries=entries)
