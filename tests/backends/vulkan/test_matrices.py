"""Cards that are not here: the configs that their shapes get, and the code for those."""

from types import SimpleNamespace

import pytest

from anygemm.backends.gpu import chooser, families, groups, planner
from anygemm.backends.gpu.families.cooperative import OnUnits, Unit
from anygemm.backends.gpu.family import Limits
from anygemm.backends.gpu.mode import Choice, Target
from anygemm.backends.vulkan import compiler, matrices, profiles
from anygemm.backends.vulkan.cards import Card
from anygemm.core.layout import Layout
from anygemm.core.problem import Numerics, describe
from anygemm.core.quantised import ENCODINGS
from anygemm.tools.tuning.shortlist import shortlist
from tests.support import spirv

F16, F32, I8, I32, U8, BF16 = 0, 1, 3, 5, 7, 1000141000


def offer(m, n, k, operand, sums, saturates=0, scope=3):
    numbers = {"a": operand, "b": operand, "c": sums, "result": sums}
    return matrices.Offer(m=m, n=n, k=k, saturates=saturates, scope=scope, **numbers)


def card(vendor, shared_bytes, lanes, floats, integers, types=(F16, BF16)):
    offered = [*(offer(*floats, it, F32) for it in types), offer(*integers, I8, I32)]
    said = {"name": "", "kind": "DiscreteGPU", "vendor": vendor}
    said["workgroup"] = Limits(1024, shared_bytes, True)
    return Card(**dict.fromkeys(Card._fields) | said), matrices.units(offered, lanes)


CARDS = {
    "NVIDIA": card(0x10DE, 49152, 32, (16, 16, 16), (16, 16, 32)),
    "AMD, 32 lanes": card(0x1002, 32768, 32, (16, 16, 16), (16, 16, 16), [F16]),
    "AMD, 64 lanes": card(0x1002, 65536, 64, (16, 16, 16), (16, 16, 16)),
    "Intel, 16 lanes": card(0x8086, 49152, 16, (8, 16, 16), (8, 16, 32)),
    "Intel, 32 lanes": card(0x8086, 49152, 32, (8, 16, 16), (8, 16, 32), [F16]),
}


def problem(mode, dtype, m=4096, name=None, by_rows=True):
    a, b = Layout.dense(dtype, (m, 4096)), Layout.dense(dtype, (4096, 4096))
    if name:
        b = groups.layout_of(4096, 4096, ENCODINGS[name])._replace(dtype=dtype)
    elif not by_rows:
        b = b.permute((1, 0))
    return describe(a, b, a, None, None, Numerics(mode), False)


def cooperative(name):
    costs = profiles.for_card(*CARDS[name]).costs
    return list(dict.fromkeys(x for it in costs.values() for x in it if isinstance(x, OnUnits)))


def test_only_plain_products_with_wide_sums_count():
    offered = [
        offer(16, 16, 16, F16, F16),
        offer(16, 8, 8, F16, F32),
        offer(16, 8, 16, F16, F32),
        offer(16, 16, 16, F16, F32, scope=2),
        offer(64, 64, 16, F16, F32),
        offer(16, 16, 16, BF16, F32),
        offer(16, 16, 32, I8, I32, saturates=1),
        offer(16, 16, 32, U8, I32),
    ]
    expected = [Unit(16, 16, 16, 32, ("bfloat16",)), Unit(16, 8, 16, 32, ("float16",))]
    assert matrices.units(offered, 32) == expected


@pytest.mark.parametrize("name", CARDS)
def test_a_card_gets_its_own_shapes_where_they_help(name):
    device, units = CARDS[name]
    profile, space = profiles.for_card(device, units), profiles.space(device, units)

    def chosen(*arguments, **keywords):
        return chooser.choose(problem(*arguments, **keywords), profile, device.workgroup).config

    for arguments in ("fast", "float16"), ("tensor", "float16"), ("fixed", "float32"):
        assert (config := chosen(*arguments)).unit in units
        assert families.parse(str(config), space) == config
    assert chosen("fast", "float16", 64, "q4_k").unit in units
    has_bfloat16 = any("bfloat16" in unit.dtypes for unit in units)
    assert isinstance(chosen("fast", "bfloat16"), OnUnits) == has_bfloat16
    for arguments in ("fast", "float32"), ("exact", "float16"), ("fast", "float16", 1):
        assert not isinstance(chosen(*arguments), OnUnits)


@pytest.mark.long
def test_the_tuner_gets_more_tiles_than_the_profile_has():
    device, units = CARDS["AMD, 64 lanes"]
    profile, space = profiles.for_card(device, units), profiles.space(device, units)
    gpu = SimpleNamespace(profile=profile, space=space, limits=device.workgroup, accelerated=True)
    for mode in "tensor", "fixed":
        configs = {it.config for it in shortlist(gpu, problem(mode, "float16"))}
        assert any(isinstance(it, OnUnits) for it in configs - {*profile.costs[mode]})


def test_no_units_or_a_software_driver_leave_the_portable_kernels():
    device, units = CARDS["NVIDIA"]
    for arguments in (device, []), (device._replace(kind="CPU"), units):
        costs = profiles.for_card(*arguments).costs
        assert not any(isinstance(x, OnUnits) for it in costs.values() for x in it)


@pytest.mark.vulkan
@pytest.mark.long
@pytest.mark.parametrize("name", CARDS)
def test_each_config_compiles_to_valid_code_within_its_memory(name):
    for turn, config in enumerate(cooperative(name)):
        dtypes = config.unit.dtypes
        dtype = "float32" if "int8" in dtypes else dtypes[turn % len(dtypes)]
        mode = config.modes[turn // 2 % len(config.modes)]
        format = list(ENCODINGS)[turn % len(ENCODINGS)] if config.decodes else None
        work = problem(mode, dtype, name=format, by_rows=turn % 3 > 0)
        plan = planner.plan_product(work, Target(lambda _, it=config: Choice(it)))
        assembly = spirv.compiled(compiler.source(plan.launches[-1].kernel))
        assert "OpCooperativeMatrixMulAddKHR" in assembly
        assert spirv.shared_bytes(assembly) <= config.shared_bytes
