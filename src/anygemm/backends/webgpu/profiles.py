"""What is known of each kind of adapter's speed."""

from collections.abc import Mapping
from typing import Any

from ..common.chooser import Cost, Profile
from ..common.configs import Axpy, Dots, Lanes, Row, Tiled, Tiny

_ANY = {Tiled(64, 64, 8, 4, 4): Cost(35, 26, 40), Tiny(2): Cost(100, 60, 4)}
_FAST = _ANY | {Dots(1, 2, 32, 4, 2): Cost(1, 0.1, 500), Axpy(1, 16, 16, 1): Cost(5, 1, 100)}
_EXACT = _ANY | {
    Row(32, 16, 1): Cost(15, 2, 100),
    Lanes(4, 8): Cost(1, 1, 1),
    Lanes(32, 8): Cost(1, 1, 1),
}


def for_adapter(info: Mapping[str, Any]) -> Profile:
    return Profile(
        "any GPU",
        132 if info["adapter_type"] != "CPU" else 2,
        3000,
        {"fast": _FAST, "exact": _EXACT},
    )
