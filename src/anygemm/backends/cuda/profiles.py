"""The model of speed that a card gets.

The costs were fitted to timings of an H100 or an H200. Each card gets them with its own size and
bandwidth, and keeps the kernels that it has instructions for.
"""

import math

from ..gpu.chooser import Cost, Profile
from ..gpu.families.dmma import Dmma
from ..gpu.family import Config

H100 = Profile.built_in("cuda-h100")
#: Nanoseconds for a multiply-add in float64, on a multiprocessor that has two units for it.
_WEAK_TERM = 0.25


def has_weak_float64(capability: int) -> bool:
    """Most cards have one float64 unit for 32 or 64 float32 ones."""
    return capability not in Dmma.capabilities


def for_card(capability: int, multiprocessors: int, bandwidth: float) -> Profile:
    def borrowed(config: Config, cost: Cost) -> Cost:
        if not has_weak_float64(capability):
            return cost
        # There nothing counts in float64 but the terms, those of the padding too.
        terms = math.prod(config.tile) * config.tiles_per_group
        return cost._replace(wide=max(cost.wide, _WEAK_TERM * terms / cost.issue))

    return H100._replace(
        name=H100.name if capability == 90 else f"sm_{capability}, estimated from an H100",
        units=multiprocessors,
        # An H100 reaches nine tenths of its nominal rate. Some cards do not tell theirs.
        bandwidth=0.9 * bandwidth or 200,
        costs={
            mode: {it: borrowed(it, x) for it, x in costs.items() if capability in it.capabilities}
            for mode, costs in H100.costs.items()
        },
    )
