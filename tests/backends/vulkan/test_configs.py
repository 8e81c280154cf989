"""The portable configs that a large card runs, each forced once on whatever driver is here.

Those of this card's own profile get the whole of `tests/backends/gpu`.
"""

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu.families.lanes import Lanes
from anygemm.backends.wgsl import profiles
from anygemm.core.modes import MODES
from anygemm.runtime import discovery
from anygemm.spec import reference
from tests.support.forcing import force, sizes
from tests.support.helpers import assert_close, assert_same, surrounded, type_for, values

CASES = [
    pytest.param(mode, config, id=f"{mode}-{config}".replace(" ", ","))
    for card in discovery.find("vulkan").backends[:1]
    for mode in MODES
    for config in profiles.H100.costs[mode]
    if config.fits(card.limits) and config not in card.configs(mode)
]


@pytest.mark.parametrize(("mode", "config"), CASES)
def test_config(vulkan, mode, config):
    (m, k, n), dtype = sizes(config), type_for(mode)
    a, b, name = values((m, k), 1, dtype), values((k, n), 2, dtype), "matmul"
    if isinstance(config, Lanes):
        b, name = b[:, 0], "gemv"
    out = surrounded(np.full((m, *b.shape[1:]), np.nan, np.float32), vulkan, 77)
    with force(vulkan, config):
        operands = (surrounded(x, vulkan).view for x in (a, b))
        getattr(ag, name)(*operands, mode=mode, out=out.view)
    if mode == "fast":
        assert_close(out.view, a, b)
    else:
        assert_same(out.view, getattr(reference, name)(a, b, mode=mode, out_dtype=np.float32))
    assert config not in vulkan._backend.target.distrusted
    out.assert_guards_intact()
