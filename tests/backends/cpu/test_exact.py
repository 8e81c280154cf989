"""The CPU's exact kernels, bit for bit against the vectors and the reference."""

import ctypes
import dataclasses
import functools
import itertools
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.cpu import blocking, compiled, compiler, targets, threads
from anygemm.backends.cpu.job import DTYPES
from anygemm.backends.cpu.targets import Target
from anygemm.core.errors import DeviceError
from anygemm.core.problem import Matrix, Numerics, Problem
from anygemm.spec import reference, vectors
from tests.support.cpu import (
    ARM,
    EXACT,
    HOST,
    X86,
    assert_same_bits,
    at_the_edge,
    check_conversions,
    check_products_at_the_flush,
    check_random_product,
    check_vector,
    draw,
    expected,
    multiply,
    record_calls,
    run_python,
)

GEMV = Problem(
    (), 64, 0, 1, *[Matrix("float32", 0, 1, 1)] * 3, numerics=Numerics("exact", gemv=True)
)


def explain(size):
    a = np.empty((size, size), np.float32)
    return ag.explain(a, a, mode="exact", device="cpu")


def test_short_vectors(target):
    for vector in EXACT:
        if not vector.long:
            check_vector(vector)


@pytest.mark.parametrize("vector", [v for v in EXACT if v.long], ids=str)
def test_long_vector(vector):
    check_vector(vector)


def test_random_products(target):
    for seed in range(150):
        check_random_product(seed)


def test_random_products_in_small_blocks(target, small_blocks):
    for seed in range(1000, 1150):
        check_random_product(seed)


def test_products_at_the_flush(target):
    check_products_at_the_flush()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_conversions(target, dtype):
    check_conversions(dtype)


def test_a_row_does_not_depend_on_its_company(target):
    rng = np.random.default_rng(2)
    a, b = draw(rng, (250, 1100), (40, 70)), draw(rng, (1100, 1050), (40, 70))
    whole = multiply(a, b, threads=1)
    assert_same_bits(whole[-2:], expected(a[-2:], b))
    assert_same_bits(multiply(a, b, threads=5), whole)
    assert_same_bits(multiply(a.reshape(5, 50, -1), b).reshape(whole.shape), whole)
    assert_same_bits(multiply(a, b[:, 7:8]), whole[:, 7:8])
    for right, m in itertools.product((b, np.asfortranarray(b)), (1, 5, 8, 16, 61)):
        assert_same_bits(multiply(a[3 : 3 + m], right), whole[3 : 3 + m])
    a[1:] = np.nan
    assert_same_bits(multiply(a[:9], b)[0], whole[0])


@pytest.mark.parametrize("shape", [(2100, 70), (7, 8300)])
def test_gemv_over_several_blocks(target, shape):
    a, x = reference.random(shape, 1), reference.random(shape[1], 2)
    for matrix in (a, np.asfortranarray(a), a.astype(np.float16)):
        assert_same_bits(multiply(matrix, x), expected(matrix, x))


def test_one_running_sum_drifts_at_long_k():
    tenths, ones = np.full((1, 2**20), 0.1, np.float32), np.ones((2**20, 1), np.float32)
    assert multiply(tenths, ones)[0, 0] == np.cumsum(tenths)[-1] == 105891.84375


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_nothing_is_read_past_an_operand(target):
    rng = np.random.default_rng(3)
    for (m, k, n), dtype in itertools.product([(1, 35, 37), (7, 5, 3), (19, 33, 47)], DTYPES[:2]):
        a, b, at, bt, x, bias = (
            at_the_edge(draw(rng, shape, dtype=dtype))
            for shape in [(m, k), (k, n), (k, m), (n, k), k, n]
        )
        for left in (a, at.T):
            assert_same_bits(multiply(left, x, place=at_the_edge), expected(left, x))
            for right in (b, bt.T):
                result = multiply(left, right, bias=bias, place=at_the_edge)
                assert_same_bits(result, expected(left, right, bias=bias))


def test_tiny_matrices_share_calls(monkeypatch):
    calls = record_calls(monkeypatch)
    a, b = reference.random((100_000, 1, 1), 1), reference.random((100_000, 1, 1), 2)
    assert_same_bits(multiply(a, b, threads=2), expected(a, b))
    assert len(calls) <= 8


