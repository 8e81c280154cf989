"""The cooperative kernels, forced, in the shapes of whatever driver is here.

A software driver takes minutes to compile a real tile, so these have a few matrices a subgroup. On
a card, `tests/backends/gpu` also forces every config of the profile.
"""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import anygemm as ag
from anygemm.backends.gpu import corners
from anygemm.backends.gpu.chooser import Cost
from anygemm.backends.gpu.families.cooperative import (
    Cooperative,
    CooperativeBlocks,
    CooperativeDigits,
)
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.gpu.launch import Kernel
from anygemm.backends.vulkan import compiler
from anygemm.backends.vulkan.device import Vulkan
from anygemm.core import memory
from anygemm.core.layout import Layout
from anygemm.core.quantised import ENCODINGS
from anygemm.spec import reference
from tests.backends.gpu import test_fast, test_quantised, test_sieve
from tests.backends.vulkan import test_device
from tests.support.bits import RANGES, floats, wrong_vectors
from tests.support.forcing import force, sizes
from tests.support.helpers import BF16, F16, F32, assert_close, assert_same, surrounded, values
from tests.support.quantised import expanded, random_blocks, stored
from tests.support.search import METRICS
from tests.support.tensor import check, operands


def small(device, family=Cooperative, grid=(2, 2), each=(1, 1), steps=2, **order):
    """A `grid` of subgroups, `each` with so many matrices."""
    (unit, *_) = (it for it in device._backend.units if it.dtypes[0] in family.types)
    wm, wn = each[0] * unit.m, each[1] * unit.n
    return family(grid[0] * wm, grid[1] * wn, steps * unit.k, wm, wn, unit, **order)


def decoder(device, slab, **order):
    return small(device, CooperativeBlocks, (1, 4), steps=slab // small(device).unit.k, **order)


def fresh(device):
    """The same card, with no verdicts yet."""
    backend = Vulkan(device._backend.card, 0)
    vars(backend)["_device"] = device._backend._device
    return ag.Device(backend)


HALVES = {"types": (F16, F16, F16)}
SPARE = {"lag": True, "spare": True, "ahead": 2}
VARIANTS = {
    "NN": ({"each": (2, 1), "lag": True, "ahead": 2}, {"layout": "NN", **HALVES}),
    "NN, a spare step": ({"each": (2, 1), **SPARE}, {"layout": "NN", **HALVES}),
    "TT, a spare step": ({"each": (2, 1), **SPARE, "ahead": 4}, {"layout": "TT", **HALVES}),
    "NT, odd": ({"each": (1, 2)}, {"layout": "NT", "odd": True, **HALVES}),
    "TN, split": ({"grid": (4, 1)}, {"layout": "TN", "splits": 3, "types": (F16, F16, F32)}),
    "TT, epilogue": ({}, {"layout": "TT", "activation": "gelu", "types": (F16, F16, BF16)}),
    "NT, rows that are no power of two": ({"steps": 6}, {"layout": "NT", **HALVES}),
    "NT, idle threads": ({"grid": (2, 4)}, {"layout": "NT", **HALVES}),
}


@pytest.mark.parametrize("metric", METRICS)
def test_the_sieve(vulkan, metric):
    test_sieve.check(vulkan, small(vulkan, each=(2, 2)), "fast", metric)


@pytest.mark.parametrize("variant", VARIANTS)
def test_layouts_and_edges(vulkan, variant):
    knobs, keywords = VARIANTS[variant]
    config = small(vulkan, **knobs)
    m, k, n = sizes(config)
    # Whole slabs, less than one tile, each length of a last cell, and the other side of a slab.
    ragged = ((m, k + more, n) for more in (*range(8), config.step))
    for shape in (m, 2 * config.step, n), (3, 4, 4), *ragged:
        test_fast.check(vulkan, config, shape, **keywords)


def test_a_slab_of_one_step_has_no_spare(vulkan):
    limits = vulkan._backend.limits
    fitting = [small(vulkan, steps=steps, spare=True).fits(limits) for steps in (1, 2)]
    assert fitting == [False, True]


def test_random_views(vulkan):
    """Lone rows and columns, steps, broadcasts and overlapping rows, among NaN."""
    rng, config = np.random.default_rng(0), small(vulkan)

    def view(*shape):
        strides = rng.choice([0, 1, 1, 1, 3, 8, 40, 64], len(shape))
        memory = np.full(8 * 1024, np.nan, F16)
        layout = Layout("float16", shape, tuple(map(int, strides)), int(rng.choice([0, 0, 8, 5])))
        seen = as_strided(memory[layout.offset :], shape, 2 * strides)
        seen[...] = rng.integers(-8, 9, shape)
        return ag.Array._of(vulkan._backend.upload(memory).view(layout)), seen.astype(F32)

    for _ in range(150):
        m, k, n = map(int, rng.choice([1, 2, 8, 17, 36], 3))
        (x, a), (y, b) = view(2, m, k), view(2, k, n)
        with force(vulkan, config):
            assert_same(ag.matmul(x, y, out_dtype=F32).numpy() + F32.type(0), a @ b + F32.type(0))


def test_a_lone_column_is_read_where_it_lies(vulkan):
    a, b = values((19, 72), 1, F16), values((72, 1), 2, F16)
    with force(vulkan, small(vulkan)):
        assert "aligned" not in ag.explain(a, b, device=vulkan)
        assert_close(ag.matmul(a, b, device=vulkan), a, b)


def test_a_result_may_replace_c_in_rows_that_start_anywhere(vulkan):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-4, 5, shape).astype(F16) for shape in ((21, 40), (40, 23), (21, 23)))
    out = surrounded(c, vulkan, 77, aligned=False)
    with force(vulkan, small(vulkan)):
        ag.matmul(a, b, c=out.view, out=out.view)
    assert_same(out.view, a @ b + c + F16.type(0))
    out.assert_guards_intact()


