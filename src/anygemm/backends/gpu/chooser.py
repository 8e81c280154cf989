"""Chooses a kernel by estimating the time of each. Pure: it needs no device."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple

from ...core.dtypes import ITEMSIZE
from ...core.layout import ceil_div, round_up
from ...core.problem import Problem
from . import families, mode, tables, tiles
from .costs import Cost as Cost
from .costs import Load, Traits, kindest, nanoseconds
from .families.tiny import Tiny
from .family import Config, Limits
from .mode import Choice
from .modes import MODES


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
            cost = Cost(**{field: row[field] for field in Cost._fields if field in row})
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
    costs, views = profile.costs_for(problem), (problem, problem.transposed())
    choices = suitable((it for it in costs if it not in avoid), problem, limits)
    best, least = Choice(Tiny(2)), math.inf
    if problem.b.format.encoding:
        best = choose(problem.expanded(), profile, limits, avoid)
        least = estimate(problem, best, profile)
    elif not choices:
        choices = suitable(costs, problem, limits)
    # Every new shape waits for this, so only those that can still win get a full estimate.
    bounds = [_bound(views[it.transposed], it.config, costs[it.config], profile) for it in choices]
    for bound, at in sorted(zip(bounds, count())):
        if bound >= least:
            break
        config, _, transposed = choices[at]
        view = views[transposed]
        for splits, load in loads(view, config, profile, splits_to_try(view, config, profile)):
            if (time := nanoseconds(load, costs[config])) < least:
                best, least = Choice(config, splits, transposed), time
    if least == math.inf:
        raise ValueError(f"no kernel can compute {problem}")
    return best


def _bound(problem: Problem, config: Config, cost: Cost, profile: Profile) -> float:
    """No estimate is lower: the work spread evenly, on a product of the kindest traits."""
    loop, issue, end = kindest(cost)
    per_unit = tiles.count(config, problem) / (config.tiles_per_group * profile.units)
    busy = per_unit * issue * (problem.k * loop + end)
    return cost.start + max(busy, max(cost.latency, issue) * (config.step * loop + end))


def is_legal(config: Config, transposed: bool, problem: Problem, limits: Limits) -> bool:
    if transposed:
        # Blocks have no transpose, running sums must stay where they are, and bars are for rows.
        fixed = problem.is_chained or problem.b.format.block != (1, 1) or problem.numerics.sieve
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


def splits_to_try(problem: Problem, config: Config, profile: Profile) -> list[int]:
    """1, those that just fill every unit with a few workgroups, and a few that even out waves."""
    groups = ceil_div(tiles.count(config, problem), config.tiles_per_group)
    most = min(most_splits(problem, config), 16 * profile.units // groups)
    filling = (profile.units * each // groups for each in (1, 2, 3, 4, 8))
    return sorted({1, *(n for n in (*filling, 2, 3, most) if 1 < n <= most)})


def estimate(problem: Problem, choice: Choice, profile: Profile) -> float:
    """Nanoseconds, apart from an ordinary launch, which every choice has."""
    config, expansion = choice.config, 0.0
    if problem.b.format.encoding and not config.decodes:
        moved = problem.k * problem.n * (_weight_bytes(problem) + ITEMSIZE[problem.b.dtype])
        expansion, problem = profile.reduce + 1.2 * moved / profile.bandwidth, problem.expanded()
    ((_, load),) = loads(choice.view(problem), config, profile, [choice.splits])
    return expansion + float(nanoseconds(load, profile.costs_for(problem)[config]))


def loads(
    problem: Problem, config: Config, profile: Profile, counts: Iterable[int]
) -> Iterator[tuple[int, Load]]:
    """For each count of parts of K. The Problem is as the kernel sees it."""
    (batch, (m, k, n)), (rows, cols) = (problem.batch_size, problem[1:4]), config.task
    # Several workgroups may share a task, and then take turns on the units together.
    tasks, sharers = batch * ceil_div(m, rows) * ceil_div(n, cols), rows // config.tile[0] or 1
    at_once = config.tiles_per_group * max(profile.units // sharers, 1)
    copied, fewest = config.misplaced(problem), MODES[problem.numerics.mode].fewest_splits(problem)
    traits = Traits.of(config, problem, copied)
    inputs = batch * k * (m * ITEMSIZE[problem.a.dtype] + n * _weight_bytes(problem))
    copies = sum(
        profile.reduce + 3 * problem.layout(role).compact().footprint() / profile.bandwidth
        for role in copied
    )
    for asked in counts:
        depth = round_up(ceil_div(k, max(asked, fewest)), config.step)
        splits, others = ceil_div(k, depth), copies
        outputs = batch * m * n * (4 * splits if splits > 1 else ITEMSIZE[problem.out.dtype])
        if splits > 1:
            # The parts are read back from the cache, and a thread adds its share one by one.
            others += profile.reduce * (1 + splits / 1000) + 0.75 * outputs / profile.bandwidth
        traffic = (inputs + outputs) / profile.bandwidth
        own = traits._replace(ragged=0) if splits > 1 and traits.ragged else traits
        yield asked, Load(ceil_div(tasks * splits, at_once), depth, traffic, others, own)


def _weight_bytes(problem: Problem) -> float:
    encoding = problem.b.format.encoding
    return encoding.nbytes / encoding.depth if encoding else ITEMSIZE[problem.b.dtype]
