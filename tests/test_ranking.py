"""`search` and `topk`, on every device."""

import gc
import signal

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.cpu import plain
from anygemm.backends.cpu import selecting as on_cpu
from anygemm.core import memory
from anygemm.runtime import metrics, selections, shortcuts, streaming, topk
from anygemm.runtime import search as runtime
from anygemm.spec import search as reference
from tests.support.helpers import BF16, F16, F32, F64, assert_same, surrounded, values
from tests.support.search import METRICS, assert_found, check_topk, check_whole, whole_numbers

MODES = {"exact": F32, "fixed": F32, "tensor": BF16}


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few thousand vectors take several blocks."""
    monkeypatch.setattr(selections, "WORKSPACE", 20 * 1024 * 4)
    monkeypatch.setattr(on_cpu, "_BLOCK", 20 * 512)


def awkward(shape, seed, dtype):
    rng = np.random.default_rng(seed)
    if dtype == np.int32:
        return rng.choice([-(2**31), 2**31 - 1, *range(-99, 99)], shape).astype(dtype)
    x = (rng.integers(-300, 300, shape) / 8).astype(dtype)
    odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 6e-8, -1e-40]
    where = rng.random(shape) < rng.choice([0.001, 0.5])
    x[where] = rng.choice(odd, where.sum()).astype(dtype)
    return x


@pytest.mark.parametrize("dtype", [F32, F16, BF16, F64, np.dtype(np.int32)], ids=str)
def test_topk_of_any_view(native, dtype):
    dtype = dtype if dtype != F64 or dtype in native.dtypes else F32
    for seed, (shape, k) in enumerate([((3, 700), 9), ((70, 5), 5), ((2, 3, 300), 1), ((1,), 1)]):
        x = awkward(shape, seed, dtype)
        view = surrounded(x, native, 12345, aligned=False, transposed=seed == 1).view
        for largest in True, False:
            check_topk(view[..., ::-1] if largest else view, k, largest)


@pytest.mark.parametrize(
    ("n", "k"), [(70_000, 10), (40_000, 500), (9000, 9000), (20_001, 4500), (3000, 2999)]
)
def test_topk_of_long_rows_and_long_lists(device, n, k):
    x = awkward((3, n), n, F32)
    x[1], x[2] = np.arange(n), 7
    check_topk(ag.asarray(x, device=device), k)


def test_topk_of_broadcast_and_empty_axes(native):
    x = ag.asarray(np.broadcast_to(values((4, 1)), (4, 50)), device=native)
    check_topk(x, 20)
    for view, k in (x, 0), (x[:0], 3), (x[:, :0], 0):
        check_topk(view, k)


def test_numpy_gives_numpy_and_an_array_gives_arrays(native):
    queries, corpus = whole_numbers((2, 3, 8), 1), whole_numbers((50, 8), 2)
    there = ag.asarray(corpus, device=native)
    for given, kind in (corpus, np.ndarray), (ag.pack(there.T), np.ndarray), (there, ag.Array):
        found = ag.search(queries, given, 4, device=native)
        assert [(type(x), x.shape) for x in found] == [(kind, (2, 3, 4))] * 2
        check_whole([x.reshape(6, 4) for x in found], queries.reshape(6, 8), corpus, 4)
    assert [type(x) for x in (*ag.topk(corpus, 1), *ag.topk(there, 1))] == [
        *[np.ndarray] * 2,
        *[ag.Array] * 2,
    ]
    check_whole(
        [x[None] for x in ag.search(queries[0, 0].tolist(), there, 4)], queries[0, :1], corpus, 4
    )


def test_a_repeated_call_reads_its_own_arrays(native):
    for seed in range(4):
        queries, corpus = whole_numbers((2, 8), seed), whole_numbers((50, 8), seed + 9)
        given = [ag.asarray(x, device=native) for x in (queries, corpus)]
        check_whole(ag.search(*given, 4), queries, corpus, 4)
        check_topk(given[1], 4)
    assert sum(key[0] in (runtime._search, topk._topk) for key in shortcuts.known) == 2
    with pytest.raises(TypeError, match="k must be an integer"):
        ag.search(*given, 4.0)


def test_empty_searches(native):
    for m, depth, n, k in (0, 4, 9, 2), (3, 4, 9, 0), (3, 4, 0, 0), (3, 0, 9, 2):
        queries, corpus = whole_numbers((m, depth), 1), whole_numbers((n, depth), 2)
        for metric in METRICS:
            found = ag.search(queries, corpus, k, metric=metric, device=native)
            check_whole(found, queries, corpus, k, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("m", [1, 20])
def test_search_in_several_blocks(device, small_blocks, metric, m):
    queries, corpus = whole_numbers((m, 12), 1), whole_numbers((4400, 12), 2)
    corpus[[5, 3000]] = 0
    found = ag.search(*(surrounded(x, device).view for x in (queries, corpus)), 7, metric=metric)
    check_whole(found, queries, corpus, 7, metric)


@pytest.mark.parametrize("order", ["rising", "falling", "ties", "NaN first", "NaN", "Inf"])
def test_any_order_of_the_corpus(native, small_blocks, order):
    queries, corpus = np.ones((20, 12), F32), np.zeros((4400, 12), F32)
    queries[1::2] *= -1
    corpus[:, 0] = {"falling": -np.arange(4400), "ties": 3}.get(order, np.arange(4400))
    if order != "ties":
        corpus[: 4397 if order == "NaN first" else 0, 1] = np.nan
    corpus[:, 1] += {"NaN": np.nan}.get(order, 0)
    corpus[-2:, 2] = np.inf if order in ("Inf", "NaN first") else 0
    check_whole(ag.search(queries, corpus, 7, device=native), queries, corpus, 7)


@pytest.mark.parametrize("k", [200, 2500, 4400])
def test_any_k(native, monkeypatch, k):
    monkeypatch.setattr(selections, "WORKSPACE", 1 << 16)
    queries, corpus = whole_numbers((17 if k == 200 else 2, 12), 1), whole_numbers((4400, 12), 2)
    check_whole(ag.search(queries, corpus, k, device=native), queries, corpus, k)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_any_search(device, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    m, depth, n = (int(most ** rng.random()) + 1 for most in (300, 70, 50_000))
    m = min(m + 16 * (seed % 2), 10**6 // n)
    k, metric = int(n ** rng.random()), METRICS[seed % 3]
    queries, corpus = whole_numbers((m, depth), seed), whole_numbers((n, depth), seed + 1, most=99)
    if seed % 4 == 1:
        corpus = corpus[np.argsort(corpus @ queries[0])]
    monkeypatch.setattr(selections, "WORKSPACE", max(int(rng.random() ** 3 * 8 * m * n), 1 << 15))
    given = [np.asarray(x, order=rng.choice(["C", "F"])) for x in (queries, corpus)]
    given[1] = ag.asarray(given[1][::-1], device=device)[::-1] if rng.random() < 0.5 else given[1]
    check_whole(ag.search(*given, k, metric=metric, device=device), queries, corpus, k, metric)
    check_topk(ag.asarray(queries @ corpus.T, device=device), k, largest=seed % 2 == 0)


def test_float64_and_mixed_types(native):
    wide = F64 if F64 in native.dtypes else F32
    for first, second in (wide, wide), (F32, F16):
        queries, corpus = whole_numbers((20, 12), 1, first), whole_numbers((2400, 12), 2, second)
        found = ag.search(queries, corpus, 3, metric="l2", device=native)
        check_whole(found, queries, corpus, 3, "l2")


def test_the_metrics_are_what_their_names_say():
    scales = 10.0 ** np.arange(-15, 15)[:, None]
    queries, corpus = values((5, 300), 1, F64), values((30, 300), 2, F64) * scales
    lengths = np.linalg.norm(queries, axis=1)[:, None] * np.linalg.norm(corpus, axis=1)
    cosines, distances = queries @ corpus.T / lengths, ((queries[:, None] - corpus) ** 2).sum(2)
    given = queries.astype(F32), corpus.astype(F32)
    np.testing.assert_allclose(reference.scores(*given, "cosine", "exact"), cosines, atol=3e-7)
    np.testing.assert_allclose(reference.scores(*given, "l2", "exact"), distances, rtol=1e-6)
    assert_same(ag.search([0.0, 0.0], [[3, 4], [0, 0]], 2, metric="cosine")[0], np.zeros(2, F32))


@pytest.mark.parametrize("vector", reference.load(), ids=str)
def test_the_reference_gives_the_vectors(vector):
    assert vector.matches(
        reference.search(*vector.operands(), vector.k, vector.metric, vector.mode)
    )


@pytest.mark.parametrize("mode", MODES)
def test_the_vectors(native, mode):
    # The long suite's `verify` takes all of them to a software adapter.
    slow = native.id != "cpu" and not native._backend.accelerated
    for vector in reference.load():
        if vector.mode == mode and (not slow or vector.metric == "cosine"):
            found = ag.search(
                *vector.operands(), vector.k, metric=vector.metric, mode=mode, device=native
            )
            assert vector.matches(found), vector


@pytest.mark.long
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("mode", MODES)
def test_the_bits_depend_on_neither_batch_nor_packing(native, small_blocks, mode, metric):
    queries, corpus = values((20, 40), 1, MODES[mode]), values((2400, 40), 2, MODES[mode])
    corpus[3], corpus[4, 1], corpus[2000] = 0, np.inf, corpus[9]
    expected = reference.search(queries, corpus, 5, metric, mode)
    for given in corpus, ag.pack(corpus.T, mode=mode, device=native):
        for rows in slice(None), slice(3, 4):
            found = ag.search(queries[rows], given, 5, metric=metric, mode=mode, device=native)
            assert_found(found, [x[rows] for x in expected])


@pytest.mark.parametrize(("mode", "dtype"), [("fast", F16), ("fixed", F32)])
def test_a_packed_corpus(native, small_blocks, mode, dtype):
    queries, corpus = whole_numbers((20, 32), 1, dtype), whole_numbers((2400, 32), 2, dtype)
    packed = ag.pack(corpus.T, mode=mode, device=native)
    for _ in range(2):
        check_whole(ag.search(queries, packed, 5, metric="l2"), queries, corpus, 5, "l2")
    assert packed in metrics._kept
    del packed
    gc.collect()
    assert not metrics._kept


@pytest.mark.parametrize(
    ("format", "dtype"), [("q8_0", F32), ("q5_1", F16), ("mxfp4", BF16)], ids=str
)
def test_the_lengths_of_a_quantised_corpus_are_those_of_its_values(format, dtype, native):
    packed = ag.pack(values((96, 75), 2), format=format, mode="exact", device=native)
    queries = values((2, 96), 1, dtype)
    expected = reference.search(queries, packed.numpy().T.astype(dtype), 75, "l2", "exact")
    assert_found(ag.search(queries, packed, 75, metric="l2"), expected)


def test_a_quantised_corpus(native, small_blocks):
    packed = ag.pack(values((32, 2400), 2), format="q4_0", mode="exact", device=native)
    queries = values((20, 32), 1)
    expected = reference.search(queries, packed.numpy().T, 5, "cosine", "exact")
    assert_found(ag.search(queries, packed, 5, metric="cosine"), expected)


def test_a_memory_map_larger_than_the_device(native, tmp_path):
    queries, corpus = whole_numbers((20, 12), 1), whole_numbers((40_000, 12), 2)
    np.save(tmp_path / "corpus.npy", corpus)
    mapped, held = np.load(tmp_path / "corpus.npy", mmap_mode="r"), []
    gc.collect()
    native.empty_cache()
    before = native.memory_used()
    with memory.limited(before + (1 << 20)):
        *found, _ = runtime.ranked(
            queries, mapped, 7, "l2", None, native, lambda *_: held.append(native.memory_used())
        )
    check_whole(found, queries, corpus, 7, "l2")
    assert max(held) - before <= 1 << 20 < corpus.nbytes


def test_memory_does_not_grow_with_the_scores(native_gpu, small_blocks):
    queries, corpus = (ag.random((n, 12), n, device=native_gpu) for n in (200, 6000))
    native_gpu.empty_cache()
    before = native_gpu.memory_used()
    ag.search(queries, corpus, 3)
    assert native_gpu.memory_used() - before < 4 * selections.WORKSPACE


def test_the_workspace_outlives_a_call_that_needs_new_memory(native_gpu, small_blocks, monkeypatch):
    queries, corpus = (ag.random((n, 12), n, device=native_gpu) for n in (20, 4400))
    native_gpu.empty_cache()
    pool, trims = native_gpu._backend._pool, []
    monkeypatch.setattr("anygemm.backends.gpu.pool._IDLE_BYTES", selections.WORKSPACE // 2)
    monkeypatch.setattr(pool, "reserve", 0)
    kept = [ag.search(queries, corpus, 7)]
    monkeypatch.setattr(pool, "trim", trims.append)
    kept += [ag.search(queries, corpus, 7) for _ in range(3)]
    assert not trims


def test_bands_of_queries_share_one_plan(native, small_blocks, monkeypatch):
    monkeypatch.setattr(runtime, "BAND", 20)
    queries, corpus, plans = whole_numbers((100, 12), 1), whole_numbers((4400, 12), 2), set()
    select = native._backend.select
    monkeypatch.setattr(native._backend, "select", lambda *it: plans.add(it[0]) or select(*it))
    found = ag.search(queries, corpus, 7, metric="l2", device=native)
    check_whole(found, queries, corpus, 7, "l2")
    assert [it.shape for it in plans] == [(20, 4400)]


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_the_cpu_without_llvmlite(monkeypatch, metric):
    monkeypatch.setattr(plain, "is_needed", lambda: True)
    queries, corpus = whole_numbers((3, 12), 1), whole_numbers((1100, 12), 2)
    found = ag.search(queries, corpus, 7, metric=metric, device="cpu")
    check_whole(found, queries, corpus, 7, metric)


def test_operands_and_results_in_several_buffers(minimal, monkeypatch):
    monkeypatch.setattr("anygemm.backends.gpu.mode.WORKSPACE", 1 << 16)
    backend = type(minimal._backend)(minimal._backend.adapter, 0, minimal=True)
    backend.largest_array = 1 << 16
    device = ag.Device(backend)
    queries, corpus = whole_numbers((700, 32), 1), whole_numbers((1500, 32), 2)
    there = ag.asarray(corpus, device=device)
    check_whole(ag.search(ag.asarray(queries, device=device), there, 30), queries, corpus, 30)
    check_topk(there, 20)
    check_topk(there.reshape(-1), 20)
    packed = ag.pack(values((64, 2000), 2), format="q8_0", mode="exact", device=device)
    queries = values((2, 64), 1)
    expected = reference.search(queries, packed.numpy().T, 5, "l2", "exact")
    assert_found(ag.search(queries, packed, 5, metric="l2"), expected)


def test_progress_and_ctrl_c(native, monkeypatch):
    monkeypatch.setitem(streaming.REPORTED_FLOPS, native._backend.accelerated, 1)
    queries, corpus = whole_numbers((20, 12), 1), whole_numbers((1000, 12), 2)
    told = []

    def interrupting(*report):
        told.append(report)
        if len(told) == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        runtime.ranked(queries, corpus, 300, "dot", None, native, interrupting)
    *found, _ = runtime.ranked(queries, corpus, 300, "dot", None, native, interrupting)
    check_whole(found, queries, corpus, 300)
    assert told == [(20 * n, 20_000) for n in (256, 512, 256, 512, 768, 1000)]


Q, C = values((2, 32)), values((5, 32))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ag.search(Q, C, 6), ValueError, "k is 6, but the corpus has only 5"),
        (lambda: ag.search(Q, C, -1), ValueError, "negative"),
        (lambda: ag.search(Q, C, 2.0), TypeError, "k must be an integer"),
        (lambda: ag.search(Q, C.T, 1), ValueError, "32 and 5, must be equal"),
        (lambda: ag.search(Q, C[0], 1), ValueError, r"an \(N, D\) corpus"),
        (lambda: ag.search(1.0, C, 1), ValueError, r"\(Q, D\) queries"),
        (lambda: ag.search(Q, C, 1, metric="l1"), ValueError, "metric must be one of 'dot'"),
        (lambda: ag.search(Q, C, 1, mode="tensor"), TypeError, "queries is float32 and corpus"),
        (lambda: ag.search(Q, C.astype(F64), 1, mode="exact"), TypeError, "corpus is float64"),
        (lambda: ag.search(Q, C.astype(int), 1), TypeError, "corpus is int64"),
        (lambda: ag.search(Q, ag.pack(C), 1), ValueError, "pack corpus.T"),
        (lambda: ag.topk(Q, 1, largest=None), TypeError, "largest must be"),
        (lambda: ag.topk(Q, np.array([1, 2])), TypeError, "k must be"),
        (lambda: ag.search(Q, ag.pack(C.T), 1, mode="exact"), ValueError, "packed for 'fast'"),
        (lambda: ag.search(ag.pack(Q), C, 1), TypeError, "queries is an ag.Packed"),
        (
            lambda: ag.search(Q, ag.pack(C.T, device="cpu"), 1, device="webgpu"),
            ValueError,
            "packed for cpu",
        ),
        (lambda: ag.search(Q, np.broadcast_to(C[0], (2**31, 32)), 1), ValueError, "int32"),
        (lambda: ag.topk(Q, 33), ValueError, "k is 33, but the last axis of x"),
        (lambda: ag.topk(1.0, 1), ValueError, "no axes"),
        (lambda: ag.topk(ag.pack(C), 1), TypeError, "x is an ag.Packed"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
