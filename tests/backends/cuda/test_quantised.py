"""The kernels for quantised weights compile for each kind of card. It needs NVRTC but no card."""

import sys
from itertools import cycle, product

import pytest

from anygemm.backends.cuda import profiles, source
from anygemm.backends.gpu import groups
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.gpu.mode import Choice, Target
from anygemm.backends.gpu.planner import plan_product
from anygemm.core.layout import Layout
from anygemm.core.modes import MODES
from anygemm.core.problem import Numerics, describe
from anygemm.core.quantised import ENCODINGS

if sys.platform == "darwin":
    pytest.skip("there is no NVRTC for macOS", allow_module_level=True)

from anygemm.backends.cuda import compiler

#: The most shared memory that a block can have, by compute capability.
SHARED_BYTES = {75: 64 << 10, 86: 99 << 10, 90: 227 << 10, 120: 99 << 10}


def configs(capability):
    costs = profiles.for_card(capability, 64, 1000).costs
    return [(it, mode) for mode in MODES for it in costs.get(f"{mode}, quantised", ())]


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_config_fits_its_card(capability):
    assert max(it.shared_bytes for it, _ in configs(capability)) <= SHARED_BYTES[capability]


@pytest.mark.long
@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_family_compiles(capability):
    """The formats take turns, from another start on each card."""
    smallest = {(it.family, mode): (it, mode) for it, mode in configs(capability)[::-1]}
    loaders = cycle(product(("bfloat16", "float16"), (True, False)))
    names = cycle(list(ENCODINGS)[capability % 7 :] + list(ENCODINGS))
    families = set()
    for config, mode in [*smallest.values(), (Tiny(2), "exact")]:
        dtype, modest = next(loaders)
        b = groups.layout_of(512, 64, ENCODINGS[next(names)], modest)._replace(dtype=dtype)
        a, out = Layout.dense(dtype, (2, 512)), Layout.dense(dtype, (2, 64))
        problem = describe(a, b, out, None, None, Numerics(mode), False)
        target = Target(lambda _, config=config: Choice(config), "rounded")
        kernel = plan_product(problem, target).launches[0].kernel
        text, architecture = source.render(kernel, capability), compiler.target(capability)
        assert compiler.build(text, architecture, mode != "fast").startswith(b"\x7fELF")
        families.add(kernel.config.family)
    assert len(families) == {75: 2, 90: 4}.get(capability, 3)
