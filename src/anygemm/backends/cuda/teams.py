"""Shares a formula's rows among a card's threads. It changes the speed and never a bit. Pure."""

import math
import struct
from typing import NamedTuple

from ...core import templates
from ...core.layout import ceil_div, next_power, round_up
from ...formulas.program import Program
from ...formulas.rows import Axis, Rows

#: Below so many elements no choice matters, so all layouts of a formula get few kernels.
_FEW = 512
#: The threads that keep one multiprocessor's loads in flight.
_BUSY = 1024
#: The steps that unrolling may make of a formula, beyond which the compiler takes too long.
_MOST_STEPS = 4096


class Teams(NamedTuple):
    """All that kernels/rows.cu depends on beside the Program. Its first lines explain them."""

    across: bool
    vector: int
    team: int
    slots: int
    unroll: int
    held: bool
    split: bool
    #: For each place, the stride between a vector's elements: 0, 1, or -1 for any.
    steps: tuple[int, ...]
    #: The numbers of axes, and of the words that each call gives.
    outer: int
    inner: int
    words: int
    #: An index or an offset needs more than 31 bits.
    wide: bool

    @property
    def shared_bytes(self) -> int:
        """For a value of each row from each warp."""
        rows = self.vector * min(self.slots, 32) if self.across else 1
        return 8 * rows * self.team * self.slots // 32

    def source(self, program: Program, capability: int) -> str:
        halves = {"float16": "f16", "bfloat16": "bf16"}
        settings = {"capability": capability, "real": "float32", "ptx_types": halves}
        return templates.render("cuda", "rows.cu", program=program, teams=self, **settings)


class Work(NamedTuple):
    teams: Teams
    #: For each launch, its grid and what follows `partials` among its parameters.
    launches: list[tuple[tuple[int, int], bytes]]
    partial_bytes: int


def share(rows: Rows, multiprocessors: int, aligned: bool = True) -> Work:
    """If it is `aligned`, each array whose vectors are neighbours starts at a multiple of 16."""
    program, outer, inner, across = rows
    if not program.folds:
        outer, inner, across = inner, outer, False
    places, axes = program.places, outer + inner
    is_small = rows.height * rows.length < _FEW
    fastest = (outer if across else inner)[-1]
    vector = _vector(program, axes, fastest) if aligned and not is_small else 1
    count, length = (math.prod(axis.size for axis in x) for x in (outer, inner))
    count, length = (count // vector, length) if across else (count, length // vector)

    most = max(1, min(4 if vector > 1 else 8, _MOST_STEPS // (vector * program.size)))
    if is_small:
        arranged = 32, 4 if program.folds else 1, 1, not program.folds, 1
        arranged = (1, 32, 1, False, 1) if across else arranged
    else:
        arrange = _across if across else _along if program.folds else _flat
        arranged = arrange(count, length, most, multiprocessors * _BUSY)
    team, slots, unroll, held, parts = arranged
    if not program.folds:
        parts = ceil_div(length, team * unroll)

    spans = (sum(x.size * x.strides[at] for x in axes) for at in range(len(places)))
    # A negative stride works as its two's complement, which must be as wide as an address.
    backwards = any(stride < 0 for axis in axes for stride in axis.strides)
    wide = backwards or max(count, length, *spans) >= 2**31 - 2**24
    steps = tuple(x if x in (0, 1) and not is_small else -1 for x in fastest.strides)
    words = sum(place.dtype != "position" for place in places) + len(program.scalars)
    split, sizes = program.folds and parts > 1, (len(outer), len(inner), words)
    teams = Teams(across, vector, team, slots, unroll, held, split, steps, *sizes, wide)

    fields = [parts, count, length]
    for axis in outer[::-1] + inner[::-1]:
        size = max(axis.size // (vector if axis is fastest else 1), 1)
        fields += *divisor(size), *(stride % 2**64 for stride in axis.strides)
    layout = struct.Struct(f"<{1 + len(fields)}{'Q' if wide else 'I'}4x")
    grids = [(ceil_div(count, slots), parts) if program.folds else (parts, 1)]
    if split:
        grids *= len(program.passes) - 1
        grids.append((grids[0][0], parts if program.writes_elements else 1))
    folds = split * sum(len(each.folds) for each in program.passes)
    launches = [(grid, layout.pack(stage, *fields)) for stage, grid in enumerate(grids)]
    return Work(teams, launches, 8 * folds * rows.height * parts)


def divisor(value: int) -> tuple[int, int, int]:
    """With the reciprocal and the shift by which a kernel divides numbers below 2^31 by it."""
    shift = (value - 1).bit_length()
    return value, ceil_div(1 << 31 + shift, value), shift


def _vector(program: Program, axes: list[Axis], fastest: Axis) -> int:
    """The most elements that 16 bytes hold of each array, and that leave every vector aligned."""
    vector = math.gcd(8, fastest.size)
    for at, place in enumerate(program.places):
        if fastest.strides[at] == 1 and place.dtype != "position":
            others = (axis.strides[at] for axis in axes if axis is not fastest)
            vector = math.gcd(vector, 16 // place.itemsize if place.varies else 8, *others)
    return vector


#: A team's threads, a block's teams, a thread's batch, whether that is all, and a row's blocks.
Arranged = tuple[int, int, int, bool, int]


def _flat(count: int, length: int, most: int, busy: int) -> Arranged:
    return 128, 1, most if length >= 2 * most * busy else 1, True, 1


def _along(count: int, length: int, most: int, busy: int) -> Arranged:
    # A few rows get as many threads as they can use, since each thread's time is the launch's.
    unroll = min(most, max(next_power(2 * count * length // busy + 1) // 2, ceil_div(length, 1024)))
    if 0 < length <= 1024 * unroll:
        team = ceil_div(length, unroll)
        team = next_power(team) if team <= 32 else round_up(team, 32)
        return team, 128 // team if team <= 32 else 1, ceil_div(length, team), True, 1
    if 512 * count >= busy:
        return 1024, 1, most, False, 1
    return 256, 1, most, False, max(1, min(2 * busy // 256 // count, length // (256 * most)))


def _across(count: int, length: int, most: int, busy: int) -> Arranged:
    most = min(most, 4)
    team = min(next_power(ceil_div(busy, count)), next_power(ceil_div(length, most)), 64)
    slots = max(8, 256 // team)
    if 0 < length <= team * most:
        return team, slots, ceil_div(length, team), True, 1
    threads = round_up(count, slots) * team
    return team, slots, most, False, max(1, min(busy // threads, length // (team * most)))
