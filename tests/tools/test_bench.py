"""The benchmark: its sizes, its checks and its report. No test depends on a time."""

import json
import math
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import anygemm as ag
from anygemm import api
from anygemm.core.dtypes import FLOATS, NUMPY
from anygemm.core.quantised import ENCODINGS
from anygemm.runtime import discovery
from anygemm.spec import reference
from anygemm.tools.bench import drawing, plot, quantised, report, runner, suite, timing
from anygemm.tools.bench.check import Sample
from anygemm.tools.bench.subject import CLASSIC, Subject, sharp_softmax
from anygemm.tools.bench.suite import Case, Operands
from anygemm.tools.cli import main
from tests.support.quantised import expanded


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Small products, few repeats and a small scratch matrix."""
    monkeypatch.setattr(runner, "_PASS_SECONDS", 1e-4)
    monkeypatch.setattr("anygemm.tools.bench.figures._SECONDS", 1e-5)
    monkeypatch.setattr(runner, "_RANDOM_SECONDS", 1e-5)
    monkeypatch.setattr(runner, "THOROUGH", timing.Effort(1, 1, 1e-9))
    monkeypatch.setattr(runner, "BRIEF", timing.Effort(1, 1, 1e-9))
    for module in ("subject", "peer"):
        monkeypatch.setattr(f"anygemm.tools.bench.{module}.SCRATCH", (64, 256))


def host(case):
    operands = case.operands(lambda shape, seed, t: reference.random(shape, seed).astype(NUMPY[t]))
    return operands, Sample(case, operands, np.asarray)


def run(capsys, *words):
    status = main(["bench", *map(str, words)])
    return status, *capsys.readouterr()


@pytest.mark.parametrize("case", suite.standard().values(), ids=lambda case: case.name)
def test_shrinking_keeps_a_shapes_character(case):
    small = case.shrink(lambda it: it.flops <= 1e7)
    assert 1e7 / 20 < small.flops <= 1e7
    assert small.scaled
    assert case.shrink(lambda _: True) == case
    for axis in "mkn":
        before, after = getattr(case, axis), getattr(small, axis)
        assert (before % 4 == 0) == (after % 4 == 0)
        assert after == before or before > 16
    assert small.m == small.n or case.m != case.n


def test_the_suite_fits_a_small_binding(monkeypatch):
    subject = Subject(discovery.HOST, "fast")
    monkeypatch.setattr(discovery.HOST, "largest_array", 1 << 16)
    for case in suite.standard().values():
        case = case.shrink(lambda it: subject.fits(it, math.inf))
        a, b, _ = host(case)[0]
        assert max(a.nbytes, b.nbytes, (a @ b).nbytes) <= 1 << 16


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "case",
    [
        Case("ragged", 61, 33, 47, layout="TN"),
        Case("stack", 9, 20, 5, batch=7, layout="NT"),
        Case("long", 5, 2**18, 5),
        Case("gelu", 20, 24, 20, gelu=True),
    ],
    ids=lambda case: case.name,
)
def test_the_check_passes_the_right_result_and_no_other(case, dtype):
    case = case._replace(dtype=dtype)
    (a, b, bias), sample = host(case)
    result = ag.matmul(a, b, bias=bias, activation="gelu" if case.gelu else None, device="cpu")
    assert sample.matches(sample.outputs(result), "fast")
    assert not sample.matches(sample.outputs(np.zeros_like(result)), "fast")
    assert not sample.is_close(sample.outputs(np.zeros_like(result)), narrow_sums=True)
    for last in (result.flat[-1] + math.sqrt(case.k) / 4, np.nan):
        result.flat[-1] = last
        assert not sample.matches(sample.outputs(result), "fast")


def test_the_check_sees_narrowed_operands():
    (a, b, _), sample = host(Case("square", 64, 64, 64))
    narrowed = ag.matmul(a.astype("f2"), b.astype("f2"), out_dtype="f4", device="cpu")
    assert not sample.is_close(sample.outputs(narrowed))


@pytest.mark.parametrize("gemv", [False, True])
def test_the_exact_check_sees_one_bit(gemv):
    (a, b, _), sample = host(Case("exact", 20, 100, 1 if gemv else 20, gemv=gemv))
    result = reference.gemv(a, b[:, 0]) if gemv else reference.matmul(a, b)
    assert sample.matches(sample.outputs(result), "exact")
    result.view(np.uint32).flat[-1] ^= 1
    assert not sample.matches(sample.outputs(result), "exact")


def test_the_exact_check_flushes_partial_sums():
    a, b = np.float32([[1.5, -1, 1]]) * np.float32(2.0**-126), np.ones((3, 1), np.float32)
    sample = Sample(Case("tiny", 1, 3, 1), Operands(a, b), np.asarray)
    assert sample.matches(np.float32([[2.0**-126]]), "exact")
    assert not sample.matches(np.float32([[1.5 * 2.0**-126]]), "exact")


def test_the_sharp_softmax_reaches_the_subnormals():
    weights = sharp_softmax((8, 4096))
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
    assert 5e-41 < weights.min() < 2e-40


@pytest.mark.parametrize(
    ("mode", "dtype"), [("fast", "bfloat16"), ("exact", "float32"), ("tensor", "bfloat16")]
)
def test_the_whole_suite(capsys, mode, dtype):
    status, out, err = run(capsys, "--device", "cpu", "--mode", mode, "--dtype", dtype, "--json")
    found = json.loads(out)
    rows = found["rows"]
    assert (status, found["wrong"], found["peer_dtype"]) == (0, [], "float32")
    assert len(found["figures"]) == (3 if mode == "fast" else 0)
    assert len(err.splitlines()) == len(rows) + len(found["figures"])
    assert len(rows) > 5
    assert all(row["scaled"] for row in rows)
    assert all(
        (row["packed"] is None) == (row["batch"] > 1 or row["name"] == "gemv") for row in rows
    )
    ratios = [row["peer"]["seconds"] / row["ours"]["seconds"] for row in rows]
    assert found["summary"]["minimum"] == min(ratios)
    assert found["summary"]["geometric_mean"] == pytest.approx(math.prod(ratios) ** (1 / len(rows)))


def test_the_draw_covers_all_kinds_of_shape():
    cases = drawing.draw(400, 1)
    assert cases[:50] == drawing.draw(50, 1)
    assert not set(cases) & set(drawing.draw(50, 2))
    assert {case.layout for case in cases} == set(suite.LAYOUTS)
    assert 100 < sum(case.batch > 1 for case in cases) < 170
    assert 2**35 < max(case.flops for case in cases) <= 2**37
    for sizes in zip(*((case.m, case.k, case.n) for case in cases), strict=True):
        assert (min(sizes), max(sizes) > 2**19) == (1, True)
        assert sum(size % 2 for size in sizes if size > 8) > 50
        assert sum(size % 8 == 0 for size in sizes) > 120


def test_a_shape_that_does_not_fit_changes_no_other():
    def fits(case):
        return case.flops < 1e8

    for free, bound in zip(drawing.draw(60, 0), drawing.draw(60, 0, fits=fits), strict=True):
        assert fits(bound)
        assert (free == bound) == fits(free)
    assert len(drawing.draw(3, 0, fits=lambda _: False)) == 3


def test_random_shapes(capsys):
    words = "--device", "cpu", "--random", 21, "--seed", 7
    status, out, _ = run(capsys, *words, "--json")
    found = json.loads(out)
    assert (status, len(found["rows"]), found["seed"], found["figures"]) == (0, 21, 7, [])
    for field, clock in ("percentiles", "seconds"), ("loop_percentiles", "loop_seconds"):
        ratios = sorted(row["peer"][clock] / row["ours"][clock] for row in found["rows"])
        assert list(found["summary"][field].values()) == pytest.approx(
            [ratios[at] for at in (1, 5, 10, 15, 19)]
        )
    assert report.shown(found)[0]["ratio"] == found["summary"]["minimum"]
    assert {"percentile", "worst"} <= set(run(capsys, *words)[1].split())


def test_compiling_ahead_leaves_no_kernel_for_the_products():
    subject = Subject(discovery.named("webgpu"), "fast")
    case = Case("odd", 37, 21, 3, batch=2, layout="TT", dtype="float16")
    a, b, _ = subject.operands(case)
    subject.compile([case])
    compiled = set(subject.backend.pipelines)
    ag.matmul(a, b)
    assert set(subject.backend.pipelines) == compiled


@pytest.mark.parametrize(("on_host", "on_device"), [(1, 10), (10, 1)])
def test_a_loop_gets_the_slower_of_host_and_device(monkeypatch, on_host, on_device):
    now = busy_until = 0

    def work():
        nonlocal now, busy_until
        now += on_host
        busy_until = max(now, busy_until) + on_device

    def wait():
        nonlocal now
        now = max(now, busy_until)

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now * 1e-6))
    found = timing.loop_seconds(work, wait, on_device * 1e-6, timing.Effort(1, 3, 1e-3))
    assert found == pytest.approx(10e-6, rel=0.01)
    assert now < 3100


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_seeded_weight_is_sane_and_has_its_blocks_values(name):
    weight = quantised.seeded(name, 256, 300)
    values = expanded(name, weight.whole().data)
    assert np.array_equal(values, weight.values[weight.columns].T)
    assert 1e-3 < values.std() < 10
    assert len(np.unique(values, axis=1).T) == 257


@pytest.mark.parametrize("rounds", [False, True])
def test_fast_may_or_may_not_round_a_quantised_weight(rounds):
    case = Case("rounding", 8, 512, 300, layout="NT", dtype="bfloat16", format="q8_0")
    a, b, _ = operands = Subject(discovery.HOST, "fast").operands(case)
    sample = Sample(case, operands, ag.Array.numpy)
    values = (
        b.numpy() if rounds else expanded("q8_0", quantised.seeded("q8_0", 512, 300).whole()[0])
    )
    result = (a.numpy().astype("f4") @ values.astype("f4")).astype(a.dtype)
    assert sample.matches(sample.outputs(result), "fast")
    assert not sample.matches(sample.outputs(np.roll(result, 1, axis=1)), "fast")


@pytest.mark.parametrize(
    ("mode", "own"), [("fast", []), pytest.param("tensor", ["fast"], marks=pytest.mark.long)]
)
def test_quantised_weights(capsys, monkeypatch, mode, own):
    real, formats = api.matmul, set()

    def noting(a, b, **keywords):
        formats.add(getattr(b, "format", None))
        return real(a, b, **keywords)

    monkeypatch.setattr(api, "matmul", noting)
    monkeypatch.setattr(suite, "quantised", lambda dtype, real=suite.quantised: real(dtype)[:3])
    words = "--device", "cpu", "--mode", mode, "--format", "Q4_K", "--format", "mxfp4"
    status, out, _ = run(capsys, *words, "--json")
    rows = json.loads(out)["rows"]
    assert (status, formats) == (0, {None, "q4_k", "mxfp4"})
    assert [row["format"] for row in rows] == ["q4_k"] * 3 + ["mxfp4"] * 3
    assert [row["m"] for row in rows[:3]] == [1, 16, 64]
    assert all(list(row["own"]) == ["expanded", *own] for row in rows)
    status, out, _ = run(capsys, *words, "--shape", "2x256x8")
    assert (status, "expanded" in out, "mxfp4, 2x256x8" in out) == (0, True, True)


def test_the_cache_is_emptied_on_the_threads_that_multiply(monkeypatch):
    monkeypatch.setattr(Subject, "_memory_speed", lambda _: 1e12)
    subject, used = Subject(discovery.HOST, "fast", runner.THOROUGH), []
    subject._sweeps = {name: partial(used.append, name) for name in subject._sweeps}
    for dtype, wanted in ("float32", "fast"), ("bfloat16", "exact"):
        operands = subject.operands(case := Case("row", 1, 256, 64, dtype=dtype))
        assert subject.time(case, operands, Sample(case, operands, ag.Array.numpy))["correct"]
        assert set(used) == {wanted}
        used.clear()


def test_classic_kernels_with_a_cold_cache(monkeypatch):
    monkeypatch.setattr(Subject, "_memory_speed", lambda _: 1e12)
    monkeypatch.setattr(Subject, "_arithmetic_speed", lambda _: 1e12)
    found = runner.run([(33, 20, 40)], device="webgpu", classic=True)
    (row,) = found["rows"]
    assert (found["cold_cache"], found["wrong"], found["figures"]) == (True, [], [])
    assert list(row["classic"]) == list(CLASSIC)
    assert set(CLASSIC.values()) <= {it.config for it in discovery.named("webgpu").pipelines}


def test_a_kernel_that_writes_nothing_fails_the_run(capsys, monkeypatch):
    real = api.matmul

    def idle_if_packed(a, b, **keywords):
        return None if isinstance(b, ag.Packed) else real(a, b, **keywords)

    monkeypatch.setattr(api, "matmul", idle_if_packed)
    status, out, err = run(capsys, "--device", "cpu", "--shape", "8x8x8")
    assert status == 1
    assert out.count("WRONG") == 1
    assert err.splitlines()[-1] == "anygemm: wrong results: 8x8x8 (packed)"


def test_a_wrong_result_has_no_ratio():
    right, wrong = ({"seconds": 1.0, "correct": it} for it in (True, False))
    assert report.ratio(right, {"seconds": 3.0, "correct": True}) == 3
    assert report.ratio(wrong, right) is report.ratio(right, wrong) is None
    assert report.summarise([{"name": "x", "ratio": None}]) is None


def test_the_table_and_the_plot(capsys, tmp_path):
    shapes = ["--shape", "128x128x128", "--shape", "1x64x32"]
    status, out, _ = run(capsys, "--device", "cpu", *shapes, "--plot", tmp_path / "p.png")
    assert status == 0
    square, row = (next(it for it in out.splitlines() if it.startswith(s)) for s in shapes[1::2])
    assert "FLOP/s" in square
    assert "GB/s" in row
    assert [path.read_bytes()[:4] for path in tmp_path.iterdir()] == [b"\x89PNG"]


def test_a_batch_and_a_layout(capsys):
    words = "--device", "cpu", "--layout", "NT", "--shape", "8x16x24x32", "--json"
    status, out, _ = run(capsys, *words)
    (row,) = json.loads(out)["rows"]
    assert (status, report.sizes(row), row["ours"]["correct"]) == (0, "8 of 16x24x32 NT", True)


def test_saved_json_can_be_drawn_whatever_the_device_is_called(capsys, tmp_path):
    found = json.loads(run(capsys, "--device", "cpu", "--shape", "8x8x8", "--json")[1])
    plot.draw(found | {"device_name": r"$\nosuch$"}, tmp_path / "p.svg")
    assert r"$\nosuch$" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("--shape 8x8", "8x8"),
        ("--shape 0x8x8", "positive"),
        ("--layout XX", "XX"),
        ("--random 0", "--random"),
        ("--random 5 --shape 8x8x8", "--shape"),
        ("--seed 1", "--random"),
        ("--format q3_k", "q4_k"),
        ("--format q4_k --shape 1x288x8", "multiple of 256"),
        ("--format q4_0 --shape 2x1x32x8", "one matrix"),
        ("--format q4_0 --mode fixed", "--mode exact"),
        ("--format q4_0 --random 5", "--random"),
        ("--dtype int8", "int8"),
        ("--mode quick", "quick"),
        ("--mode exact --dtype float64", "float64"),
        ("--mode tensor --dtype float32", "both float16 or both bfloat16"),
        ("--device cpu --classic", "GPUs"),
        ("--device webgpu --classic --mode exact", "fast"),
        ("--device webgpu --dtype float64", "float64"),
        ("--plot p.txt", "p.txt"),
        ("--plot nowhere/p.png", "nowhere"),
    ],
)
def test_a_mistake_is_refused_before_the_run(capsys, words, hint):
    status, out, err = run(capsys, *words.split())
    assert (status != 0, out, err.count("\n")) == (True, "", 1)
    assert hint in err


def test_plot_without_matplotlib(capsys, monkeypatch):
    monkeypatch.delattr("anygemm.tools.bench.plot")
    monkeypatch.delitem(sys.modules, "anygemm.tools.bench.plot")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, out, err = run(capsys, "--plot", "p.png")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "pip install matplotlib" in err


class HostEvent:
    """Stands in for a CUDA event."""

    def __init__(self, *, enable_timing):
        assert enable_timing

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.at - self.at)


@pytest.mark.long
@pytest.mark.parametrize(
    ("mode", "dtype"),
    [("fast", "float32"), ("fast", "float16"), ("fast", "bfloat16"), ("exact", "float16")],
)
def test_the_pytorch_peer_multiplies_the_same_data(monkeypatch, mode, dtype):
    import torch

    from anygemm.tools.bench import cublas

    monkeypatch.setattr(cublas, "_CHUNK", 1000)
    monkeypatch.setattr(cublas, "SCRATCH", (64, 256))
    for seed in (0, 1, 2**32 - 1):
        made = cublas.random((50, 70), seed, "cpu").numpy()
        assert made.tobytes() == reference.random((50, 70), seed).tobytes()

    monkeypatch.setattr(torch.cuda, "Event", HostEvent)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(runner, "_gpu_peer", lambda *_: cublas.CuBlas("cpu", True, runner.THOROUGH))
    found = runner.run(device="cpu", dtype=dtype, mode=mode)
    assert (found["peer"], found["wrong"]) == ("cuBLAS", [])
    assert any(row["numpy"] for row in found["rows"])
    fused = any("gelu" in row["name"] for row in found["rows"])
    assert fused == (mode == "fast" and dtype != "float32")
    assert runner.run(device="cpu", dtype=dtype, mode=mode, formats=["q5_k"])["wrong"] == []


def test_loops_come_after_every_sides_single_calls(monkeypatch):
    from anygemm.tools.bench import peer, runner, subject

    order = []
    for side in subject, peer:
        monkeypatch.setattr(side, "median_seconds", lambda measure, *_: single(measure))
        monkeypatch.setattr(side, "loop_seconds", lambda *_: order.append("loop") or 2.0)

    def single(measure):
        order.append("single")
        return measure(1)[0]

    (row,) = runner.run([(8, 8, 8)], device="cpu")["rows"]
    assert order == ["single"] * 3 + ["loop"] * 3
    assert row["ours"]["loop_seconds"] == row["peer"]["loop_seconds"] == 2.0
