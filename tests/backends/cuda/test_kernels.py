"""The kernels that only CUDA has, and the paths of older cards, forced on the card that is here."""

import functools
import itertools

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.cuda import profiles
from anygemm.backends.gpu import mode as gpu_mode
from anygemm.backends.gpu.families.digit_mma import DigitMma
from anygemm.backends.gpu.families.direct import Direct
from anygemm.backends.gpu.families.dmma import Dmma
from anygemm.backends.gpu.families.mma import Mma
from anygemm.backends.gpu.families.tensor_cores import TensorCores
from anygemm.backends.gpu.families.tiled import Staged, Tiled
from anygemm.backends.gpu.families.wgmma import Wgmma
from anygemm.spec import reference
from tests.support.bits import wrong_vectors
from tests.support.forcing import force
from tests.support.helpers import BF16, F16, F32, F64, assert_close, assert_same, surrounded, values

LAYOUTS = ["NN", "NT", "TN", "TT"]
TENSOR_CORES = [it for it in profiles.H100.costs["fast"] if isinstance(it, TensorCores)]
#: The largest of each family.
FAMILIES = [
    max((it for it in TENSOR_CORES if type(it) is family), key=lambda it: it.shared_bytes)
    for family in (Wgmma, Mma)
]
SHIFTING = Mma(64, 32, 2, 16, 32, 64, shifts=True)


def name(config):
    return str(config).replace(" ", ",")


@functools.cache
def like(cuda, capability):
    """The card with the kernels of an older one."""
    from anygemm.backends.cuda.device import Cuda

    card = cuda._backend.card
    if card.capability < capability:
        pytest.skip(f"{card.name} is older than sm_{capability}")
    return ag.Device(Cuda(card, 0, like=capability))


def able(cuda, config):
    if isinstance(config, Wgmma) and cuda._backend.card.capability != 90:
        pytest.skip(f"{cuda.name} has no wgmma")
    return like(cuda, 80) if isinstance(config, Mma) else cuda


def check(cuda, config, a, b, layout="NN", out_dtype=None, aligned=True, splits=1, **epilogue):
    device = able(cuda, config)

    def place(x, stored="N"):
        return surrounded(x, device, aligned=aligned, transposed=stored == "T").view

    operands = place(a, layout[0]), place(b, layout[1])
    placed = {key: place(x) if isinstance(x, np.ndarray) else x for key, x in epilogue.items()}
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    out = surrounded(np.full(shape, np.nan, out_dtype or a.dtype), device, 77, aligned=aligned)
    with force(device, config, splits):
        ag.matmul(*operands, out=out.view, **placed)
    assert_close(out.view, a, b, **epilogue)
    out.assert_guards_intact()


