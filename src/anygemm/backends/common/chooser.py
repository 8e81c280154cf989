"""Chooses a kernel for a Problem from a model of the device. Pure: it needs no device."""

from collections.abc import Iterator
from typing import NamedTuple

from ...layout import ceil_div
from ...problem import Problem
from .configs import Axpy, Config, Direct, Dots, Limits, Tiled, Tiny, by_rows
from .plan import tile_count
from .planner import Choice


class Profile(NamedTuple):
    name: str
    units: int
    configs: tuple[Config, ...]
    weight_form: str = "strided"


def choose(problem: Problem, profile: Profile, limits: Limits) -> Choice:
    m, k, n = problem.m, problem.k, problem.n
    if k == 0 or (m * n <= 256 and k <= 32):
        return Choice(Tiny(2))
    packed = problem.b.form != "strided"
    if min(m, m if packed else n) <= 16:
        flip = n < m and not packed
        few = problem.transposed() if flip else problem
        rows = 1 if few.m == 1 else 4 if few.m <= 4 else 8
        across = packed or by_rows(few.b, few.k, few.n)
        config: Config = Axpy(rows, 16, 16, 1) if across else Dots(rows, 2, 32, 4, 2)
        return Choice(config, 1, flip)
    if packed:
        return Choice(Direct(1))
    return Choice(Tiled(64, 64, 8, 4, 4))
