"""Launches a formula: as steps like any others, or on another library's stream."""

import copy
import struct
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

from ...formulas.program import Program
from ...formulas.rows import CODES, Job, Rows, Words
from ..gpu import device
from . import teams
from .driver import checked, cu
from .graphs import Workspace
from .launches import Step
from .teams import Teams, Work

#: From a kernel to its function in the context.
Load = Callable[[Program, Teams], Any]


def program(job: Job, load: Load, multiprocessors: int) -> device.Program:
    """For our own buffers, whose addresses are aligned."""
    rows, shifts = job.rows, job.shifts()
    work = teams.share(rows, multiprocessors)
    if any(shifts[at] % 16 for at in _vectors(rows, work)):
        work = teams.share(rows, multiprocessors, aligned=False)
    function = load(rows.program, work.teams)
    steps = tuple(_Step(job, work, function, *launch) for launch in work.launches)
    return device.Program(steps, (("partials", work.partial_bytes),) * work.teams.split)


class _Step(Step):
    def __init__(
        self, job: Job, work: Work, function: Any, grid: tuple[int, int], fixed: bytes
    ) -> None:
        shifts, teams = job.shifts(), work.teams
        self.work = 64 * job.rows.height * job.rows.length
        self.names = (*(job.names[at] for at in shifts), *["partials"] * teams.split)
        self._gaps = [*enumerate(shifts.values()), *[(teams.words, 0)] * teams.split]
        self._first_number, self._maps = len(shifts), []
        self._words = _parameters(8 * teams.words, fixed)
        self._list = len(self._words) - 1
        self._shape = function, *grid, teams.team * teams.slots, teams.shared_bytes

    def given(self, numbers: list[tuple[float, str]]) -> "_Step":
        step = copy.copy(self)
        step._words = self._words[:]
        for at, (x, type) in enumerate(numbers, self._first_number):
            struct.pack_into(CODES[type], step._words, 8 * at, x)
        return step


def _vectors(rows: Rows, work: Work) -> list[int]:
    """The arrays that must start at multiples of 16 bytes."""
    steps = zip(rows.program.places, work.teams.steps, strict=True)
    dense = [x.source for x, step in steps if step == 1 and isinstance(x.source, int)]
    return dense * (work.teams.vector > 1)


def _parameters(given_bytes: int, fixed: bytes) -> "array[int]":
    """With room for what each call gives, for `partials`, and for the list of arguments."""
    return array("Q", bytes(given_bytes + 8) + fixed + bytes(8 + -len(fixed) % 8))


def prepare(
    rows: Rows,
    load: Load,
    context: Any,
    card: tuple[int, int],
    stream: Callable[[], int],
    workspace: Workspace,
) -> Callable[..., None]:
    """For another library's stream. `card` is the capability and the number of multiprocessors.

    It touches only that library's memory and keeps no order of its own, so it needs no session, and
    a graph can capture it as it is. No two calls share the memory of their parameters at one time,
    so threads and signal handlers cannot disturb each other.
    """
    words, (capability, multiprocessors) = Words(rows.program), card
    pick, pack = words.pick, words.layout.pack_into
    push, pop, launch = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent, cu.cuLaunchKernelEx

    def runner(aligned: bool) -> Callable[..., None]:
        work = teams.share(rows, multiprocessors, aligned)
        function, partial_bytes = load(rows.program, work.teams), work.partial_bytes
        vectors = _vectors(rows, work)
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
            parameters = _parameters(given_bytes, fixed)
            parameters[-1], count = parameters.buffer_info()
            self.each.append((config, parameters, parameters[-1] + 8 * (count - 1)))

    def move(self, stream: int) -> None:
        for config, *_ in self.each:
            config.hStream = cu.CUstream(stream)
        self.stream = stream
