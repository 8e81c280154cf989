"""The CPU's kernels for quantised and 16-bit weights, on each instruction set."""

import os
import tracemalloc

import llvmlite.binding as llvm
import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.cpu import compiled, compiler, narrow, panels, plain, targets
from anygemm.backends.cpu.targets import Target
from anygemm.core.quantised import ENCODINGS
from anygemm.runtime import arguments, dispatch, streaming
from anygemm.runtime.discovery import HOST as CPU
from anygemm.spec import reference
from tests.support import narrow as checks
from tests.support.cpu import ARM, HOST, TARGETS, at_the_edge
from tests.support.helpers import BF16, F16, F32, F64, assert_close, assert_same, values
from tests.support.quantised import expanded, random_blocks, stored

MACHINES = {"host": HOST}
if not HOST.arm:
    MACHINES["SSE2"] = TARGETS["SSE2"]
    if {"+avx2", "+fma"} <= set(HOST.features.split(",")):
        MACHINES["AVX2"] = Target(HOST.triple, "haswell", "+avx2,+f16c,+ssse3", targets.AVX)

each_mode = pytest.mark.parametrize("mode", checks.TYPES)


@pytest.fixture(
    params=[pytest.param(x, marks=[pytest.mark.long] * (x != "host")) for x in MACHINES]
)
def machine(request, monkeypatch):
    monkeypatch.setattr(targets, "host", lambda: MACHINES[request.param])


def pack(name, k, n, mode="fast"):
    blocks = random_blocks(name, k, n)
    return ag.pack(stored(name, blocks), mode=mode, device="cpu"), expanded(name, blocks)


@each_mode
def test_every_value_under_any_scale(machine, mode):
    for name in ENCODINGS:
        checks.check_values(name, mode)


@each_mode
def test_random_products(machine, mode):
    for seed in range(120 if mode == "fast" else 25):
        checks.check_random_product(seed, mode)


@each_mode
def test_random_products_in_small_blocks(machine, mode, small_blocks):
    for seed in range(1000, 1060 if mode == "fast" else 1025):
        checks.check_random_product(seed, mode)


def test_activations(machine):
    checks.check_activations()


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@each_mode
def test_nothing_is_read_past_a_weight_s_memory(mode):
    for seed in range(2000, 2020):
        checks.check_random_product(seed, mode, at_the_edge)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_few_rows_in_long_slabs(rows):
    a, halves = values((rows, 4096 + 1280)), values((4096 + 1280 - 3, 70), dtype=BF16)
    quantised = (pack(name, a.shape[1], 70) for name in ("q4_0", "q4_k"))
    for weight, b in *quantised, (ag.pack(halves, device="cpu"), halves):
        assert_close(ag.matmul(a[:, : len(b)], weight), a[:, : len(b)], b)


@pytest.mark.parametrize("name", ["q4_0", "mxfp4"])
def test_one_row_overflows_only_where_the_values_do(name):
    """Sums of codes alone would overflow under a large row, and hide an infinite value."""
    blocks, ones = random_blocks(name, 64, 64), np.ones((1, 64), F32)
    weight = ag.pack(stored(name, blocks), device="cpu")
    a = values((1, 64)) * 2.0**126
    b = expanded(name, blocks)
    finite = (np.abs(a.astype(F64)) @ np.abs(b))[0] < 2.0**127
    assert finite.sum() > 16
    assert_close(ag.matmul(a, weight)[:, finite], a, b[:, finite])
    blocks[3, 0, :2] = (253, 0x77) if name == "mxfp4" else (0x00, 0x7C)
    result = ag.matmul(ones / 1024, ag.pack(stored(name, blocks), device="cpu"))
    assert not np.isfinite(result[0, 3])
    assert_close(result, ones / 1024, expanded(name, blocks))


def test_tensor_s_segments():
    weight, b = pack("q4_k", 16384 + 512, 33, "tensor")
    a = values((2, len(b)), dtype=BF16)
    assert_same(
        ag.matmul(a, weight), reference.matmul(a, b.astype(BF16), mode="tensor", out_dtype=BF16)
    )


@pytest.mark.parametrize("n", [0, 1, 31, 32, 33, 200])
def test_a_weight_keeps_its_bytes_and_takes_no_more(n, monkeypatch):
    monkeypatch.setattr(panels, "_SLAB", 1 << 15)
    for name, encoding in ENCODINGS.items():
        blocks = random_blocks(name, 512, 2 * n, wild=True)[::2]
        weight = CPU.pack_blocks(blocks, encoding)
        assert CPU.packed_bytes(weight) == blocks.size
        assert not np.may_share_memory(weight.buffer, blocks)
        np.testing.assert_array_equal(CPU.blocks(weight), blocks, strict=True)
    for mode in "fast", "exact":
        b = values((n, 300), dtype=BF16).T
        assert_same(ag.pack(b, mode=mode, device="cpu").numpy(), b)


