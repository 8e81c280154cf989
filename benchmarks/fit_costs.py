"""Fits the rows of a table of costs to the times that time_choices.py recorded.

    python benchmarks/fit_costs.py cuda-h100 times.jsonl [more.jsonl ...] [--write]

It says how near the table's choices then come to the fastest that were timed. That is on the very
shapes of the fit, so judge a table by `anygemm bench --random` with a fresh seed.
"""

import argparse
import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from time_choices import problem_of

from anygemm.backends.gpu import chooser, families, tables
from anygemm.backends.gpu.costs import Cost, Load, Traits, nanoseconds
from anygemm.backends.gpu.families.cooperative import Unit
from anygemm.backends.gpu.family import Limits
from anygemm.backends.vulkan import profiles
from anygemm.backends.vulkan.cards import Card
from anygemm.tools.bench.suite import Case

FITTED = [name for name in Cost._fields if name != "resident"]
#: How firmly each number is held to its first guess, which matters where few shapes bear on it.
FIRMNESS = np.array([{"memory": 0.3}.get(x, 0.2 if x in Traits._fields else 0.03) for x in FITTED])
#: A config with fewer times than this keeps its row.
FEWEST = 12


class Timing(NamedTuple):
    shape: int
    load: Load
    nanoseconds: float
    #: The fastest time on the shape, and the peer's.
    best: float
    peer: float


def read(paths, profile, space):
    """By mode and config."""
    timings, parse = defaultdict(list), cache(lambda name: families.parse(name, space))
    rows = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    for shape, row in enumerate(rows):
        problem = problem_of(Case(*row["case"]), row["mode"])
        views, best = (problem, problem.transposed()), min(it[-1] for it in row["times"])
        device = profile._replace(bandwidth=row["bandwidth"])
        for name, splits, transposed, time in row["times"]:
            config = parse(name)
            if config in profile.costs[row["mode"]] and config.suits(views[transposed]):
                ((_, load),) = chooser.loads(views[transposed], config, device, [splits])
                timing = Timing(shape, load, time, best, row.get("peer", np.nan))
                timings[row["mode"], config].append(timing)
    return timings


def least_squares(residuals, x):
    """Levenberg and Marquardt's method. `residuals` takes a stack of points."""
    damping, r = 0.1, residuals(x[None])[0]
    for _ in range(40):
        slopes = (residuals(x + 1e-4 * np.eye(len(x))) - r) / 1e-4
        step = np.linalg.solve(slopes @ slopes.T + damping * np.eye(len(x)), slopes @ r)
        tried = residuals((x - step)[None])[0]
        if abs(gain := 1 - (tried @ tried) / (r @ r)) < 1e-4:
            break
        x, r, damping = (x - step, tried, damping / 4) if gain > 0 else (x, r, damping * 5)
    return x, r @ r


def fit(config, timings, launch):
    _, loads, times, best, _ = zip(*timings, strict=True)
    *columns, traits = zip(*loads, strict=True)
    load, times = Load(*map(np.array, columns), Traits(*np.array(traits, float).T)), np.array(times)

    def cost_at(x, resident):
        # Each is fitted as its logarithm, apart from the start, which may be negative.
        numbers = {name: np.exp(it) for name, it in zip(FITTED, x, strict=True)}
        return Cost(**numbers | {"start": launch * x[FITTED.index("start")]}, resident=resident)

    terms = np.prod(config.tile) * config.tiles_per_group
    # A trait that all of a config's products have is part of its other numbers.
    always = {name: 1 for name, x in load.traits._asdict().items() if x.min() > 0.999}
    load = load._replace(traits=load.traits._replace(**dict.fromkeys(always, 0)))
    guess = Cost(400 / config.step, terms / 200, config.step, start=1, **always)
    first = np.log([getattr(guess, name) for name in FITTED])

    # The timer's jitter is a large part of a short time, and nothing of a long one.
    precision = 0.1 / np.hypot(0.04, 600 / times)

    def residuals(points, resident):
        estimates = launch + nanoseconds(load, cost_at(points.T[..., None], resident))
        error = np.log(estimates / times)
        # A stray time counts for less, and so does a slow choice that is known to be slow.
        weight = np.minimum(best / np.minimum(times, estimates), 1)
        error *= precision * weight / (1 + (error / 0.3) ** 2) ** 0.25
        return np.hstack([error, (points - first) * FIRMNESS])

    fits, x = [], first
    with np.errstate(all="ignore"):
        for resident in (1, 2, 3, 4, 6, 8):
            x, misfit = least_squares(lambda points, it=resident: residuals(points, it), x)
            fits.append((misfit * (1 + 0.02 * (resident > 1)), cost_at(x, resident)))
    return Cost(*(float(f"{it:.3g}") for it in min(fits)[1]))


