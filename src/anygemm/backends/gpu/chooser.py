"""Chooses a kernel by estimating the time of each. Pure: it needs no device.

The estimate has one form for every family, with four fitted numbers for each config. It knows how
tiles fill the device, how they are padded, and what a split of K costs, so it holds for shapes
that were never timed.
"""

import math
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from ...core.dtypes import ITEMSIZE
from ...core.layout import ceil_div, round_up
from ...core.problem import Problem
from . import families, mode, tables, tiles
from .families.tiny import Tiny
from .family import Config, Limits
from .mode import Choice
from .modes import MODES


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
    #: The name of the format that `pack` gives a weight in `fast`.
    weight_form: str = "strided"
    #: Nanoseconds for the extra launch that adds the parts of a split K.
    reduce: float = 4000

    @staticmethod
    def built_in(name: str) -> "Profile":
        """The model in one of the package's tables."""
        table = tables.read(tables.BUILT_IN / f"{name}.json")
        costs: dict[str, dict[Config, Cost]] = {}
        language = "cuda" if table["backend"] == "cuda" else "wgsl"
        space, shared = families.space(language), tables.BUILT_IN / f"quantised-{language}.json"
        for row in table["model"]["costs"] + tables.read(shared)["model"]["costs"]:
            cost = Cost(*(row[field] for field in Cost._fields))
            costs.setdefault(row["mode"], {})[families.parse(row["kernel"], space)] = cost
        return Profile(table["adapter"], **table["model"] | {"costs": costs})

    def costs_for(self, problem: Problem) -> Mapping[Config, Cost]:
        """The kernels that decode a quantised b have rows of their own."""
        quantised = ", quantised" if problem.b.format.encoding else ""
        return self.costs.get(problem.numerics.mode + quantised, {})


def choose(
    problem: Problem, profile: Profile, limits: Limits, avoid: Container[Config] = ()
) -> Choice:
    """A config that is to be avoided is chosen only if no other can take the Problem."""
    if problem.k == 0:
        return Choice(Tiny(2))
    configs = profile.costs_for(problem)
    choices = suitable((it for it in configs if it not in avoid), problem, limits)
    if problem.b.format.encoding:
        choices.append(choose(problem.expanded(), profile, limits, avoid))
    candidates = (
        choice._replace(splits=splits)
        for choice in choices or suitable(configs, problem, limits)
        for splits in _splits(choice.view(problem), choice.config, profile.units)
    )
    return min(candidates, key=lambda choice: estimate(problem, choice, profile))


def is_legal(config: Config, transposed: bool, problem: Problem, limits: Limits) -> bool:
    if transposed:
        # Blocks have no transpose, and running sums must stay where they are.
        fixed = problem.is_chained or problem.b.format.block != (1, 1)
        if fixed or not config.few_rows or problem.n >= problem.m:
            return False
    return config.takes(problem.transposed() if transposed else problem) and config.fits(limits)


def suitable(configs: Iterable[Config], problem: Problem, limits: Limits) -> list[Choice]:
    """The legal choices that suit the Problem, or all the legal ones if none does."""
    views = {False: problem, True: problem.transposed()}
    legal = [
        Choice(config, 1, transposed)
        for config in configs
        for transposed in views
        if is_legal(config, transposed, problem, limits)
    ]
    return [it for it in legal if it.config.suits(views[it.transposed])] or legal


def most_splits(problem: Problem, config: Config) -> int:
    """Each part needs room for its sums, and enough of K to be worth a workgroup."""
    if not MODES[problem.numerics.mode].splits_k:
        return 1
    room = mode.WORKSPACE // (4 * problem.batch_size * problem.m * round_up(problem.n, 4))
    return min(room, problem.k // max(config.step, 32))


def _splits(problem: Problem, config: Config, units: int) -> list[int]:
    """1, and the counts that just fill every unit with a few workgroups."""
    groups = ceil_div(tiles.count(config, problem), config.tiles_per_group)
    most = most_splits(problem, config)
    return sorted(
        {1} | {n for each in (1, 2, 3, 4, 8) if 1 < (n := units * each // groups) <= most}
    )


def estimate(problem: Problem, choice: Choice, profile: Profile) -> float:
    """Nanoseconds, apart from the first launch, which every choice has."""
    config, splits, transposed = choice
    weight_bytes: float = ITEMSIZE[problem.b.dtype]
    if encoding := problem.b.format.encoding:
        weight_bytes = encoding.nbytes / encoding.depth
        if not config.decodes:
            moved = problem.k * problem.n * (weight_bytes + ITEMSIZE[problem.b.dtype])
            expansion = profile.reduce + 1.2 * moved / profile.bandwidth
            return expansion + estimate(problem.expanded(), choice, profile)
    splits = max(splits, MODES[problem.numerics.mode].fewest_splits(problem))
    cost = profile.costs_for(problem)[config]
    m, n = (problem.n, problem.m) if transposed else (problem.m, problem.n)
    rows, cols = config.tile
    count = problem.batch_size * ceil_div(m, rows) * ceil_div(n, cols) * splits
    per_unit = ceil_div(count, config.tiles_per_group * profile.units)
    depth = round_up(ceil_div(problem.k, splits), config.step) + cost.fixed
    arithmetic = depth * math.hypot(cost.latency, per_unit * cost.issue)

    inputs = problem.m * ITEMSIZE[problem.a.dtype] + problem.n * weight_bytes
    outputs = 4 * problem.batch_size * m * n * splits
    memory = (problem.batch_size * problem.k * inputs + outputs) / (profile.bandwidth * cost.memory)
    # The two overlap, but not quite. The parts of a split are read back from the cache.
    reduce = profile.reduce + outputs / (2 * profile.bandwidth) if splits > 1 else 0
    copies = sum(
        profile.reduce + 3 * problem.layout(role).compact().footprint() / profile.bandwidth
        for role in config.misplaced(problem)
    )
    return math.cbrt(arithmetic**3 + memory**3) + reduce + copies