def test_every_schedule_fits_its_workspace_and_returns_often():
    sizes = (1, 8, 16, 64, 239, 241, 1025, 4096, 10**6)
    accesses = [blocking.Access(*flags) for flags in itertools.product((False, True), repeat=2)]
    tiles = (targets.SSE2, targets.AVX, targets.AVX512, targets.NEON)
    for m, k, n, b, tile in itertools.product(sizes, (0, 200, 10**9), sizes, accesses, tiles):
        for lanes, cores in itertools.product({False, m == 1}, (1, 24)):
            plan = blocking.schedule(1, m, k, n, b, b, lanes, tile, cores)
            layout = plan.layout
            sums = 128 * layout.block_n if lanes else layout.block_m * layout.sums_pitch
            assert layout.sums_offset + sums <= blocking.WORKSPACE
            assert plan.call_blocks * layout.block_m * layout.block_n * plan.call_steps <= 2**30
            assert plan.call_steps >= k or (plan.call_blocks, plan.call_steps % layout.block_k) == (
                1,
                0,
            )


def test_no_operand_is_copied_whole():
    a = np.ones((2048, 2048), np.float16)
    multiply(a[:1], a[:, :1])
    tracemalloc.start()
    try:
        results = multiply(a[:20], a, threads=1), multiply(a.T, a[0], threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert all((result == 2048).all() for result in results)
    assert peak < 2**21 + 2**19


def test_an_interrupt_stops_every_thread(monkeypatch, small_blocks):
    caller, interrupted = threading.current_thread(), threading.Event()

    def interrupt():
        if threading.current_thread() is caller:
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait()

    a = reference.random((512, 512), 1)
    with monkeypatch.context() as patch:
        calls = record_calls(patch, interrupt)
        with pytest.raises(KeyboardInterrupt):
            multiply(a, a, threads=2)
    made = len(calls)
    assert_same_bits(multiply(a[:9, :50], a[:50], threads=2), expected(a[:9, :50], a[:50]))
    assert len(calls) == made < blocking.work(512, 512, 512, HOST.tile) // blocking.CALL_WORK


def test_a_helper_s_error_reaches_the_caller():
    caller, started = threading.current_thread(), threading.Event()

    def work(_):
        if threading.current_thread() is not caller:
            started.set()
            raise MemoryError
        started.wait()
        yield

    with pytest.raises(MemoryError):
        threads.share(work, pieces=2, threads=2)


def test_callers_with_a_cold_cache_compile_once(monkeypatch, small_blocks):
    built, real = [], compiler.build
    monkeypatch.setattr(compiler, "_compiled", {})
    monkeypatch.setattr(compiler, "build", lambda *given: built.append(given) or real(*given))
    assert HOST.tile.name in explain(64)
    assert "32 lanes" in compiled.COMPILED["exact"].explain(GEMV)
    assert not built

    a = reference.random((8, 64, 64), 1)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: multiply(x, x, threads=2), a))
    assert_same_bits(np.stack(results), expected(a, a))
    assert len(built) == 1


FUSING = """
define <4 x float> @step(<4 x float> %s, <4 x float> %a, <4 x float> %b) {
  %t = call <4 x float> @llvm.fma(<4 x float> %a, <4 x float> %b, <4 x float> %s)
  ret <4 x float> %t
}
"""


@pytest.mark.parametrize(
    "machine",
    [
        Target(X86, "haswell", "", targets.AVX),
        Target(X86, "x86-64", "", targets.SSE2),
        ARM,
        dataclasses.replace(ARM, triple="arm64-apple-darwin"),
    ],
    ids=lambda machine: f"{machine.triple}-{machine.cpu}",
)
def test_a_fused_instruction_is_refused(machine):
    with pytest.raises(DeviceError, match="fused multiply-add"):
        compiler.build(FUSING, machine)


def test_a_kernel_that_llvm_may_fuse_never_runs(monkeypatch):
    machine = HOST if HOST.arm else Target(HOST.triple, "haswell", "", targets.AVX)
    ir = (
        compiler.source(machine, "exact")
        .replace("fmul", "fmul contract")
        .replace("fadd", "fadd contract")
    )
    monkeypatch.setattr(targets, "host", lambda: machine)
    monkeypatch.setattr(compiler, "source", lambda *_: ir)
    monkeypatch.setattr(compiler, "_compiled", {})
    out = np.zeros((2, 2), np.float32)
    with pytest.raises(DeviceError, match="fused multiply-add"):
        multiply(out + 1, out + 1, out)
    assert not out.any()


