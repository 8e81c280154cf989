"""Each kernel config of `fast`, forced, with NaN round the inputs and guards round the output."""

import zlib

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu import mode as gpu_mode
from anygemm.backends.gpu.families.axpy import Axpy
from anygemm.backends.gpu.families.direct import Direct
from anygemm.backends.gpu.families.dmma import Dmma
from anygemm.backends.gpu.families.dots import Dots
from anygemm.backends.gpu.families.spread import MOST_TASKS, Spread
from anygemm.backends.gpu.families.tensor_cores import TensorCores
from anygemm.backends.gpu.families.tiled import Tiled
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.core.backend import CannotTake
from anygemm.core.formats import B_PANELS
from tests.support.forcing import LARGEST_TILE, each_config, force, sizes
from tests.support.helpers import BF16, F16, F32, F64, assert_close, assert_same, surrounded, values

#: Between them: each layout with vector and with scalar access, each type, a split and an epilogue.
VARIANTS = {
    "NN": {"layout": "NN"},
    "NT": {"layout": "NT"},
    "TN, split": {"layout": "TN", "splits": 3},
    "TT, 16-bit": {"layout": "TT", "types": (F16, BF16, F16)},
    "NT, odd, epilogue": {"layout": "NT", "odd": True, "activation": "gelu"},
    "TN, odd, 16-bit": {"layout": "TN", "odd": True, "types": (BF16, F16, BF16)},
}


def check(gpu, config, shape, layout, odd=False, types=(F32,) * 3, splits=1, activation=None):
    m, k, n = shape
    if odd:
        k, n = k + 1, n + 1
    a, b = values((2, m, k), 1, types[0]), values((2, k, n), 2, types[1])
    epilogue = {}
    if activation:
        terms = {"c": values((m, n), 3), "bias": values(n, 4)}
        epilogue = {"alpha": 0.25, "beta": -2.0, "activation": activation, **terms}

    def place(x, transposed=False):
        return surrounded(x, gpu, aligned=not odd, transposed=transposed).view

    placed = {key: place(x) if isinstance(x, np.ndarray) else x for key, x in epilogue.items()}
    operands = place(a, layout[0] == "T"), place(b, layout[1] == "T")
    out = surrounded(np.full((2, m, n), np.nan, types[2]), gpu, 77, aligned=not odd)
    with force(gpu, config, splits):
        assert str(config) in ag.explain(*operands, out=out.view, **placed)
        ag.matmul(*operands, out=out.view, **placed)
    assert_close(out.view, a, b, **epilogue)
    out.assert_guards_intact()


FAMILIES = [Tiled(32, 64, 16, 4, 4), Dots(4, 4, 8, 16, 1), Axpy(4, 8, 16, 2), Tiny(2)]
#: With teams and with lanes, whose sums meet in workgroup memory.
SHARING = [Tiled(16, 16, 64, 2, 4), Spread(4, 16, 16, 2)]


