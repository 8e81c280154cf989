"""Turns launches into dispatches on one open device: pipelines, bindings and slices."""

import threading
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..gpu.launch import Kernel
from ..gpu.pool import Buffer
from ..wgsl.pacing import Pace
from ..wgsl.steps import Step
from . import compiler, native
from .library import slangpy
from .pool import Raw
from .queue import Queue


class Pipeline(NamedTuple):
    program: Any
    compiled: Any


class Dispatcher:
    def __init__(self, device: Any, queue: Queue, pace: Pace) -> None:
        self._device, self._queue, self._pace = device, queue, pace
        # A session of Slang serves one thread at a time.
        self._compiling = threading.Lock()
        # To bind costs the host several times what a dispatch does.
        self._bound = lru_cache(2048)(self._bind)

    def compile(self, kernel: Kernel) -> Pipeline:
        source = compiler.source(kernel)
        with self._compiling, native.failures:
            program = compiler.build(self._device.slang_session, source)
            return Pipeline(program, self._device.create_compute_pipeline(program))

    def launch(self, step: Step, buffers: Mapping[str, Buffer]) -> None:
        work, raws = step.launch.work, [buffers[name].raw for name in step.names]
        if self._pace.is_brief(work, step.may_skip):
            self._dispatch(step, raws, step.parameters, step.grid, work)
            return
        finish = partial(self._queue.submit, 0) if self._queue.may_wait else None
        for part in step.slices(self._pace, finish):
            self._dispatch(step, raws, *part)

    def unbind(self) -> None:
        self._bound.cache_clear()

    def _dispatch(
        self, step: Step, raws: list[Raw], parameters: bytes, grid: tuple[int, int], work: int
    ) -> None:
        program, compiled = step.pipeline
        root, groups = self._bound(program, step.roles, parameters, grid, *raws)
        compute = self._queue.compute_pass()
        compute.bind_pipeline(compiled, root)
        compute.dispatch_compute(groups)
        self._queue.dispatched(work, self._pace.allowance)

    def _bind(
        self,
        program: Any,
        roles: tuple[str, ...],
        parameters: bytes,
        grid: tuple[int, int],
        *raws: Raw,
    ) -> tuple[Any, Any]:
        library, root = slangpy(), self._device.create_root_shader_object(program)
        cursor = library.ShaderCursor(root)
        for role, raw in zip(roles, raws, strict=True):
            cursor[role] = raw.on(self._device)
        given = cursor.find_entry_point(0)["given"]
        given.set_data(np.frombuffer(bytearray(parameters), np.uint8))
        return root, library.uint3(*grid, 1)
