"""The pipelines and bindings of one open device."""

import threading
from ctypes import c_uint64
from functools import lru_cache
from typing import Any

from ..gpu.launch import Kernel
from ..gpu.pool import Buffer
from ..wgsl import dispatching
from ..wgsl.pacing import Pace
from ..wgsl.steps import Step
from . import compiler, native
from .commands import Dispatch, Pipeline
from .descriptors import Descriptors
from .pool import Raw
from .queue import Queue


class Dispatcher(dispatching.Dispatcher):
    def __init__(self, device: Any, queue: Queue, pace: Pace) -> None:
        super().__init__(queue, pace)
        self._device = device
        self._descriptors = Descriptors(queue.vk, queue.handle)
        device.register_device_close_callback(lambda _: self._descriptors.free())
        # A session of Slang serves one thread at a time.
        self._compiling = threading.Lock()
        self._set = lru_cache(dispatching.MOST_BOUND)(self._make_set)

    def compile(self, kernel: Kernel) -> Pipeline:
        source = compiler.source(kernel)
        with self._compiling, native.failures:
            program = compiler.build(self._device.slang_session, source)
            made = self._device.create_compute_pipeline(program)
            roles = tuple(it.name for it in program.layout.parameters)
            nbytes = program.layout.entry_points[0].parameters[0].type_layout.size
            layout = self._descriptors.layout(len(roles), nbytes)
            return Pipeline(c_uint64(made.native_handle.value), layout, roles, nbytes, made)

    def bind(self, step: Step, parameters: bytes, grid: tuple[int, int], raws: list[Raw]) -> Any:
        ordered = [raws[step.roles.index(role)] for role in step.pipeline.roles]
        return Dispatch(step.pipeline, self._set(*ordered), parameters, grid)

    def unbind(self) -> None:
        super().unbind()
        self._set.cache_clear()

    def _make_set(self, *raws: Raw) -> Buffer:
        return self._descriptors.bind([raw.on(self._device) for raw in raws])
