"""The pipelines and bindings of one open device."""

from functools import lru_cache
from typing import Any

from ..gpu.launch import Kernel
from ..gpu.pool import Buffer
from ..wgsl import dispatching
from ..wgsl.pacing import Pace
from ..wgsl.steps import Step
from . import compiler
from .commands import Dispatch
from .descriptors import Descriptors, Pipeline
from .pool import Raw
from .queue import Queue


class Dispatcher(dispatching.Dispatcher):
    def __init__(self, device: Any, queue: Queue, pace: Pace) -> None:
        super().__init__(queue, pace)
        self._device = device
        self._descriptors = Descriptors(queue.vk, queue.handle)
        device.register_device_close_callback(lambda _: self._descriptors.free())
        self._set = lru_cache(dispatching.MOST_BOUND)(self._make_set)

    def compile(self, kernel: Kernel) -> Pipeline:
        source = compiler.source(kernel)
        return self._descriptors.pipeline(compiler.code(source), compiler.roles(source))

    def bind(self, step: Step, parameters: bytes, grid: tuple[int, int], raws: list[Raw]) -> Any:
        ordered = [raws[step.roles.index(role)] for role in step.pipeline.roles]
        return Dispatch(step.pipeline, self._set(*ordered), parameters, grid)

    def unbind(self) -> None:
        super().unbind()
        self._set.cache_clear()

    def _make_set(self, *raws: Raw) -> Buffer:
        return self._descriptors.bind([raw.on(self._device) for raw in raws])