@pytest.mark.parametrize("mode", ["fast", "exact"])
def test_a_product_in_blocks_finds_each_block_s_panels(mode, monkeypatch):
    a, halves = values((3, 256), dtype=BF16), values((256, 333), dtype=BF16)
    for weight in pack("q5_k", 256, 333, mode)[0], ag.pack(halves, mode=mode, device="cpu"):
        whole, out = ag.matmul(a, weight), np.empty((3, 333), BF16)
        reports = []
        monkeypatch.setitem(streaming.REPORTED_FLOPS, False, 1)
        call = arguments.check(a, weight, out=out)
        dispatch.product(call, out, progress=lambda *done: reports.append(done))  # noqa: B023
        assert len(reports) > 1
        assert_same(out, whole)


def test_a_processor_with_no_kernels_still_has_fast(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "riscv64-unknown-linux-gnu")
    monkeypatch.setattr(targets, "host", targets.host.__wrapped__)
    monkeypatch.setattr(narrow, "_target", narrow._target.__wrapped__)
    a, halves = values((3, 64)), values((64, 99), dtype=F16)
    for weight, b in pack("q4_1", 64, 99), (ag.pack(halves, device="cpu"), halves):
        assert "BLAS" in ag.explain(a, weight)
        assert_close(ag.matmul(a, weight), a, b)


def test_which_products_are_compiled(monkeypatch):
    monkeypatch.setattr(compiler, "_compiled", {})
    weight, halves = pack("q4_0", 256, 256)[0], values((256, 256), dtype=F16)
    row = values((1, 256))

    def explain(a, b, **keywords):
        return ag.explain(a, b, device="cpu", **keywords).splitlines()[-1]

    assert "b in q4_0 panels" in explain(row, weight)
    assert "b in panels" in explain(row, ag.pack(halves, device="cpu"))
    assert "32 lanes" in explain(row, halves.T)
    assert "transposed" in explain(halves.T, row[0])
    for text in (
        explain(row.astype(F64), weight),
        explain(row, weight, out_dtype=F64),
        explain(row.astype(F16), halves.astype(F32)),
        explain(halves[:8, :8], halves[:8, :8]),
    ):
        assert "BLAS" in text
    monkeypatch.setattr(narrow, "_target", lambda: ARM)
    assert "BLAS" in explain(halves, weight)
    assert "BLAS" not in explain(row, weight)
    assert not compiler._compiled


@pytest.mark.parametrize("has_llvmlite", [True, False])
def test_blas_gets_a_few_panels_at_a_time(has_llvmlite, monkeypatch):
    monkeypatch.setattr(plain, "is_needed", lambda: not has_llvmlite)
    monkeypatch.setattr(narrow, "_EXPANDED", 64 * 512)
    a, how = values((2, 3, 512)), {"bias": values(141), "activation": "gelu", "c": values((3, 141))}
    halves = values((512, 141), dtype=BF16)
    for weight, b in pack("q6_k", 512, 141), (ag.pack(halves, device="cpu"), halves):
        assert_close(ag.matmul(a.astype(F64), weight, **how), a.astype(F64), b, **how)
        assert_close(ag.matmul(a, weight, out_dtype=F64).astype(F32), a, b)


@pytest.mark.parametrize("mode", ["exact", "tensor"])
def test_the_reference_stands_in_without_llvmlite(mode, monkeypatch):
    monkeypatch.setattr(plain, "is_needed", lambda: True)
    monkeypatch.setattr(narrow, "_EXPANDED", 1)
    (weight, b), a, bias = pack("q5_1", 64, 70, mode), values((2, 3, 64), dtype=F16), values(70)
    assert "NumPy reference" in ag.explain(a, weight)
    wanted = reference.matmul(a, b.astype(F16), bias=bias, mode=mode, out_dtype=F16)
    assert_same(ag.matmul(a, weight, bias=bias), wanted)


@pytest.mark.parametrize(
    ("mode", "dtype", "rows"), [("fast", F32, 1), ("fast", F64, 1), ("exact", F16, 20)]
)
def test_a_weight_is_never_expanded_whole(mode, dtype, rows, monkeypatch):
    monkeypatch.setattr(narrow, "_EXPANDED", 1 << 16)
    monkeypatch.setattr(compiled, "available", lambda: 1)
    blocks = np.tile(random_blocks("q4_0", 2048, 32), (64, 1, 1))
    weight, a = (
        ag.pack(stored("q4_0", blocks), mode=mode, device="cpu"),
        np.ones((rows, 2048), dtype),
    )
    ag.matmul(a, weight)  # compiles, and makes the workspace
    tracemalloc.start()
    try:
        ag.matmul(a, weight)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes
