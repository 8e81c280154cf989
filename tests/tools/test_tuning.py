"""`anygemm tune`. Kernels really run, but their times are made up, so that no test is a race."""

import json
import math
import types

import pytest

import anygemm as ag
from anygemm.backends.gpu import families, tables
from anygemm.backends.gpu.families.digit_dots import DigitDots
from anygemm.backends.gpu.families.lanes import Lanes
from anygemm.backends.gpu.families.replay import Replay
from anygemm.backends.gpu.families.tiled import Tiled
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.gpu.family import Limits
from anygemm.backends.gpu.mode import Choice
from anygemm.backends.webgpu.device import WebGpu
from anygemm.backends.wgsl import probe, shaders
from anygemm.core.layout import Layout
from anygemm.core.problem import Numerics, describe
from anygemm.runtime import discovery
from anygemm.spec import reference
from anygemm.tools.bench.subject import Subject
from anygemm.tools.cli import main
from anygemm.tools.tuning import runner, search
from anygemm.tools.tuning.forecast import Forecast
from anygemm.tools.tuning.shortlist import shortlist
from anygemm.tools.tuning.trial import Trial
from tests.support.bits import floats
from tests.support.helpers import assert_close, assert_same, type_for, values
from tests.support.pretending import Pretender, pretend

TUNE = ["tune", "--device", "webgpu", "--shape", "20x24x16"]
ROWS = (1, 2, 4)


@pytest.fixture(scope="module")
def adapter():
    """Apart from the suite's, which no test here may teach anything."""
    return WebGpu(discovery.named("webgpu").adapter, 0)


@pytest.fixture
def backend(adapter, tmp_path, monkeypatch):
    """Three small kernels to choose from, of which the first is built in."""
    monkeypatch.setenv("ANYGEMM_CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(discovery._found, "webgpu", discovery.Found((adapter,)))
    cost = adapter.profile.costs["fast"][Tiny(2)]
    costs = {"fast": [Tiny(1)], "exact": [Tiny(1), Lanes(4, 1)], "fixed": [DigitDots(4, 1, 2, 16)]}
    costs["tensor"] = [Replay(4, 8, 1, 4)]
    costs = {mode: dict.fromkeys(configs, cost) for mode, configs in costs.items()}
    monkeypatch.setattr(adapter, "profile", adapter.profile._replace(costs=costs, units=1))
    knobs = {
        Tiny: {"rows": ROWS},
        Replay: {"bm": (4, 16), "bn": (8,), "tm": (1,), "tn": (4,)},
        Lanes: {"rows": (4,), "unroll": (1, 2)},
        DigitDots: {"rows": (4,), "cols": (1, 2), "lanes": (2,), "teams": (16,)},
    }
    monkeypatch.setattr(adapter, "space", knobs)
    # Real hardware times each candidate twice, which would change the made-up clock.
    monkeypatch.setattr(adapter, "accelerated", False)
    monkeypatch.setattr(Subject, "_arithmetic_speed", lambda _: 1e9)
    monkeypatch.setattr(Subject, "_memory_speed", lambda _: 1e9)
    adapter.reread_tables()
    return adapter


@pytest.fixture
def clock(monkeypatch):
    """Only timed kernels move it. Each takes `clock.seconds(choice)`."""
    clock = types.SimpleNamespace(now=0.0, timed=[], seconds=lambda it: 1e-3 / it.config.tile[0])
    clock.monotonic = lambda: clock.now

    def time(self, choice, product, repeats):
        seconds = clock.seconds(choice) * choice.splits
        clock.now += repeats * seconds
        clock.timed += [choice.config] * repeats
        return [seconds] * repeats

    monkeypatch.setattr(Trial, "_time", time)
    for module in (runner, search):
        monkeypatch.setattr(module, "time", clock)
    return clock


def saved(backend):
    return [entry.kernel for entry in tables.entries(tables.users(backend.table_key))]


def tune(*sizes, **options):
    return runner.run([(1, *(sizes or (20, 24, 16)))], device="webgpu", **options)["rows"]


def test_the_winner_is_shown_saved_and_used(backend, clock, capsys):
    assert main(TUNE) == 0
    out, err = capsys.readouterr()
    before, after = (line.split() for line in out.splitlines() if "tiny" in line)
    assert before == ["20x24x16", "NN", "before", "tiny", "rows=1", "1.00", "ms"]
    assert after == ["after", "tiny", "rows=4", "250.0", "us", "4.00", "3", "of", "3"]
    assert "[0/60] 20x24x16: 1 of 3 kernels" in err

    later = ag.Device(WebGpu(backend.adapter, 0))
    a, b = values((24, 30), 1), values((30, 16), 2)
    plan = ag.explain(a, b, device=later)
    assert f"20x24x16, as tuned in {backend.table_key.path}\nlaunch tiny rows=4" in plan
    assert_close(ag.matmul(a, b, device=later), a, b)


def test_with_real_timers_it_is_never_slower(backend, capsys):
    assert main([*TUNE, "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert 0 < row["after"]["seconds"] <= row["before"]["seconds"]
    assert saved(backend) == [row["after"]["kernel"]]


def test_a_gain_within_the_noise_changes_nothing(backend, clock):
    clock.seconds = lambda it: 1e-3 if it.config == Tiny(1) else 0.99e-3
    (row,) = tune()
    assert row["after"] == row["before"]
    assert saved(backend) == ["tiny rows=1"]


@pytest.mark.parametrize(("accelerated", "timings"), [(False, 1), (True, 2)])
def test_a_slow_candidate_is_dropped_at_once(backend, clock, accelerated, timings):
    backend.accelerated = accelerated
    clock.seconds = lambda it: 4e-3 if it.config == Tiny(4) else 1e-3
    tune()
    assert clock.timed.count(Tiny(4)) == timings < clock.timed.count(Tiny(2))


def test_it_keeps_to_the_budget(backend, clock):
    clock.seconds = lambda it: 0.1
    (row,) = tune(budget=1)
    assert 0 < row["tried"] < row["candidates"]
    assert clock.now <= 1 + 1e-9


def test_an_interrupted_run_keeps_what_it_found(backend, clock):
    def seconds(choice):
        if saved(backend):
            raise KeyboardInterrupt
        return 1e-3 / choice.config.rows

    clock.seconds = seconds
    assert main(TUNE) == 130
    assert saved(backend) in (["tiny rows=2"], ["tiny rows=4"])


@pytest.mark.parametrize(
    ("mode", "old", "new", "reason"),
    [
        ("fast", "col, s3, 4u)", "col, s2, 4u)", "result is wrong"),
        ("fast", "row >= p.m ||", "row > p.m ||", "outside its output"),
        ("fast", "fn main(", "fn main((", "expected"),
        ("exact", "sums + fma(x, y,", "sums * 1.0000001 + fma(x, y,", "float arithmetic"),
    ],
)
def test_a_faulty_candidate_is_never_timed(backend, clock, monkeypatch, mode, old, new, reason):
    render = shaders.source

    def source(kernel, immediates):
        text = render(kernel, immediates)
        return text.replace(old, new) if kernel.config == Tiny(4) else text

    monkeypatch.setattr(shaders, "source", source)
    sound = {kernel: it for kernel, it in backend.pipelines.items() if kernel.config != Tiny(4)}
    monkeypatch.setattr(backend, "pipelines", sound)
    monkeypatch.setattr(backend, "_proofs", probe.Proofs(backend))
    (row,) = tune(21, 24, 16, mode=mode)
    (rejection,) = row["rejected"]
    assert rejection.startswith("tiny rows=4: ")
    assert reason in rejection
    assert Tiny(4) not in clock.timed
    assert saved(backend) == ["tiny rows=2"]
    assert not backend.target.distrusted


@pytest.mark.parametrize("mode", ["exact", "fixed", "tensor"])
def test_tuning_changes_the_kernel_and_no_bit(backend, clock, mode):
    clock.seconds = lambda it: 1e-3 / math.prod(it.config.tile)
    dtype = type_for(mode)
    (row,) = tune(12, 40, 36, mode=mode)
    assert row["after"]["kernel"] != row["before"]["kernel"]
    a, b, device = (
        floats((12, 44), 1, dtype=dtype),
        floats((44, 36), 2, dtype=dtype),
        ag.Device(backend),
    )
    assert row["after"]["kernel"] in ag.explain(a, b, mode=mode, device=device)
    expected = reference.matmul(a, b, mode=mode, out_dtype=dtype)
    assert_same(ag.matmul(a, b, mode=mode, device=device), expected)


def test_tensor_cores_that_fail_the_probe_are_not_tuned(backend, clock, monkeypatch):
    pretend(backend, monkeypatch, faulty=[Pretender(8, 16, 1, 4)])
    monkeypatch.setattr(backend, "target", backend.target)
    monkeypatch.setattr(backend, "space", {Pretender: backend.space[Replay]})
    (row,) = tune(12, 40, 36, mode="tensor", dtype="float16")
    assert set(clock.timed) == {Replay(8, 8, 1, 4)}
    assert (row["candidates"], row["rejected"]) == (1, [])
    assert saved(backend) == [str(Replay(8, 8, 1, 4))]


def test_one_column_in_exact_tunes_gemv_too(backend, clock):
    clock.seconds = lambda it: 1e-3 / it.config.step
    rows = tune(20, 100, 1, mode="exact")
    assert [row["call"] for row in rows] == ["matmul", "gemv"]
    assert saved(backend)[0] == "lanes rows=4 unroll=2"


def shortlist_for(adapter, m, k, n, mode="fast", gemv=False):
    layouts = (Layout.dense("float32", shape) for shape in ((m, k), (k, n), (m, n)))
    return shortlist(adapter, describe(*layouts, None, None, Numerics(mode, gemv=gemv), False))


def test_every_family_is_searched_and_only_within_the_limits(minimal):
    work = [(512, 512, 512), (2, 512, 512), (512, 512, 1)]
    work = [(*sizes, mode) for sizes in work for mode in ("fast", "exact", "fixed", "tensor")]
    work.append((512, 512, 1, "exact", True))
    configs = {it.config for each in work for it in shortlist_for(minimal._backend, *each)}
    assert set(map(type, configs)) == {it for it in families.space("wgsl") if not it.decodes}
    space = minimal._backend.space
    assert all(it.fits(Limits()) and families.parse(str(it), space) == it for it in configs)


def test_the_forecast_finds_a_smooth_optimum_in_a_tenth_of_the_space(adapter):
    choices = shortlist_for(adapter, 512, 512, 512)
    best = Choice(Tiled(32, 64, 8, 4, 8))
    assert best in choices

    def seconds(config):
        if not isinstance(config, Tiled):
            return 5.0
        knobs = ("bm", "bn", "bk", "tm", "tn")
        gaps = (math.log2(getattr(config, it) / getattr(best.config, it)) for it in knobs)
        return 1 + 0.1 * sum(gap**2 for gap in gaps)

    forecast, found = Forecast(choices), []
    for _ in range(len(choices) // 10):
        for choice in forecast.take(1):
            found.append(seconds(choice.config))
            forecast.observe(choice, found[-1])
    assert min(found) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--device", "cpu"], "only a GPU's kernels"),
        (["--shape", "4x4"], "MxKxN"),
        (["--shape", "4096x4096x4096"], "raise --budget"),
        (["--shape", "999999x999999x999999"], "too large"),
        (["--budget", "0"], "positive"),
        (["--budget", "nan"], "positive"),
        (["--dtype", "float64"], "float64"),
        (["--mode", "quick"], "mode must be"),
        (["--layout", "N"], "layout must be"),
    ],
)
def test_a_mistake_gets_one_line(backend, words, message, capsys):
    assert main([*TUNE, *words]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not backend.table_key.path.exists()


def test_it_stops_before_the_work_if_it_could_not_save(backend, tmp_path, monkeypatch, capsys):
    path = backend.table_key.path
    path.parent.mkdir()
    path.write_text('{"version": 2}')
    assert main(TUNE) == 1
    monkeypatch.setenv("ANYGEMM_CACHE_DIR", str(path))
    assert main(TUNE) == 1
    newer, unwritable = capsys.readouterr().err.splitlines()
    assert "newer release" in newer
    assert "cannot write" in unwritable
    assert path.read_text() == '{"version": 2}'
