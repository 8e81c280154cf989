"""The CPU's replay of `tensor`, bit for bit against the vectors and the reference.

The caller's floating-point flags are tested for every mode in test_exact.py.
"""

import functools
import itertools
import os
import tracemalloc

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.cpu import blocking, compiler, targets, tensor, tensor_blocking
from tests.support import cpu as checks
from tests.support.cpu import HOST, TENSOR, X86, assert_same_bits, check_every_path
from tests.support.helpers import BF16, F16, F32, values
from tests.support.tensor import KINDS, operands, words

multiply = functools.partial(checks.multiply, mode="tensor")
expected = functools.partial(checks.expected, mode="tensor")
both_types = pytest.mark.parametrize("dtype", [F16, BF16], ids=str)


def test_vectors(target):
    for vector in TENSOR:
        checks.check_vector(vector)


def test_vectors_in_small_blocks(target, small_blocks):
    for vector in TENSOR:
        if vector.m * vector.k * vector.n <= 10**6:
            checks.check_vector(vector, threads=1)


def test_vectors_in_every_column(target):
    checks.check_vectors_in_every_column()


def test_the_ends_of_the_quick_range(target):
    checks.check_the_ends_of_the_quick_range()


def test_random_products(target):
    for seed in range(100):
        checks.check_random_product(seed, mode="tensor")


def test_random_products_in_small_blocks(target, small_blocks):
    for seed in range(1000, 1060):
        checks.check_random_product(seed, mode="tensor")


@both_types
@pytest.mark.parametrize("specials", [False, True])
def test_exponents_from_every_part_of_the_range(target, dtype, specials):
    for kind in KINDS:
        check_every_path(*operands(7, 100, 130, 1, dtype, kind, specials=specials))


@both_types
def test_one_odd_operand_among_ordinary_ones(target, dtype):
    """It must be noticed in any lane, and what it leaves in a sum must survive the later steps."""
    rng = np.random.default_rng(2)
    odd = [
        0,
        np.inf,
        -np.inf,
        np.nan,
        *words(4, rng, dtype, np.array([-133, -70, 45, 127]), zeros=0),
    ]
    for x, side in itertools.product(odd, (0, 1)):
        pair = values((3, 300), 3, dtype), values((300, 128), 4, dtype)
        pair[0][:, 5] = pair[1][5] = 0
        pair[side][(1, 5) if side == 0 else (5, rng.integers(128))] = x
        pair[side][(2, 40) if side == 0 else (40, rng.integers(128))] = x
        check_every_path(*pair)


@pytest.mark.long
def test_exponents_that_jump_between_steps(target):
    for seed in range(600):
        checks.check_jumping_exponents(seed)


def test_a_tiny_running_sum_survives_steps_of_zeros(target, small_blocks):
    a, b = np.zeros((3, 400), BF16), np.zeros((400, 64), BF16)
    a[:, :16], b[:16] = words((3, 16), 5, BF16, -60), words((16, 64), 6, BF16, -60)
    assert expected(a, b).all()
    check_every_path(a, b)


@both_types
def test_segments_are_cut_wherever_the_calls_end(dtype, monkeypatch):
    a, b = values((2, 33000), 7, dtype), values((33000, 33), 8, dtype)
    monkeypatch.setattr(blocking, "CALL_WORK", 3_000_000)
    monkeypatch.setattr(tensor_blocking, "schedule", tensor_blocking.schedule.__wrapped__)
    check_every_path(a, b)


@both_types
def test_bits_survive_company_layout_packing_and_threads(dtype):
    a, b = operands(140, 300, 1100, 9, dtype, "wide")
    whole = multiply(a, b, threads=1)
    assert_same_bits(whole[-2:], expected(a[-2:], b))
    assert_same_bits(multiply(a, b, threads=5), whole)
    assert_same_bits(multiply(b.T, a.T), whole.T)
    assert_same_bits(multiply(a, b[:, 7]), whole[:, 7])
    packed = ag.pack(np.asfortranarray(b), mode="tensor", device="cpu")
    for m in (1, 2, 16, 17):
        assert_same_bits(multiply(a[3 : 3 + m], np.asfortranarray(b)), whole[3 : 3 + m])
        assert_same_bits(ag.matmul(a[3 : 3 + m], packed, out_dtype=F32), whole[3 : 3 + m])


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (3, 7), (3, 1024), (3, 1025)])
def test_a_packed_weight_is_an_aligned_copy(shape):
    b = values(shape, 1, BF16)
    weight = tensor.pack(b)
    assert_same_bits(weight, b)
    assert not np.shares_memory(weight, b)
    if shape[1] >= 1024:
        assert (weight.ctypes.data % 64, weight.strides[0] % 128) == (0, 64)


