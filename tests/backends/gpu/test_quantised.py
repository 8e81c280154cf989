"""Each kernel that reads a quantised weight, forced, in each format."""

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu import groups
from anygemm.backends.gpu import mode as gpu_mode
from anygemm.backends.gpu.families.decode import Decode
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.wgsl import profiles
from anygemm.core.quantised import ENCODINGS
from anygemm.runtime import discovery
from anygemm.spec import reference
from tests.support.forcing import force
from tests.support.helpers import BF16, F16, F32, assert_close, assert_same, surrounded, values
from tests.support.quantised import assert_values, expanded, random_blocks, stored


def each_decoder(mode):
    """Parametrises `gpu` and `config`. The quick suite has one config of the portable kernel."""
    cases = []
    for name in "webgpu", "vulkan", "cuda":
        if name == "cuda":
            costs = [it.profile.costs for it in discovery.find(name).backends[:1]]
        else:
            costs = [profiles.H100.costs]
        for at, config in enumerate(it for x in costs for it in x.get(f"{mode}, quantised", ())):
            marks = [pytest.mark.long] * (name == "vulkan" or (name == "webgpu" and at > 0))
            label = f"{name}-{config}".replace(" ", ",")
            cases.append(pytest.param(name, config, id=label, marks=marks))
    return pytest.mark.parametrize(("gpu", "config"), cases, indirect=["gpu"])


def type_for(config, name):
    """Matrix units decode each format in its own way for each type. The others take turns."""
    turn = list(ENCODINGS).index(name) + config.tile[0].bit_length()
    return (BF16, F16)[turn % 2] if config.native else (F32, F16, BF16)[turn % 3]


def check(gpu, config, name, mode, dtype, shape, splits=1, aligned=True):
    m, k, n = shape
    blocks = random_blocks(name, k, n, 1)
    weight = ag.pack(stored(name, blocks), mode=mode, device=gpu)
    a, bias = values((2, m, k), 2, dtype), values(n, 3)
    rows = surrounded(a, gpu, aligned=aligned).view
    out = surrounded(np.full((2, m, n), np.nan, F32), gpu, 77, aligned=aligned)
    with force(gpu, config, splits):
        assert str(config) in ag.explain(rows, weight, bias=bias, alpha=0.5, out=out.view)
        ag.matmul(rows, weight, bias=bias, alpha=0.5, out=out.view)
    out.assert_guards_intact()
    if mode == "fast":
        b = expanded(name, blocks, dtype if config.native else F32)
        assert_close(out.view, a, b, bias=bias, alpha=0.5)
    else:
        b, terms = expanded(name, blocks, dtype), {"bias": bias, "alpha": 0.5}
        assert_same(out.view, ag.matmul(a, b, mode=mode, out_dtype=F32, device="cpu", **terms))


def check_config(gpu, config, name, mode):
    dtype, (rows, cols), depth = type_for(config, name), config.tile, ENCODINGS[name].depth
    # A ragged second tile each way, and a last trip with one block. Then less than one of each.
    n = max(cols + 16, 144) - 4
    check(gpu, config, name, mode, dtype, (rows + rows // 2 + 1, 3 * config.step + depth, n))
    check(gpu, config, name, mode, dtype, (1, depth, 16))


@pytest.mark.parametrize("name", ENCODINGS)
@each_decoder("fast")
def test_config_in_fast(gpu, config, name):
    check_config(gpu, config, name, "fast")
    with force(gpu, config):
        assert_values(gpu, name, "fast", type_for(config, name), rounds=config.native)


@each_decoder("fast")
def test_config_with_a_split_and_odd_strides(gpu, config):
    shape = 3, 4 * config.step + 32, 3 * 16 - 1
    check(gpu, config, "q5_0", "fast", BF16, shape, splits=3, aligned=False)


@pytest.mark.parametrize("name", ENCODINGS)
@each_decoder("exact")
def test_config_in_exact(gpu, config, name):
    check_config(gpu, config, name, "exact")
    with force(gpu, config):
        assert_values(gpu, name, "exact", type_for(config, name))


@pytest.mark.parametrize("name", ENCODINGS)
@each_decoder("tensor")
def test_config_in_tensor(gpu, config, name):
    check_config(gpu, config, name, "tensor")
    with force(gpu, config):
        assert_values(gpu, name, "tensor", type_for(config, name))


@each_decoder("tensor")
def test_segments_of_a_long_k(gpu, config):
    check(gpu, config, "q4_0", "tensor", BF16, (3, 65536 + 16384 + 96, 32), aligned=False)


@pytest.mark.parametrize("name", ENCODINGS)
def test_expansion(native_gpu, name):
    dtype = (F32, F16, BF16)[list(ENCODINGS).index(name) % 3]
    with force(native_gpu, Tiny(2)):
        assert_values(native_gpu, name, "exact", dtype)


@pytest.mark.parametrize("n", [1, 5, 37, 100])
def test_a_narrow_weight_has_no_panels(gpu, n):
    check(gpu, Decode(1, 8, 8, 2 if gpu.id[0] == "c" else 4), "q4_0", "fast", F32, (2, 160, n))
    check(gpu, Tiny(2), "q4_0", "exact", F32, (2, 160, n))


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