def test_tensor_is_native_only_if_the_probe_passes(vulkan):
    device = fresh(vulkan)
    config = small(device)
    with force(device, config):
        check(device, *operands(40, 70, 36, 1, F16, "wide", specials=True), out_dtype=F32)
    # Steps of any other length cannot give the mode's bits.
    assert config.unit.k == 16 or config in device._backend.target.distrusted


def test_a_decoder_is_not_vouched_for_by_a_replay(vulkan, monkeypatch):
    """Its stand-in has been given up, so a planner would replay what that should compute."""
    backend, config = fresh(vulkan)._backend, small(vulkan)
    backend.give_up(Kernel(config))
    monkeypatch.setattr(corners, "passes", lambda multiply, _: multiply(*np.ones((2, 8, 8), F16)))
    with backend.session:
        backend._probe(config, "float16")
    assert [kernel.config for kernel in backend.pipelines] == [config]


def test_tensor_has_its_own_epilogue(vulkan, monkeypatch):
    """Sums of one term are the same on any hardware, so the probe can be left out."""
    monkeypatch.setattr(corners, "passes", lambda *_: True)
    device = fresh(vulkan)
    # Every float16, halved and tripled: ties, subnormals, overflow and NaN.
    a = np.arange(1 << 16, dtype=np.uint16).view(F16)[::7, None]
    b = np.array([[0.5, 3, 1, -(2.0**-9)]], F16)
    with force(device, small(device)):
        check(device, a, b, out_dtype=F16)
        check(device, a, b, out_dtype=F32)
    assert not device._backend.target.distrusted


@pytest.mark.parametrize("mode", ["fast", "tensor"])
@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
def test_whole_tiles_are_rounded_as_their_edges_are(vulkan, mode, dtype, monkeypatch):
    """They take a shorter way out, unless they hold a NaN or a zero, or there is an alpha."""
    monkeypatch.setattr(corners, "passes", lambda *_: True)
    device = fresh(vulkan)
    config = small(device)
    a = np.arange(1 << 16, dtype=np.uint16).view(F16)[::3, None]
    b = np.resize(np.array([[1, -3, 2.0**-9, 1.5, 0.7]], F16), (1, config.bn + 4))
    for alpha in 1, -2:
        with force(device, config):
            found = ag.matmul(a, b, alpha=alpha, mode=mode, out_dtype=dtype, device=device)
        expected = reference.matmul(a, b, alpha=alpha, mode="tensor", out_dtype=dtype)
        if mode == "tensor":
            assert_same(found, expected)
        else:
            assert np.array_equal(found.astype(F32), expected.astype(F32), equal_nan=True)


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_format(vulkan, name):
    config = decoder(vulkan, 16)
    test_quantised.check(vulkan, config, name, "fast", F16, (19, 256, config.bn + 12))


@pytest.mark.parametrize("name", ENCODINGS)
def test_the_decoders_of_a_card_take_turns_at_the_formats(vulkan, name):
    backend = vulkan._backend
    configs = [it for it in backend.profile.costs["fast, quantised"] if it.native]
    if not configs:
        pytest.skip(f"{vulkan.name} has no matrix units")
    config = configs[list(ENCODINGS).index(name) % len(configs)]
    if (dtype := test_quantised.type_for(config, name).name) not in config.unit.dtypes:
        pytest.skip(f"{vulkan.name} has no matrix units for {dtype}")
    test_quantised.test_config(
        vulkan, config, "tensor" if backend.is_native(dtype) else "fast", name
    )


def test_quantised_values_are_rounded_as_tensor_says(vulkan, monkeypatch):
    monkeypatch.setattr(corners, "passes", lambda *_: True)
    device = fresh(vulkan)
    blocks = random_blocks("q4_1", 96, 70, 5)
    weight = ag.pack(stored("q4_1", blocks), mode="tensor", device=device)
    # A whole part a thread, and a last slab that is half empty.
    with force(device, decoder(device, 64, spare=True)):
        result = ag.matmul(np.eye(96, dtype=F16), weight, out_dtype=F32)
    assert_same(result, expanded("q4_1", blocks, F16).astype(F32) + F32.type(0))