@both_types
def test_ordinary_data_never_needs_the_careful_step(dtype, monkeypatch):
    """With that step cut out, ordinary sums must stay right, and others must not."""
    store = f"store <{HOST.tile.width} x float> %t.next, ptr %home"
    ir = compiler.source(HOST, "tensor").replace(store, store.replace("%t.next", "%t"))
    monkeypatch.setattr(compiler, "source", lambda *_: ir)
    monkeypatch.setattr(compiler, "_compiled", {})
    a, b = values((20, 200), 1, dtype), values((200, 150), 2, dtype)
    a[3] = b[:, 70] = a[4, :64] = 0
    check_every_path(a, b)
    a, b = a[5:], b[:, :64]
    a[:, 100] = b[150] = 2.0**-100
    check_every_path(a, b)
    a[0, 0] = np.inf
    assert np.isfinite(multiply(a, b)).all()


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_nothing_is_read_past_an_operand(target):
    for (m, k, n), dtype in itertools.product([(1, 32, 64), (2, 35, 67), (19, 16, 3)], (F16, BF16)):
        check_every_path(values((m, k), 1, dtype), values((k, n), 2, dtype), checks.at_the_edge)


def test_every_schedule_fits_its_workspace_and_returns_often():
    sizes = (1, 2, 16, 17, 129, 1025, 10**6)
    tiles = map(tensor_blocking.row_of, (targets.SSE2, targets.AVX, targets.AVX512, targets.NEON))
    for m, k, n, row_major, tile, cores in itertools.product(
        sizes, (0, 200, 10**9), sizes, (False, True), tiles, (1, 24)
    ):
        plan = tensor_blocking.schedule(1, m, k, n, blocking.Access(row_major, False), tile, cores)
        loops = plan.layout
        assert loops.sums_offset + loops.block_m * loops.sums_pitch <= blocking.WORKSPACE
        assert plan.call_blocks * loops.block_m * loops.block_n * plan.call_steps <= 2**28
        assert plan.call_steps >= k or (plan.call_blocks, plan.call_steps % 16) == (1, 0)


def test_no_operand_is_copied_whole():
    a = np.ones((2048, 2048), F16)
    multiply(a[:1], a[:, :1])
    tracemalloc.start()
    try:
        results = multiply(a[:20], a, threads=1), multiply(a.T, a[0], threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert all((result == 2048).all() for result in results)
    assert peak < 2**19


def test_an_interrupt_stops_an_endless_sum(monkeypatch):
    def interrupt():
        if len(calls) == 2:
            raise KeyboardInterrupt

    endless = np.broadcast_to(F16.type(1), (1, 2**40))
    with monkeypatch.context() as patch:
        calls = checks.record_calls(patch, interrupt, "tensor")
        with pytest.raises(KeyboardInterrupt):
            multiply(endless, endless.T)
    assert multiply(endless[:, :999], endless.T[:999]) == 999


def test_explain_says_replay_and_compiles_nothing(monkeypatch):
    monkeypatch.setattr(compiler, "_compiled", {})
    a = np.ones((64, 64), BF16)
    for b in (a, a[0], ag.pack(a, mode="tensor", device="cpu")):
        assert "replay" in ag.explain(a, b, mode="tensor", device="cpu")
    assert ag.explain(a[:, :0], a[:0], mode="tensor", device="cpu").count("1 thread") == 1
    assert not compiler._compiled


@pytest.mark.long
@pytest.mark.skipif(HOST.tile not in (targets.AVX, targets.AVX512), reason="needs AVX")
@pytest.mark.parametrize("cpu", ["sandybridge", "haswell"])
def test_the_instructions_of_older_processors(cpu, monkeypatch):
    """The first has neither integer vectors of 256 bits nor float16. The second has AVX2."""
    if cpu == "haswell" and "+avx2" not in HOST.features.split(","):
        pytest.skip("needs AVX2")
    older = targets.Target(HOST.triple, cpu, "+f16c" * (cpu == "haswell"), targets.AVX)
    monkeypatch.setattr(targets, "host", lambda: older)
    for vector in TENSOR:
        checks.check_vector(vector)
    checks.check_vectors_in_every_column()
    checks.check_the_ends_of_the_quick_range()


@pytest.mark.long
def test_avx512_compiles_to_whole_registers():
    machine = targets.Target(X86, "skylake-avx512", "+f16c", targets.AVX512)
    module, generator = compiler.build(compiler.source(machine, "tensor"), machine)
    cuts = [line for line in generator.emit_assembly(module).splitlines() if "vcvttps2dq" in line]
    assert cuts
    assert all("zmm" in line for line in cuts)