def judge(timings, costs):
    """The timing of each shape's choice."""
    chosen = {}
    for (mode, config), found in timings.items():
        for timing in found:
            option = nanoseconds(timing.load, costs[mode][config]), timing
            chosen[timing.shape] = min(option, chosen.get(timing.shape, option))
    return [timing for _, timing in chosen.values()]


def row_of(cost):
    """Without what makes no difference."""
    numbers = cost._replace(start=round(cost.start, -1))._asdict()
    numbers = {name: int(x) if x == int(x) else x for name, x in numbers.items()}
    numbers |= {name: round(numbers[name], 2) for name in Traits._fields}
    usual = Cost._field_defaults
    return {name: x for name, x in numbers.items() if abs(x - usual.get(name, np.inf)) > 0.015}


def model_of(table, backend):
    """The profile that a table makes, and the space of its configs."""
    if backend != "vulkan":
        space = families.space("cuda" if backend == "cuda" else "wgsl")
        return chooser.Profile.built_in(table), space
    said = {"name": "H100", "kind": "DiscreteGPU", "vendor": 0x10DE}
    card = Card(**dict.fromkeys(Card._fields) | said | {"workgroup": Limits(1024, 49152, True)})
    units = Unit(16, 16, 16, 32, ("bfloat16", "float16")), Unit(16, 16, 32, 32, ("int8",))
    return profiles.for_card(card, units), profiles.space(card, units)


def key_of(row, space):
    """A cooperative row leaves its unit to the card, and serves all the modes of its family."""
    if "mode" in row:
        return row["mode"], families.parse(row["kernel"], space)
    (family,) = (it for it in space if it.family == row["kernel"].split()[0])
    return family.modes[0], families.parse(
        f"{row['kernel']} unit={space[family]['unit'][0]}", space
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("table", help="the name of a built-in table")
    parser.add_argument("times", type=Path, nargs="+")
    parser.add_argument("--write", action="store_true", help="put the new rows in the table")
    options = parser.parse_args()
    table = tables.read(path := tables.BUILT_IN / f"{options.table}.json")
    profile, space = model_of(options.table, table["backend"])
    timings = read(options.times, profile, space)
    launch = np.percentile([it.nanoseconds for found in timings.values() for it in found], 5)

    costs = {mode: dict(each) for mode, each in profile.costs.items()}
    for row in table["model"]["costs"]:
        mode, config = key_of(row, space)
        if len(found := timings.get((mode, config), ())) >= FEWEST:
            costs[mode][config] = fit(config, found, launch)
            names = {name: row[name] for name in ("mode", "kernel") if name in row}
            row.clear()
            row |= names | row_of(costs[mode][config])
    for name, each in ("before", profile.costs), ("after", costs):
        _, _, times, best, peer = zip(*judge(timings, each), strict=True)
        for against, other in ("the fastest", best), ("the peer", peer):
            ratios = np.nanpercentile(np.divide(other, times), [5, 25, 50]).round(2)
            print(f"{name}, against {against}: 5th, 25th and 50th percentiles {ratios}")
    if options.write:
        path.write_text(tables.dumps(table) + "\n")


if __name__ == "__main__":
    main()
