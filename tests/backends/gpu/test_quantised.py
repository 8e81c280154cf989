"""Each kernel that reads a quantised weight, forced, in each format."""

from itertools import product

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu import groups
from anygemm.backends.gpu import mode as gpu_mode
from anygemm.backends.gpu.families.decode import Decode
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.gpu.mode import Choice, Target
from anygemm.backends.gpu.planner import plan_product
from anygemm.backends.wgsl import profiles
from anygemm.core.layout import Layout, round_up
from anygemm.core.modes import MODES
from anygemm.core.problem import Numerics, describe
from anygemm.core.quantised import ENCODINGS
from anygemm.runtime import discovery
from anygemm.spec import reference
from tests.support.forcing import force
from tests.support.helpers import BF16, F16, F32, assert_close, assert_same, surrounded, values
from tests.support.quantised import (
    MOST_MODEST,
    assert_values,
    expanded,
    random_blocks,
    set_scales,
    stored,
)


def each_decoder(formats):
    """Parametrises `gpu`, `config`, the strictest `mode` that it has, and the format's `name`."""
    cases = []
    for kind in "webgpu", "vulkan", "cuda":
        found = [it.profile for it in discovery.find(kind).backends[:1]] if kind == "cuda" else []
        modes = {
            config: mode
            for profile in (found if kind == "cuda" else [profiles.H100])
            for mode in MODES
            for config in profile.costs.get(f"{mode}, quantised", ())
        }
        for (config, mode), name in product(modes.items(), formats):
            quick = kind == "cuda" or (config.tile[0] == 1 and name in ("q4_k", "mxfp4"))
            label = f"{kind}-{config}-{name}".replace(" ", ",")
            marks = () if quick else pytest.mark.long
            cases.append(pytest.param(kind, config, mode, name, id=label, marks=marks))
    return pytest.mark.parametrize(("gpu", "config", "mode", "name"), cases, indirect=["gpu"])


def type_for(config, name):
    """Matrix units decode each format in its own way for each type. The others take turns."""
    turn = list(ENCODINGS).index(name) + config.tile[0].bit_length()
    return (BF16, F16)[turn % 2] if config.native else (F32, F16, BF16)[turn % 3]


def check(gpu, config, name, mode, dtype, shape, splits=1, odd=False):
    """If `odd`, with an epilogue and with nothing aligned."""
    m, k, n = shape
    blocks, a = random_blocks(name, k, n, 1), values((2, m, k), 2, dtype)
    weight = ag.pack(stored(name, blocks), mode=mode, device=gpu)
    terms = {"bias": values(n, 3), "c": values((2, m, 1), 4), "alpha": 0.5} if odd else {}
    rows = surrounded(a, gpu, aligned=not odd).view
    out = surrounded(np.full((2, m, n), np.nan, dtype if odd else F32), gpu, 77, aligned=not odd)
    with force(gpu, config, splits):
        assert str(config) in ag.explain(rows, weight, out=out.view, **terms)
        ag.matmul(rows, weight, out=out.view, **terms)
    out.assert_guards_intact()
    b = expanded(name, blocks, F32 if mode == "fast" and isinstance(config, Decode) else dtype)
    if mode == "fast":
        assert_close(out.view, a, b, **terms)
    else:
        assert_same(out.view, reference.matmul(a, b, mode=mode, out_dtype=out.view.dtype, **terms))


