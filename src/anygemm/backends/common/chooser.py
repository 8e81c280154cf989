"""Chooses a kernel by estimating the time of each. Pure: it needs no device.

The estimate has one form for every family, with four fitted numbers for each config. It knows how
tiles fill the device, how they are padded, and what a split of K costs, so it holds for shapes
that were never timed.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...dtypes import ITEMSIZE
from ...layout import ceil_div, round_up
from ...problem import Problem
from .configs import Config, Limits, Tiny
from .plan import tile_count
from .planner import WORKSPACE, Choice


class Cost(NamedTuple):
    #: Nanoseconds for each value of k, for a workgroup that has a compute unit to itself.
    latency: float
    #: Nanoseconds for each value of k and each workgroup, on a unit that is kept busy.
    issue: float
    #: A workgroup's start and end, in values of k.
    fixed: float
    #: The share of the memory's bandwidth that it reaches.
    memory: float = 1.0


class Profile(NamedTuple):
    """What is known of a kind of device."""

    name: str
    #: Compute units, each of which runs whole workgroups.
    units: int
    #: Bytes a nanosecond, which is GB/s.
    bandwidth: float
    #: For each mode, the configs to choose from.
    costs: Mapping[str, Mapping[Config, Cost]]
    #: The form that `pack` gives a weight in `fast`.
    weight_form: str = "strided"
    #: Nanoseconds for the extra launch that adds the parts of a split K.
    reduce: float = 4000


def choose(problem: Problem, profile: Profile, limits: Limits) -> Choice:
    if problem.k == 0:
        return Choice(Tiny(2))
    return min(candidates(problem, profile, limits), key=lambda c: estimate(problem, c, profile))


def candidates(problem: Problem, profile: Profile, limits: Limits) -> Iterator[Choice]:
    views = {False: problem}
    if problem.n < problem.m and problem.b.form == "strided":
        views[True] = problem.transposed()
    legal = [
        (config, transposed, view)
        for config in profile.costs[problem.numerics.mode]
        for transposed, view in views.items()
        if (config.few_rows or not transposed) and config.takes(view) and config.fits(limits)
    ]
    for config, transposed, view in [x for x in legal if x[0].suits(x[2])] or legal:
        for splits in _splits(view, config, profile.units):
            yield Choice(config, splits, transposed)


def _splits(problem: Problem, config: Config, units: int) -> list[int]:
    """1, and the counts that just fill every unit with a few workgroups."""
    if problem.numerics.mode == "exact":
        return [1]
    groups = ceil_div(tile_count(config, problem), config.tiles_per_group)
    room = WORKSPACE // (4 * problem.batch_size * problem.m * round_up(problem.n, 4))
    most = min(room, problem.k // max(config.step, 32))
    return sorted(
        {1} | {n for each in (1, 2, 3, 4, 8) if 1 < (n := units * each // groups) <= most}
    )


def estimate(problem: Problem, choice: Choice, profile: Profile) -> float:
    """Nanoseconds, apart from the first launch, which every choice has."""
    config, splits, transposed = choice
    cost = profile.costs[problem.numerics.mode][config]
    m, n = (problem.n, problem.m) if transposed else (problem.m, problem.n)
    rows, cols = config.tile
    tiles = problem.batch_size * ceil_div(m, rows) * ceil_div(n, cols) * splits
    per_unit = ceil_div(tiles, config.tiles_per_group * profile.units)
    depth = round_up(ceil_div(problem.k, splits), config.step) + cost.fixed
    arithmetic = depth * math.hypot(cost.latency, per_unit * cost.issue)

    inputs = problem.m * ITEMSIZE[problem.a.dtype] + problem.n * ITEMSIZE[problem.b.dtype]
    outputs = 4 * problem.batch_size * m * n * splits
    memory = (problem.batch_size * problem.k * inputs + outputs) / (profile.bandwidth * cost.memory)
    # The two overlap, but not quite. The parts of a split are read back from the cache.
    reduce = profile.reduce + outputs / (2 * profile.bandwidth) if splits > 1 else 0
    return math.cbrt(arithmetic**3 + memory**3) + reduce
