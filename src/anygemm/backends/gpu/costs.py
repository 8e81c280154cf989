"""The model of a kernel's time: one form for every family, with fitted numbers for each config.

It knows how tiles fill the device, how they are padded and how the operands lie, so it holds for
shapes that were never timed. benchmarks/fit_costs.py fits the numbers.
"""

import math
from functools import cache
from typing import Any, NamedTuple

from ...core.dtypes import ITEMSIZE
from ...core.layout import ceil_div
from ...core.problem import Problem
from .family import Config

#: The bytes in a line of the cache.
_LINE = 128


class Cost(NamedTuple):
    #: Nanoseconds for each value of k, for a workgroup that has a compute unit to itself.
    latency: float
    #: Nanoseconds for each value of k and each workgroup, on a unit that is kept busy.
    issue: float
    #: A workgroup's start and end, in values of k.
    fixed: float
    #: The share of the memory's bandwidth that it reaches.
    memory: float = 1.0
    #: Nanoseconds more than an ordinary launch takes, or fewer.
    start: float = 0.0
    #: The workgroups that a unit holds at once.
    resident: int = 1
    #: The rest say how many times as long it takes on a product that wholly has one of the Traits.
    scalar: float = 1.0
    crossed: float = 1.0
    along_k: float = 1.0
    straddling: float = 1.0
    narrow: float = 1.0
    padding: float = 1.0
    wide: float = 2.0
    ragged: float = 1.0


class Traits(NamedTuple):
    """How far, from 0 to 1, a product is of each kind that a kernel may be slower or faster on."""

    #: These five bear on the main loop. Its operands are loaded one value at a time,
    scalar: float
    #: or across the way that they lie, or they lie along K,
    crossed: float
    along_k: float
    #: or their lines start in the middle of the cache's, or their values have 16 bits.
    straddling: float
    narrow: float
    #: These two bear on a busy unit. Its tiles lie past the edge, or its sums are float64.
    padding: float
    wide: float
    #: This bears on a workgroup's end: its outputs are stored one at a time.
    ragged: float

    @staticmethod
    def of(config: Config, problem: Problem, copied: tuple[str, ...]) -> "Traits":
        """The Problem is as the kernel sees it. An operand counts by its share of a slab."""
        (rows, cols), (a_by_rows, b_by_rows) = config.tile, problem.by_rows
        scalar = crossed = along_k = straddling = narrow = 0.0
        for role, x, lines, runs_along_k in (
            ("a", problem.a, rows, a_by_rows),
            ("b", problem.b, cols, not b_by_rows),
        ):
            share, size = lines / (rows + cols), ITEMSIZE[x.dtype]
            along_k += share * runs_along_k
            narrow += share * (size == 2)
            if role not in copied and not x.format.padded:
                access = config.access(role, problem)
                apart = abs(x.col if access.by_rows else x.row)
                scalar += share * (not access.vector)
                # From 32 values apart on, each load has a line of the cache to itself.
                crossed += math.log(min(max(apart, 1), 32), 32) / 2
                straddling += share * (max(x.row, x.col) * size % _LINE != 0)
        covered = ceil_div(problem.m, rows) * rows * ceil_div(problem.n, cols) * cols
        padding, wide = 1 - problem.m * problem.n / covered, problem.sums == "float64"
        ragged = problem.n % 4 != 0 or problem.out.col != 1
        return Traits(scalar, crossed, along_k, straddling, narrow, padding, wide, ragged)


class Load(NamedTuple):
    """What one choice asks of a device."""

    #: The workgroups on the busiest unit, and the values of k that each of them has.
    per_unit: int
    depth: int
    #: The nanoseconds that the memory takes at its full bandwidth, and that other launches take.
    traffic: float
    others: float
    traits: Traits


def nanoseconds(load: Load, cost: Cost) -> Any:
    """Apart from an ordinary launch, which every choice has. Any of the numbers may be an array."""
    per_unit, depth, traffic, others, traits = load
    loop = cost.scalar**traits.scalar * cost.crossed**traits.crossed * cost.narrow**traits.narrow
    loop = loop * cost.along_k**traits.along_k * cost.straddling**traits.straddling
    issue = cost.issue * cost.padding**traits.padding * cost.wide**traits.wide
    # A unit's workgroups end together, so those of a last, thin wave tend to crowd on a few units.
    crowded = per_unit + (per_unit > cost.resident) * (-per_unit % cost.resident) / 2
    each = (cost.latency**2 + (crowded * issue) ** 2) ** 0.5
    arithmetic = each * (depth * loop + cost.fixed * cost.ragged**traits.ragged)
    # The two overlap, but not quite.
    return cost.start + others + (arithmetic**3 + (traffic / cost.memory) ** 3) ** (1 / 3)


@cache
def kindest(cost: Cost) -> tuple[float, float, float]:
    """The least that any traits make of the main loop's factor, of `issue` and of `fixed`."""
    loop = cost.scalar, cost.crossed, cost.along_k, cost.straddling, cost.narrow
    issue = cost.issue * min(cost.padding, 1) * min(cost.wide, 1)
    return math.prod(min(x, 1) for x in loop), issue, cost.fixed * min(cost.ragged, 1)
