"""The launches of a formula: how threads share its rows, and its parameters. Pure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core.backend import CannotTake
from ...core.formats import STRIDED
from ...core.layout import ceil_div, next_power
from ...formulas.program import Program
from ...formulas.rows import Axis, Job
from ..gpu.family import Access, Config, Field, Workgroup
from ..gpu.launch import Kernel, Launch, Plan
from .shaders import PARAMETER_BYTES

THREADS = 256
#: The threads that keep a large card's loads in flight.
_BUSY = 1 << 17
#: Below so many elements no choice matters, so all layouts of a formula get few kernels.
_FEW = 2048
#: The most quads that a thread holds, and the most batches that it loops over in a pass.
_HELD, _TRIPS = 8, 512


@dataclass(frozen=True)
class Rows(Config):
    """All that kernels/rows.wgsl depends on beside the operands. Its first lines explain them."""

    family = "rows"
    multiplies = False
    program: Program = field(repr=False)
    #: For each of the program's places: a buffer's role, or "row" or "column".
    roles: tuple[str, ...]
    #: The numbers of axes.
    inner: int
    outer: int
    across: bool
    team: int
    batch: int
    held: bool
    split: bool
    #: Every quad has four elements.
    whole: bool
    converts_halves: bool

    def workgroup(self) -> Workgroup:
        folds = [x for each in self.program.passes for x in each.folds]
        entries = [(x, THREADS) for x in folds]
        entries += [(x, THREADS // self.team) for x in self.program.shared]
        nbytes = sum(count * (8 if x.type == "int64" else 4) for x, count in entries)
        return Workgroup(THREADS, shared_bytes=nbytes * (self.team > 1))

    @property
    def signature(self) -> tuple[Field, ...]:
        axes = range(1, self.inner + self.outer)
        names = [f"number{at}" for at in range(len(self.program.scalars))]
        names += ["zero", "tiles", "stage", "parts", "rows", "length", "width"]
        # The slowest of each kind takes what is left of an index, so its size is not needed.
        names += [f"size{axis}" for axis in axes if axis not in (self.inner - 1, axes[-1])]
        for role in dict.fromkeys(self.roles):
            names += [f"{role}_{name}" for name in ("offset", "col", *axes)]
        return *map(Field, names), *[Field("guard", pointer=True)] * self.split

    def variables(self, sums: str) -> Mapping[str, Any]:
        return {"program": self.program, "converts_halves": self.converts_halves}

    def __str__(self) -> str:
        return repr(self)


def plan(job: Job, converts_halves: bool = False) -> Plan:
    """If the device `converts_halves` as IEEE 754 does, the kernel leaves that to it."""
    program, outer, inner, across = job.rows
    if not program.folds:
        outer, inner, across = [], outer, False
    is_small = job.rows.height * job.rows.length < _FEW
    roles, width = _roles(job), inner[-1].size
    if is_small:
        spare = [Axis(1, (0,) * len(roles))]
        inner = spare * (3 * (not program.folds) - len(inner)) + inner
        outer = spare * (2 * program.folds - len(outer)) + outer
    axes = inner[::-1] + outer[::-1]
    count = math.prod(axis.size for axis in outer)
    length = ceil_div(width, 4) * math.prod(axis.size for axis in inner[:-1])

    if not program.folds:
        team, batch, held, parts = THREADS, 1, True, ceil_div(length, THREADS)
    elif is_small:
        team, batch, held, parts, across = 8, 1, False, 1, False
    else:
        team, batch, held, parts = (_across if across else _along)(count, length)
    split, whole = program.folds and parts > 1, width % 4 == 0 and not is_small
    arranged = across, team, batch, held, split, whole
    config = Rows(program, roles, len(inner), len(outer), *arranged, converts_halves)
    if 4 * (len(config.signature) - split) > PARAMETER_BYTES:
        raise CannotTake("the arrays have more axes than a launch's parameters hold")

    values = {"parts": parts, "rows": count, "length": length, "width": width}
    values |= {f"size{at}": axis.size for at, axis in enumerate(axes)}
    operands, buffers = {}, {"guard": "partials"}
    for at, (role, place) in enumerate(zip(roles, program.places, strict=True)):
        step, *others = (axis.strides[at] for axis in axes)
        values |= {f"{role}_{name}": x for name, x in enumerate(others, 1)} | {f"{role}_col": step}
        if isinstance(place.source, int):
            values[f"{role}_offset"] = offset = job.offsets[place.source]
            # A load may pass the end of a row, but a store may not.
            is_written = place.stored or place.source in job.in_place
            aligned = step == 1 and not any(x % 4 for x in (offset, *others))
            vector = aligned and place.varies and (whole or not (is_written or is_small))
            dtype = "float32" if place.dtype == "int32" else place.dtype
            operands[role] = Access(dtype, True, vector, STRIDED)
            buffers[role] = job.names[place.source]

    in_place = any(place.source in job.in_place for place in program.places)
    kernel = Kernel(config, tuple(operands.items()), None, in_place, "flushing")
    groups, launches = ceil_div(count, THREADS // team), []
    for stage in range(len(program.passes) if split else 1):
        is_brief = split and stage == len(program.passes) - 1 and not program.writes_elements
        tiles = groups * (1 if is_brief else parts)
        work = (64 + 2 * program.size) * count * (parts if is_brief else 4 * length)
        parameters = values | {"tiles": tiles, "stage": stage}
        launches.append(Launch(kernel, tiles, buffers, parameters, work))
    partial_bytes = 8 * count * parts * sum(len(each.folds) for each in program.passes)
    return Plan(tuple(launches), (("partials", partial_bytes),) * split)


def _roles(job: Job) -> tuple[str, ...]:
    """What is written in place must be read through the same binding, which "c" alone can be."""
    free = iter(["a", "b", "bias"] + ["c"] * (not job.in_place))

    def role(source: int | str) -> str:
        if isinstance(source, str):
            return source
        if job.names[source] == "out":
            return "out"
        return "c" if source in job.in_place else next(free)

    return tuple(role(place.source) for place in job.rows.program.places)


#: A team's threads, a thread's batch of quads, whether that is all, and a row's workgroups.
Arranged = tuple[int, int, bool, int]


def _along(count: int, length: int) -> Arranged:
    # A short row's time goes to the steps that it has once, so it gets few threads. A long row's
    # goes to waiting for those steps, which more rows in flight can hide, so it gets few registers.
    batch = min(_HELD if length <= THREADS else 4, max(count * length // _BUSY, 1))
    team = min(max(next_power(ceil_div(length, batch)), min(8, next_power(length))), THREADS)
    if length <= team * _HELD:
        return team, ceil_div(length, team), True, 1
    return team, 4, False, _parts(count, length, team, 4)


def _across(count: int, length: int) -> Arranged:
    team = min(next_power(ceil_div(_BUSY, count)), next_power(ceil_div(length, 2)), 16)
    return team, 2, False, _parts(count, length, team, 2)


def _parts(count: int, length: int, team: int, batch: int) -> int:
    batches, groups = ceil_div(length, team * batch), ceil_div(count * team, THREADS)
    busy = min(2 * _BUSY // (groups * THREADS), batches // 4, 4 * team)
    return max(busy, ceil_div(batches, _TRIPS), 1)