@each_config("fast", extra=[LARGEST_TILE])
def test_config(gpu, config):
    """A software adapter compiles slowly, so it runs one aligned variant and one odd one."""
    names, turn = list(VARIANTS), zlib.crc32(str(config).encode())
    for variant in (
        names if gpu._backend.accelerated else (names[turn % 4], names[4 + turn // 4 % 2])
    ):
        check_variant(gpu, config, variant)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("config", [*FAMILIES, *SHARING], ids=str)
def test_family(native_gpu, config, variant):
    check_variant(native_gpu, config, variant)


def check_variant(gpu, config, variant):
    (m, k, n), keywords = sizes(config), VARIANTS[variant]
    if isinstance(config, Dmma):
        with pytest.raises(CannotTake):
            check(gpu, config, (m, k, n), **keywords)
        keywords = keywords | {"types": (F64, F64, keywords.get("types", [F64])[-1])}
    if isinstance(config, TensorCores):
        # They take only two operands of one 16-bit type.
        with pytest.raises(CannotTake):
            check(gpu, config, (m, k, n), **keywords)
        narrow = F16 if "split" in variant else BF16
        keywords = keywords | {"types": (narrow, narrow, keywords.get("types", [F32])[-1])}
    # Then less than one tile and one trip, and a K with no odd part.
    for shape in (m, k, n), (3, 4, 4), (m, 2 * config.step, n):
        check(gpu, config, shape, **keywords)


@pytest.mark.parametrize("config", [*FAMILIES, *SHARING], ids=str)
def test_aligned_terms_beside_a_ragged_result(native_gpu, config):
    a, b, c, bias = values((40, 20), 1), values((20, 37), 2), values((40, 37), 3), values(37, 4)
    with force(native_gpu, config):
        result = ag.matmul(a, b, c=surrounded(c, native_gpu).view, bias=bias)
    assert_close(result, a, b, c=c, bias=bias)


@each_config("fast", ["minimal"])
def test_config_within_default_limits(gpu, config):
    check(gpu, config, sizes(config), "NT", activation="relu6")


@pytest.mark.parametrize("config", FAMILIES, ids=lambda config: config.family)
def test_transposed_problem_keeps_its_epilogue(native_gpu, config):
    a, b, c, bias = values((70, 45), 1), values((45, 3), 2), values((70, 3), 3), values(3, 4)
    with force(native_gpu, config, transposed=True):
        result = ag.matmul(a, b, c=c, bias=bias, device=native_gpu)
    assert_close(result, a, b, c=c, bias=bias)


def test_spread_finds_each_of_its_most_tiles_and_refuses_more(native_gpu):
    """It divides in float32. Every output differs from its neighbours, and is exact."""
    batch, m, n = 3 * 7, 331, 150
    assert 0.99 * MOST_TASKS < batch * m * n <= MOST_TASKS
    a = np.arange(batch * m, dtype=F32).reshape(3, 7, m, 1) + 1
    b = np.arange(7 * n, dtype=F32).reshape(7, 1, n) + 1
    with force(native_gpu, Spread(1, 1, 256, 4)):
        assert_same(ag.matmul(a, b, device=native_gpu), a * b)
        with pytest.raises(CannotTake):
            ag.matmul(a, np.tile(b, 2), device=native_gpu)


@pytest.mark.parametrize("splits", [2, 9, 20, 300])
def test_split_sums_are_added_in_a_set_order(native_gpu, splits):
    a, b, bias = values((2, 5, 9601), 1), values((2, 9601, 7), 2), values(7, 3)
    with force(native_gpu, FAMILIES[0], splits):
        first, second = (ag.matmul(a, b, bias=bias, device=native_gpu) for _ in range(2))
    assert_close(first, a, b, bias=bias)
    assert_same(first, second)


@pytest.mark.parametrize("gpu", ["webgpu"], indirect=True)
@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("config", [Direct(2), Axpy(4, 8, 16, 2), Tiny(2)], ids=str)
def test_kernels_that_read_panels(gpu, config, dtype, monkeypatch):
    backend = gpu._backend
    monkeypatch.setattr(backend, "target", backend.target._replace(weight_format=B_PANELS))
    a, b = values((67, 71), 1), values((71, 77), 2, dtype)
    packed = ag.pack(surrounded(b, gpu, aligned=False, transposed=True).view)
    with force(gpu, config):
        assert_close(ag.matmul(surrounded(a, gpu).view, packed), a, b)


@pytest.mark.parametrize("gpu", ["webgpu"], indirect=True)
def test_panels_have_the_documented_layout(gpu, monkeypatch):
    backend = gpu._backend
    monkeypatch.setattr(backend, "target", backend.target._replace(weight_format=B_PANELS))
    b = values((18, 45))
    padded = np.zeros((20, 64), np.float32)
    padded[:18, :45] = b
    found = np.empty((5, 2, 4, 32), np.float32)
    packed = ag.pack(b, device=gpu)
    backend.read(packed._tensor.buffer, 0, found.reshape(-1).view(np.uint8))
    assert_same(found, padded.reshape(5, 4, 2, 32).transpose(0, 2, 1, 3))


@pytest.mark.parametrize("gpu", ["webgpu"], indirect=True)
@pytest.mark.parametrize(("config", "splits"), [(Direct(2), 1), (FAMILIES[0], 4)], ids=str)
def test_a_small_workspace_cuts_the_product(gpu, config, splits, monkeypatch):
    monkeypatch.setattr(gpu_mode, "WORKSPACE", 1 << 17)
    a, b = values((3, 300, 100), 1), values((3, 100, 530), 2)
    with force(gpu, config, splits):
        assert "more launches" in ag.explain(a, b, device=gpu)
        assert_close(ag.matmul(a, b, device=gpu), a, b)


@pytest.mark.parametrize("gpu", ["webgpu"], indirect=True)
def test_shaders_compile_with_checks_where_wgpu_has_no_trusted_path(gpu, monkeypatch):
    from anygemm.backends.webgpu import native
    from anygemm.backends.webgpu.device import WebGpu

    backend = WebGpu(gpu._backend.adapter, 0)
    assert native.trusted_module(backend._device, "@compute @workgroup_size(1) fn main() {}")
    monkeypatch.delattr(native._lib, "wgpuDeviceCreateShaderModuleTrusted")
    assert native.trusted_module(backend._device, "") is None
    check(ag.Device(backend), FAMILIES[0], (40, 50, 70), "NN")