@pytest.mark.long
def test_avx512_compiles_to_whole_registers():
    machine = Target(X86, "skylake-avx512", "+f16c", targets.AVX512)
    module, generator = compiler.build(compiler.source(machine, "exact"), machine)
    products = [line for line in generator.emit_assembly(module).splitlines() if "vmulps" in line]
    assert products
    assert all("zmm" in line for line in products)


def test_an_unknown_processor_gets_a_clear_error(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "riscv64-unknown-linux-gnu")
    with pytest.raises(DeviceError, match="riscv64"):
        targets.host.__wrapped__()


MXCSR_IR = """
define i32 @swap(i32 %new) {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %old = load i32, ptr %slot
  store i32 %new, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret i32 %old
}
define i32 @under(i32 %flags, ptr %kernel, ptr %job, ptr %scratch, i64 %a, i64 %b, i64 %c, i64 %d) {
  %saved = call i32 @swap(i32 %flags)
  call void %kernel(ptr %job, ptr %scratch, i64 %a, i64 %b, i64 %c, i64 %d)
  %after = call i32 @swap(i32 %saved)
  ret i32 %after
}
"""
x86_only = pytest.mark.skipif(HOST.arm, reason="test_arm.py covers Arm's flags")


@functools.cache
def mxcsr_engine():
    engine = llvm.create_mcjit_compiler(*compiler.build(MXCSR_IR, HOST))
    engine.finalize_object()
    return engine


def mxcsr_function(name, *arguments):
    signature = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32, *arguments)
    return signature(mxcsr_engine().get_function_address(name))


@x86_only
@pytest.mark.parametrize(
    "mxcsr",
    [0x1F80, 0x3F80, 0x5F80, 0x7F80, 0x9FC0, 0x1FBF, 0x0000],
    ids=["default", "down", "up", "to zero", "flushing", "flags raised", "every trap"],
)
@pytest.mark.parametrize("mode", ["exact", "fixed", "tensor"])
def test_the_caller_s_flags_neither_matter_nor_change(monkeypatch, mxcsr, mode):
    real = compiler.kernel(HOST, mode)
    under = mxcsr_function("under", type(real), *real.argtypes)

    def kernel(*arguments):
        assert under(mxcsr, real, *arguments) == mxcsr

    monkeypatch.setattr(compiler, "kernel", lambda *_: kernel)
    for vector in vectors.load():
        if vector.mode == mode and not vector.long:
            for packed in {False, mode == "fixed"}:
                check_vector(vector, packed=packed)


@x86_only
@pytest.mark.long
def test_compiling_and_starting_threads_under_hostile_flags():
    # Rounding up, with traps on invalid, division by zero and overflow.
    script = """
        from tests.support.cpu import as_matrix, floats
        a = reference.random((300, 300), 1)
        wanted, out = expected(a, a), np.empty_like(a)
        matrices = [as_matrix(a)] * 3
        problem = Problem((), 300, 300, 300, *matrices, numerics=Numerics("exact"))
        swap = mxcsr_function("swap")
        saved = swap(0x5900)
        floats.prepare(problem, HOST, 2)({"a": a, "b": a, "out": out})
        print(hex(swap(saved) & ~0x3F), out.tobytes() == wanted.tobytes())
    """
    assert run_python(script, __name__) == ["0x5900", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork_and_at_exit():
    script = """
        import atexit, signal
        a = reference.random((400, 400), 1)
        wanted = multiply(a, a, threads=2).tobytes()

        def again():
            print(multiply(a, a, threads=2).tobytes() == wanted, flush=True)

        if os.fork() == 0:
            signal.alarm(60)
            again()
            print(threading.active_count() > 1, flush=True)
            os._exit(0)
        os.wait()
        atexit.register(again)
    """
    assert run_python(script, __name__) == ["True"] * 3


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs affinity")
def test_threads_follow_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 4, 9})
    assert explain(2048).endswith(", 3 threads")
    assert explain(16).endswith(", 1 thread")
