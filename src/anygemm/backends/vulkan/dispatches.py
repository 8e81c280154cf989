"""The pipelines and bindings of one open device."""

import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..gpu.launch import Kernel
from ..wgsl import dispatching
from ..wgsl.pacing import Pace
from ..wgsl.steps import Step
from . import compiler, native
from .library import slangpy
from .pool import Raw
from .queue import Queue


class Pipeline(NamedTuple):
    program: Any
    compiled: Any


class Dispatcher(dispatching.Dispatcher):
    def __init__(self, device: Any, queue: Queue, pace: Pace) -> None:
        super().__init__(queue, pace)
        self._device = device
        # A session of Slang serves one thread at a time.
        self._compiling = threading.Lock()
        # To bind costs the host several times what a dispatch does.
        self._bound = lru_cache(dispatching.MOST_BOUND)(self._bind)

    def compile(self, kernel: Kernel) -> Pipeline:
        source = compiler.source(kernel)
        with self._compiling, native.failures:
            program = compiler.build(self._device.slang_session, source)
            return Pipeline(program, self._device.create_compute_pipeline(program))

    def bind(self, step: Step, parameters: bytes, grid: tuple[int, int], raws: list[Raw]) -> Any:
        program, compiled = step.pipeline
        return compiled, *self._bound(program, step.roles, parameters, grid, *raws)

    def unbind(self) -> None:
        super().unbind()
        self._bound.cache_clear()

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
