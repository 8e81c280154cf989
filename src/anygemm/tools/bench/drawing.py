"""Random shapes, which find the cliffs that a fixed suite steps round."""

import random
from collections.abc import Callable

from ...core.layout import round_up
from .suite import LAYOUTS, Case

_LONGEST_SIDE, _LARGEST_BATCH = 2**20, 2**12
#: The work of 4096 cubed, and the elements of a, b and the result together. These, and not a
#: measured speed, bound the shapes on a fast device, so that a seed means the same on all such.
_MOST_FLOPS, _MOST_ELEMENTS = 2**37, 2**27


def draw(
    count: int, seed: int, dtype: str = "float32", fits: Callable[[Case], bool] = lambda _: True
) -> list[Case]:
    """Products whose sizes are log-uniform among those that fit.

    One in three is a batch. Half have their sizes rounded up to multiples of 8, as most models'
    are, and the rest have any. Each has a generator of its own, so a larger `count` only adds
    shapes, and a shape that does not fit one device changes no other.
    """
    return [_one(random.Random(f"{seed} {index}"), dtype, fits) for index in range(count)]


def _one(generator: random.Random, dtype: str, fits: Callable[[Case], bool]) -> Case:
    # Only `random` is promised to give the same numbers in every release of Python.
    uniform = generator.random
    batched, aligned = uniform() < 1 / 3, uniform() < 1 / 2
    layout = LAYOUTS[int(uniform() * len(LAYOUTS))]
    while True:
        sizes = [int(_LONGEST_SIDE ** uniform()) for _ in "mkn"]
        m, k, n = (round_up(size, 8) if aligned and size > 8 else size for size in sizes)
        batch = int(2 * (_LARGEST_BATCH / 2) ** uniform()) if batched else 1
        case = Case.of((batch, m, k, n), layout, dtype)
        small = case.flops <= _MOST_FLOPS and batch * (m * k + k * n + m * n) <= _MOST_ELEMENTS
        # The tiniest are taken on trust, so that this ends on any device.
        if small and (fits(case) or case.flops <= 2**10):
            return case