def digits(device):
    unit = small(device, CooperativeDigits).unit
    return small(device, CooperativeDigits, steps=max(16 // unit.k, 1))


@pytest.mark.parametrize("splits", [1, 3])
def test_fixed(vulkan, splits):
    config = digits(vulkan)
    m, k, n = sizes(config)
    for seed, exponents in enumerate(RANGES):
        a, b = floats((2, m, k), seed, exponents), floats((2, k, n), seed + 9, exponents)
        a, b = (np.where(np.isfinite(x), x, F32.type(1)) for x in (a, b))
        a[1, -1, 3], b[0, 5, 2] = np.inf, np.nan
        out = surrounded(np.full((2, m, n), 5, F32), vulkan, 77)
        with force(vulkan, config, splits):
            ag.matmul(*(surrounded(x, vulkan).view for x in (a, b)), mode="fixed", out=out.view)
        assert_same(out.view, reference.matmul(a, b, mode="fixed"))
        out.assert_guards_intact()


def test_the_vectors_of_fixed(vulkan):
    with force(vulkan, digits(vulkan)):
        assert wrong_vectors(vulkan, "fixed") == []


def test_khronos_validation_finds_no_fault(vulkan):
    """It knows which features the device was opened with, and which shapes the driver has."""
    text = """
        import anygemm as ag
        from anygemm.runtime import discovery
        from tests.backends.vulkan.test_cooperative import digits, force, small
        from tests.backends.vulkan.test_matrices import problem
        device = ag.Device(backend := discovery.named("vulkan"))
        for config in small(device), digits(device):
            with force(device, config):
                backend.build(plan := backend.plan(problem(config.modes[0], "float16")))
            print(plan.launches[-1].kernel.config == config)
    """
    assert test_device.validated(text) == ["True"] * 2


#: Each spoils a kernel's source, as a driver might spoil its code.
FAULTS = {
    "a layout": ("Load<CoopMatMatrixLayout.RowMajor>", "Load<CoopMatMatrixLayout.ColumnMajor>"),
    "the rounding": ("values = bit_cast<vec4f>(bits)", "values = bit_cast<vec4f>(bits & ~0x1fffu)"),
    "no code": ("using namespace linalg;", ""),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_kernel_that_fails_its_proof_is_given_up(vulkan, fault, monkeypatch):
    source, device = compiler.source, fresh(vulkan)
    monkeypatch.setattr(compiler, "source", lambda kernel: source(kernel).replace(*FAULTS[fault]))
    backend, config = device._backend, small(device)
    costs = {config: Cost(1, 1, 1), Tiny(2): Cost(1e6, 1e6, 1)}
    backend.profile = backend.profile._replace(costs={"fast": costs})
    a, b = values((40, 48), 1, F16), values((48, 40), 2, F16)
    assert str(config) in ag.explain(a, b, device=device)
    with pytest.warns(RuntimeWarning, match=f"gets '{config}' wrong"):
        assert_close(ag.matmul(a, b, device=device), a, b)
    assert str(config) not in ag.explain(a, b, device=device)
    assert backend.facts()["given_up"] == [str(config)]
    with force(device, config), pytest.raises(ag.DeviceError, match="wrong"):
        ag.matmul(a, b, device=device)


def preferring(device, mode, config):
    """Makes the chooser take the config wherever it can."""
    backend = device._backend
    costs = {config: Cost(1e-9, 1e-9, 1, 9), **backend.profile.costs[mode]}
    backend.profile = backend.profile._replace(costs={**backend.profile.costs, mode: costs})


def test_a_streamed_product_proves_its_kernels_too(vulkan, monkeypatch):
    source, device = compiler.source, fresh(vulkan)
    monkeypatch.setattr(compiler, "source", lambda it: source(it).replace(*FAULTS["a layout"]))
    preferring(device, "fixed", digits(device))
    a, b = values((32, 20000), 1), values((20000, 32), 2)
    with memory.limited(1 << 20), pytest.warns(RuntimeWarning, match="cooperative_digits"):
        result = ag.matmul(a, b, mode="fixed", device=device)
    assert_same(result, reference.matmul(a, b, mode="fixed"))


def test_tensor_replays_if_its_kernel_does_not_compile(vulkan, monkeypatch):
    source, device = compiler.source, fresh(vulkan)
    monkeypatch.setattr(compiler, "source", lambda it: source(it).replace(*FAULTS["no code"]))
    preferring(device, "tensor", small(device))
    check(device, values((40, 48), 1, F16), values((48, 40), 2, F16), out_dtype=F32)
    assert not device._backend.is_native("float16")
