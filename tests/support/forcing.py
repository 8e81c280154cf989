"""The configs that the tests force, for each device."""

import pytest

from anygemm.backends.gpu.families.direct import Direct
from anygemm.backends.gpu.families.plain import Integer
from anygemm.backends.gpu.families.replay import Replay
from anygemm.backends.gpu.families.tiled import Tiled
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.gpu.family import Limits
from anygemm.backends.wgsl import profiles
from anygemm.runtime import discovery

#: The ends of the templates' range, which no table chooses.
_EXTRA = {
    "fast": [Tiled(16, 16, 16, 1, 1), Tiled(64, 64, 8, 4, 4), Direct(1), Tiny(8)],
    "exact": [Integer()],
    "tensor": [Replay(64, 64, 4, 4)],
}
LARGEST_TILE = Tiled(128, 256, 8, 8, 16, scatter=True)


def configs(name, mode):
    """For WebGPU, those of other adapters too, since this one stands in for them."""
    if name == "minimal":
        return [config for config in profiles.DISCRETE.costs[mode] if config.fits(Limits())]
    if name == "webgpu":
        tables = [profiles.H100.costs[mode], profiles.MOBILE.costs[mode], _EXTRA.get(mode, [])]
        return list(dict.fromkeys(config for table in tables for config in table))
    found = discovery.find(name).backends
    return found[0].configs(mode) if found else []


def each_config(mode, devices=None, extra=(), long_on=None):
    """Parametrises `gpu` and `config`. By default, over the first device of each kind.

    The cases of the device `long_on` are left out of the quick suite.
    """
    marks = {long_on: pytest.mark.long}
    cases = [
        pytest.param(
            name, config, id=f"{name}-{config}".replace(" ", ","), marks=marks.get(name, ())
        )
        for name in devices or (*discovery.KINDS, *discovery.ON_REQUEST)
        for config in [*configs(name, mode), *(extra if name == "webgpu" else ())]
    ]
    return pytest.mark.parametrize(("gpu", "config"), cases, indirect=["gpu"])


def sizes(config):
    """m, k and n: a ragged second tile each way, whole trips of the main loop and an odd part."""
    rows, cols = config.tile
    return rows + max(rows // 2, 2) + 1, 2 * config.step + 36, cols + 12


def force(gpu, config, splits=1, transposed=False):
    from anygemm.backends.gpu.mode import Choice

    if not config.fits(gpu._backend.limits):
        pytest.skip(f"{gpu.name} is too small for {config}")
    return gpu._backend.force(Choice(config, splits, transposed))