def operands(m, k, n, dtype=BF16, batch=()):
    return values((*batch, m, k), 1, dtype), values((*batch, k, n), 2, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("config", TENSOR_CORES, ids=name)
def test_tensor_cores(cuda, config, layout):
    """Three tiles down, so a cluster has a block to spare, and twice round the ring."""
    m, k, n = 2 * config.bm + 5, 2 * config.stages * config.step + 3, config.bn + 24
    dtype = F16 if layout in ("NN", "TT") else BF16
    for shape in (m, k, n), (3, 5, 8):
        check(cuda, config, *operands(*shape, dtype, batch=(2,)), layout)


@pytest.mark.parametrize(
    "case",
    [
        {"bias": values(200, 3, BF16), "activation": "gelu", "alpha": 0.25},
        {"bias": values(200, 3), "activation": "relu", "out_dtype": F32},
        {"c": values((150, 200), 3), "bias": values(200, 4), "beta": -2.0, "activation": "silu"},
        {"out_dtype": F64},
        {"out_dtype": F16, "aligned": False, "layout": "NT"},
        {"aligned": False, "layout": "TN", "bias": values(200, 3, F16), "activation": "gelu_tanh"},
        {"splits": 3, "bias": values(200, 3), "activation": "relu6"},
    ],
    ids=lambda case: ",".join(case),
)
@pytest.mark.parametrize("config", [*FAMILIES, SHIFTING], ids=name)
def test_tensor_core_epilogues(cuda, config, case):
    check(cuda, config, *operands(150, 333, 200, batch=(2,)), **case)


@pytest.mark.parametrize("config", [*FAMILIES, SHIFTING], ids=name)
def test_tensor_cores_on_thin_odd_and_broadcast_operands(cuda, config):
    for shape, layout in itertools.product([(1, 70, 33), (70, 1, 33), (33, 70, 1)], ["NT", "TN"]):
        check(cuda, config, *operands(*shape), layout)
    for aligned in True, False:
        a, b = values((2, 1, 40, 72), 1, BF16), values((1, 3, 72, 24), 2, BF16)
        check(cuda, config, a, b, aligned=aligned)
    device = able(cuda, config)
    a, b = operands(64, 128, 96)
    repeated = np.broadcast_to(a[:1], a.shape)
    x, y = ag.asarray(a, device=device), ag.asarray(b, device=device)
    with force(device, config):
        assert_close(x[::-1, ::2] @ y[::-2], a[::-1, ::2], b[::-2])
        assert_close(repeated @ y, repeated, b)


@pytest.mark.parametrize("config", FAMILIES, ids=name)
def test_blocks_that_take_many_tiles_get_integer_sums_exactly(cuda, config):
    device = able(cuda, config)
    a, b = (np.rint(4 * x) for x in operands(3000, 200, 4104, F32))
    with force(device, config):
        result = ag.matmul(a.astype(BF16), b.astype(BF16), out_dtype=F32, device=device)
    np.testing.assert_array_equal(result, a @ b)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_that_start_anywhere_are_read_with_no_copy(cuda, layout):
    device = able(cuda, SHIFTING)

    def place(x, stored, skip):
        x = x.T if stored == "T" else x
        wider = np.pad(x, ((1, 1), (skip, 3)), constant_values=np.nan)
        view = ag.asarray(np.ascontiguousarray(wider), device=device)[1:-1, skip:-3]
        return view.T if stored == "T" else view

    for skip in range(8):
        a, b = operands(70, 121 + 2 * skip, 37 + skip)
        x, y = place(a, layout[0], skip), place(b, layout[1], 7 - skip)
        with force(device, SHIFTING):
            assert "workspace" not in ag.explain(x, y)
            assert_close(x @ y, a, b)


def test_aligned_copies_keep_to_the_workspace(cuda, monkeypatch):
    monkeypatch.setattr(gpu_mode, "WORKSPACE", 1 << 16)
    config = FAMILIES[1]
    device, (a, b) = able(cuda, config), operands(700, 99, 601)
    with force(device, config):
        plan = ag.explain(a, b, device=device)
        assert_close(ag.matmul(a, b, device=device), a, b)
    assert "more launches" in plan
    assert "workspace for aligned a" in plan


@pytest.mark.parametrize("layout", ["NT", "TN"])
@pytest.mark.parametrize("config", [Staged(64, 64, 8, 4, 4, stages=3), Direct(1)], ids=name)
def test_float64_is_summed_in_float64(cuda, config, layout):
    a, b = operands(70, 200, 76, F64)
    check(cuda, config, a, b, layout, splits=3 if layout == "NT" else 1, alpha=0.1)
    terms = {"c": values((70, 76), 3, F64), "bias": values(76, 4)}
    check(cuda, config, a, b.astype(F16), layout, aligned=False, activation="gelu", **terms)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("older", [False, True], ids=["own", "sm_80"])
def test_float64_on_tensor_cores(cuda, older, layout):
    if cuda._backend.card.capability not in Dmma.capabilities:
        pytest.skip(f"{cuda.name} has no tensor cores for float64")
    device, config = like(cuda, 80) if older else cuda, Dmma(128, 64, 3, 64, 32)
    a, b = operands(1024, 1024, 1024, F64)
    assert "launch dmma" in ag.explain(a, b, device=device)
    check(device, config, *operands(140, 132, 76, F64, batch=(2,)), layout, splits=2)
    terms = {"c": values((133, 75), 3, F64), "bias": values(75, 4), "beta": -2.0}
    check(device, config, *operands(133, 99, 75, F64), layout, aligned=False, **terms)


def test_float64_is_rounded_once_to_16_bits(cuda):
    """Each value is just above a tie, onto which float32 would round it."""
    x = ag.asarray(np.array([1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40]), device=cuda)
    assert float(ag.asarray(x, dtype=F16).numpy()[0]) == 1 + 2.0**-10
    assert float(ag.asarray(x, dtype=BF16).numpy()[1]) == 1 + 2.0**-7


@pytest.mark.parametrize(("capability", "family"), [(75, "tiled"), (80, "mma")])
def test_older_cards(cuda, capability, family):
    device = like(cuda, capability)
    a, b = operands(520, 264, 520)
    assert f"launch {family}" in ag.explain(a, b, device=device)
    assert_close(ag.matmul(a, b, device=device), a, b)
    for config in Staged(128, 128, 8, 8, 8, stages=3), Tiled(16, 16, 16, 1, 1):
        for aligned in True, False:
            check(device, config, *operands(150, 100, 140, F32), aligned=aligned)
    a, b = operands(70, 45, 33, F32)
    for mode in "exact", "fixed":
        expected = reference.matmul(a, b, mode=mode).astype(BF16)
        assert_same(ag.matmul(a, b, mode=mode, out_dtype=BF16, device=device), expected)


@pytest.mark.parametrize("long", [False, True], ids=["short", "long"])
def test_fixed_with_turings_int8_instruction(cuda, long):
    device = like(cuda, 75)
    with force(device, DigitMma()):
        assert wrong_vectors(device, "fixed", long) == []


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_outputs_past_two_to_the_32_elements(cuda, dtype):
    if cuda._backend.room() < 24 << 30:
        pytest.skip(f"{cuda.name} has too little memory")
    a, b = operands(66000, 24, 66000, dtype)
    result = ag.asarray(a, device=cuda) @ ag.asarray(b, device=cuda)
    for rows in slice(0, 3), slice(32530, 32545), slice(65070, 65080), slice(-3, None):
        assert_close(result[rows], a[rows], b)
    # It is an operand too, read at offsets as large.
    assert_close(result[::999] @ b.T[:, :2], result[::999], b.T[:, :2])
    del result
    cuda.empty_cache()
