"""Launches a formula on another library's stream, at the least cost to the host.

It touches only that library's memory and keeps no order of its own, so it needs no session, and a
graph can capture it as it is. No two calls share the memory of their parameters at one time, so
threads and signal handlers cannot disturb each other.
"""

import struct
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

from ...formulas.program import Program
from ...formulas.rows import Rows, Words
from . import teams
from .driver import checked, cu
from .graphs import Workspace
from .teams import Teams, Work

#: From a kernel to its function in the context.
Load = Callable[[Program, Teams], Any]


def prepare(
    rows: Rows,
    load: Load,
    context: Any,
    card: tuple[int, int],
    stream: Callable[[], int],
    workspace: Workspace,
) -> Callable[..., None]:
    """`card` is the compute capability and the number of multiprocessors."""
    words, (capability, multiprocessors) = Words(rows.program), card
    pick, pack = words.pick, words.layout.pack_into
    push, pop, launch = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent, cu.cuLaunchKernelEx

    def runner(aligned: bool) -> Callable[..., None]:
        work = teams.share(rows, multiprocessors, aligned)
        function, partial_bytes = load(rows.program, work.teams), work.partial_bytes
        steps = zip(rows.program.places, work.teams.steps, strict=True)
        vectors = [x.source for x, step in steps if step == 1 and x.source in words.arrays]
        vectors *= work.teams.vector > 1
        idle: list[_Launches] = []
        unaligned = cache(lambda: runner(False))

        def run(*values: Any) -> None:
            for at in vectors:
                if values[at] & 15:
                    return unaligned()(*values)
            try:
                ready = idle.pop()
            except IndexError:
                ready = _Launches(work, words.layout.size, capability)
            if (handle := stream()) != ready.stream:
                ready.move(handle)
            if partial_bytes:
                partials, _owner = workspace(partial_bytes)
            try:
                push(context)
                for config, parameters, arguments in ready.each:
                    try:
                        pack(parameters, 0, *pick(values))
                    except (OverflowError, struct.error):
                        pack(parameters, 0, *words.in_range(values))
                    if partial_bytes:
                        parameters[words.layout.size // 8] = partials
                    if (status := launch(config, function, arguments, 0))[0]:
                        checked(status)
            finally:
                pop()
            idle.append(ready)

        return run

    return runner(True)


class _Launches:
    """For each launch: its shape, its parameters, and the address of the list that has those."""

    def __init__(self, work: Work, given_bytes: int, capability: int) -> None:
        early = cu.CUlaunchAttribute()
        early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        self.stream = 0
        self.each = []
        for grid, fixed in work.launches:
            config = cu.CUlaunchConfig()
            config.gridDimX, config.gridDimY, config.gridDimZ = *grid, 1
            config.blockDimX = work.teams.team * work.teams.slots
            config.blockDimY = config.blockDimZ = 1
            config.sharedMemBytes = work.teams.shared_bytes
            if capability >= 90:
                config.attrs, config.numAttrs = [early], 1
            parameters = array("Q", bytes(given_bytes + 8) + fixed + bytes(8 + -len(fixed) % 8))
            parameters[-1], count = parameters.buffer_info()
            self.each.append((config, parameters, parameters[-1] + 8 * (count - 1)))

    def move(self, stream: int) -> None:
        for config, *_ in self.each:
            config.hStream = cu.CUstream(stream)
        self.stream = stream
