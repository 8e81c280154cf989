"""The pipelines and bind groups of one open device."""

from functools import lru_cache
from typing import Any

import wgpu

from ..gpu.launch import Kernel
from ..wgsl import dispatching, pacing, shaders
from ..wgsl.steps import Step
from . import native
from .pool import check_alive
from .queue import Queue


class Dispatcher(dispatching.Dispatcher):
    def __init__(self, device: Any, queue: Queue, pace: pacing.Pace, immediates: bool) -> None:
        super().__init__(queue, pace)
        self._device = device
        self._immediates = immediates
        self._layouts = lru_cache(None)(self._create_layouts)
        self._bind_group = lru_cache(dispatching.MOST_BOUND)(self._create_bind_group)

    def compile(self, kernel: Kernel, checked: bool) -> Any:
        source = shaders.source(kernel, self._immediates)
        module = None if checked else native.trusted_module(self._device, source)
        return self._device.create_compute_pipeline(
            layout=self._layouts(tuple(shaders.bound_roles(kernel)))[1],
            compute={
                "module": module or self._device.create_shader_module(code=source),
                "entry_point": "main",
            },
        )

    def bind(
        self, step: Step, parameters: bytes, grid: tuple[int, int], raws: list[Any]
    ) -> native.Dispatch:
        uniform, immediates = (None, parameters) if self._immediates else (parameters, None)
        return step.pipeline, self._bind_group(step.roles, uniform, *raws), immediates, *grid

    def unbind(self) -> None:
        super().unbind()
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
        for raw in raws:
            check_alive(raw, self._device)
        bound = {shaders.BINDINGS[role]: raw for role, raw in zip(roles, raws, strict=True)}
        if uniform is not None:
            bound[0] = self._device.create_buffer_with_data(data=uniform, usage="UNIFORM")
        entries = [{"binding": at, "resource": raw} for at, raw in bound.items()]
        return self._device.create_bind_group(layout=self._layouts(roles)[0], entries=entries)
