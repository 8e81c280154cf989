"""What is known of each kind of adapter's speed.

The costs were fitted to timings of an H100 on a few hundred random shapes. Only their ratios
matter, so other adapters borrow them, with a guess at their size and with cautious configs.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..common.chooser import Cost, Profile
from ..common.configs import Axpy, Config, Direct, Dots, Lanes, Row, Tiled, Tiny
from ..common.digits import DigitDots, Residues

Costs = Mapping[Config, Cost]

_FAST: Costs = {
    Tiled(128, 128, 8, 8, 8, scatter=True, branch=False): Cost(68.1, 82.1, 42.2, 1.11),
    Tiled(128, 64, 8, 8, 8, scatter=True): Cost(70, 43, 55.6, 0.92),
    Tiled(64, 128, 8, 8, 8, scatter=True, branch=False): Cost(76.2, 42.7, 47.8, 0.83),
    Tiled(64, 64, 16, 4, 4): Cost(39.9, 30.1, 44.9, 0.95),
    Tiled(32, 64, 16, 4, 4): Cost(37.4, 16.2, 58.7, 0.63),
    Tiled(16, 128, 16, 4, 4): Cost(42.2, 20.6, 62.3, 0.75),
    Tiled(16, 16, 16, 2, 2): Cost(35.9, 3.8, 63.2, 0.69),
    Dots(1, 2, 128, 2, 2): Cost(0.561, 0.0481, 8100, 1.03),
    Dots(1, 2, 32, 4, 2): Cost(1.97, 0.0906, 2220, 1.01),
    Dots(1, 4, 8, 16, 1): Cost(19.4, 1.02, 131, 0.94),
    Dots(4, 4, 32, 4, 2): Cost(5.32, 0.876, 336, 1.01),
    Dots(4, 4, 8, 16, 1): Cost(18.5, 1.87, 184, 0.96),
    Axpy(1, 16, 64, 2): Cost(3.19, 1.82, 685, 1.03),
    Axpy(1, 8, 128, 2): Cost(1.65, 0.998, 2430, 1.02),
    Axpy(1, 8, 32, 2): Cost(5.68, 0.58, 467, 1.04),
    Axpy(1, 64, 4, 2): Cost(38, 3.79, 80.1, 1.05),
    Axpy(4, 8, 16, 2): Cost(8.28, 1.93, 252, 0.97),
    Tiny(2): Cost(230, 61.2, 4.49, 1.11),
}
_EXACT: Costs = {
    Tiled(128, 128, 8, 8, 8, scatter=True, branch=False): Cost(76.3, 148, 32.1, 1.11),
    Tiled(64, 128, 8, 8, 8, scatter=True, branch=False): Cost(101, 76, 40.5, 1.11),
    Tiled(64, 64, 16, 4, 4): Cost(25.1, 42.9, 37.4, 1.11),
    Tiled(32, 64, 16, 4, 4): Cost(37.6, 22.4, 41.1, 0.69),
    Tiled(8, 32, 32, 1, 2): Cost(18, 7.56, 68.4, 0.52),
    Row(32, 16, 1): Cost(9.05, 1.37, 260, 1.06),
    Row(8, 64, 1): Cost(3.27, 0.714, 713, 1.02),
    Tiny(2): Cost(206, 47.4, 15.7, 1.04),
    # One suits each layout of the matrix, so these are never compared.
    Lanes(4, 8): Cost(1, 1, 1),
    Lanes(32, 8): Cost(1, 1, 1),
}
_FIXED: Costs = {
    Residues(64, 64): Cost(150, 65, 40),
    DigitDots(1, 2, 32, 4): Cost(2.53, 0.201, 4000),
    DigitDots(4, 1, 32, 4): Cost(6.73, 0.692, 2820),
    DigitDots(4, 1, 2, 16): Cost(88.5, 1.3, 245),
}


def _cautious(costs: Costs) -> Costs:
    """With no store to one component of a vector, which only Vulkan makes safe."""
    return {replace(c, scatter=False) if isinstance(c, Tiled) else c: x for c, x in costs.items()}


def _without_tiles(costs: Costs) -> dict[Config, Cost]:
    return {config: cost for config, cost in costs.items() if not isinstance(config, Tiled)}


H100 = Profile(
    "H100 and H200, measured", 132, 3000, {"fast": _FAST, "exact": _EXACT, "fixed": _FIXED}
)
DISCRETE = Profile(
    "a discrete GPU, estimated", 48, 600, {mode: _cautious(x) for mode, x in H100.costs.items()}
)
INTEGRATED = DISCRETE._replace(name="an integrated GPU, estimated", units=12, bandwidth=150)
#: Workgroup memory is no faster than the cache here, and barriers are dear.
MOBILE = Profile(
    "a mobile GPU, estimated",
    4,
    50,
    {
        "fast": _without_tiles(_FAST) | {Direct(2): Cost(60, 42, 40)},
        "exact": _without_tiles(_EXACT) | {Tiny(4): Cost(230, 70, 16)},
        "fixed": _FIXED,
    },
    weight_form="b_panels",
)
SOFTWARE = MOBILE._replace(name="a software adapter", units=os.cpu_count() or 1)

#: Qualcomm, Arm, Imagination and Broadcom.
_MOBILE_VENDORS = (0x5143, 0x13B5, 0x1010, 0x14E4)


def for_adapter(info: Mapping[str, Any]) -> Profile:
    if info["adapter_type"] == "CPU":
        return SOFTWARE
    if info["backend_type"] == "Vulkan" and any(
        card in info["device"] for card in ("H100", "H200")
    ):
        return H100
    if info["vendor_id"] in _MOBILE_VENDORS:
        return MOBILE
    return DISCRETE if info["adapter_type"] == "DiscreteGPU" else INTEGRATED