@each_decoder(ENCODINGS)
def test_config(gpu, config, mode, name):
    dtype, (rows, cols), depth = type_for(config, name), config.tile, ENCODINGS[name].depth
    # A ragged second tile each way, and a last trip with one block. Then less than one of each.
    k = round_up(3 * config.step, depth) + depth
    shape = rows + min(rows // 2, 8) + 1, k, max(cols + 16, 144) - 4
    check(gpu, config, name, mode, dtype, shape)
    check(gpu, config, name, mode, dtype, (1, depth, 16))
    with force(gpu, config):
        assert_values(gpu, name, mode, dtype, rounds=config.native or mode != "fast")
        if config.native and depth < 256:
            # A whole slab takes another way than the blocks after the last one do.
            assert_values(gpu, name, mode, dtype, k=256)


@each_decoder(["q5_0"])
def test_config_with_a_split_an_epilogue_and_odd_strides(gpu, config, mode, name):
    mode = "fast" if mode == "tensor" else mode
    check(gpu, config, name, mode, BF16, (3, 4 * config.step + 32, 47), splits=3, odd=True)


@pytest.mark.parametrize("rows", [1, 70])
def test_segments_of_a_long_k(cuda, rows):
    blocks, a = random_blocks("q4_0", 65536 + 16384 + 96, 16), values((rows, 82016), 2, BF16)
    weight = ag.pack(stored("q4_0", blocks), mode="tensor", device=cuda)
    expected = ag.matmul(a, expanded("q4_0", blocks, BF16), mode="tensor", device="cpu")
    for aligned in True, False:
        assert_same(ag.matmul(surrounded(a, cuda, aligned=aligned).view, weight), expected)


def test_a_block_goes_on_from_tile_to_tile(cuda):
    blocks, a = random_blocks("q4_0", 288, 1 << 15), values((20, 288), 2, BF16)
    weight = ag.pack(stored("q4_0", blocks), mode="tensor", device=cuda)
    expected = ag.matmul(a, expanded("q4_0", blocks, BF16), mode="tensor", device=cuda)
    assert_same(ag.matmul(a, weight), expected)


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=[pytest.mark.long] * (it != "q5_k")) for it in ENCODINGS]
)
@pytest.mark.parametrize("mode", ["fast", "exact"])
def test_expansion(native_gpu, mode, name):
    dtype = (F32, F16, BF16)[(list(ENCODINGS).index(name) + len(mode)) % 3]
    with force(native_gpu, Tiny(2)):
        assert_values(native_gpu, name, mode, dtype)


def test_a_narrow_weight_has_no_panels(native_gpu):
    decode = Decode(1, 8, 8, 2 if native_gpu.id.startswith("cuda") else 4)
    for n, config in product((1, 5, 37, 101), (decode, Tiny(2))):
        check(native_gpu, config, "q4_0", "fast", F32, (2, 160, n))


def test_expansion_keeps_to_the_workspace(native_gpu, monkeypatch):
    monkeypatch.setattr(gpu_mode, "WORKSPACE", 1 << 16)
    blocks, a = random_blocks("q4_0", 128, 656), values((3, 128))
    weight = ag.pack(stored("q4_0", blocks), mode="exact", device=native_gpu)
    with force(native_gpu, Tiny(2)):
        assert "expanded b: 65,536 bytes" in ag.explain(a, weight)
        assert_same(ag.matmul(a, weight), reference.matmul(a, expanded("q4_0", blocks)))


def test_groups_have_the_documented_layout():
    encoding, blocks = ENCODINGS["q4_0"], random_blocks("q4_0", 64, 32)
    layout = groups.layout_of(64, 32, encoding)
    # The second 16 columns, and their second block.
    group = groups.arrange(blocks, layout, encoding).reshape(2, 2, 16 * 18)[1, 1]
    np.testing.assert_array_equal(group[:32].reshape(16, 2), blocks[16:, 1, :2])
    for word, piece in enumerate(group[32:].reshape(4, 16, 4)):
        k = 2 * word + np.array([0, 8, 1, 9])
        np.testing.assert_array_equal(piece, blocks[16:, 1, 2 + k])


@pytest.mark.parametrize("name", ENCODINGS)
def test_one_larger_scale_is_enough_to_lose_the_short_loader(name):
    encoding, blocks = ENCODINGS[name], random_blocks(name, 512, 40)
    set_scales(blocks[33, 1], name, MOST_MODEST[name])
    assert groups.placed(blocks, encoding).format.modest
    set_scales(blocks[33, 1], name, MOST_MODEST[name] + 1)
    assert not groups.placed(blocks, encoding).format.modest


@pytest.mark.parametrize(
    ("batch", "m", "k", "n", "strips"),
    [
        ((32,), 4, 4096, 14336, 4),
        ((), 8192, 14336, 4096, 4),
        ((), 512, 4096, 4096, 2),
        ((), 512, 512, 512, 1),
        ((), 64, 1 << 20, 32, 1),
    ],
)
def test_each_strip_of_a_weight_is_expanded_once(batch, m, k, n, strips):
    a = Layout.dense("float32", (*batch, m + 1, k))._replace(shape=(*batch, m, k))
    b, out = groups.layout_of(k, n, ENCODINGS["q4_0"]), Layout.dense("float32", (*batch, m, n))
    problem = describe(a, b, out, None, None, Numerics("exact"), False)
    plan = plan_product(problem, Target(lambda _: Choice(Tiny(2)), "rounded"))
    widths = [it.parameters["n"] for it in plan.launches if it.kernel.config.family == "expand"]
    assert widths == [n // strips] * strips
