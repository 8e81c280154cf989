"""A launch as it is dispatched: its buffers' roles, its parameters' bytes, its grid, its slices."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...core import interrupts
from ...core.layout import ceil_div
from ..gpu.launch import Launch
from . import shaders
from .pacing import Pace

#: What WebGPU and Vulkan both promise.
GROUPS_PER_AXIS = 65535


class Step(NamedTuple):
    launch: Launch
    pipeline: Any
    roles: tuple[str, ...]
    #: The name of each role's buffer.
    names: tuple[str, ...]
    parameters: bytes
    grid: tuple[int, int]
    #: Whether its kernel mostly leaves at once, and so says nothing of the device's speed.
    may_skip: bool
    #: The parameters that came with the call, and not with the launch.
    first: bytes = b""

    @staticmethod
    def of(launch: Launch, pipeline: Any) -> "Step":
        roles = tuple(shaders.bound_roles(launch.kernel))
        rows = ceil_div(launch.groups, GROUPS_PER_AXIS)
        return Step(
            launch,
            pipeline,
            roles,
            tuple(launch.buffers[role] for role in roles),
            shaders.parameters(launch.kernel, launch.parameters),
            (ceil_div(launch.groups, rows), rows),
            launch.kernel.guard is not None and launch.kernel.arithmetic == "integer",
        )

    def given(self, numbers: list[tuple[float, str]]) -> "Step":
        """With those, of their types, for its first parameters."""
        words = b"".join([struct.pack("<f" if it == "float32" else "<i", x) for x, it in numbers])
        return self._replace(parameters=words + self.parameters[len(words) :], first=words)

    def slices(
        self, pace: Pace, finish: Callable[[], None] | None
    ) -> Iterator[tuple[bytes, tuple[int, int], int]]:
        """The parameters, grid and work of each part of a launch that is too long for one.

        `finish` waits for the device, so that `pace` can time it.
        """
        launch, kernel = self.launch, self.launch.kernel
        finish = None if self.may_skip else finish
        for start, stop in pace.slices(launch.groups, launch.work, GROUPS_PER_AXIS, finish):
            interrupts.checkpoint()
            tiles = min(stop * kernel.config.tiles_per_group, launch.tasks)
            parameters = shaders.parameters(kernel, {**launch.parameters, "tiles": tiles})
            parameters = self.first + parameters[len(self.first) :]
            yield parameters, (stop - start, 1), launch.work * (stop - start) // launch.groups
