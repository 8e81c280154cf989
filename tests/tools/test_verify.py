"""`anygemm verify`."""

import json

import numpy as np
import pytest

from anygemm.backends.cpu.device import Cpu
from anygemm.backends.gpu import tables
from anygemm.backends.webgpu.device import WebGpu
from anygemm.backends.wgsl import shaders
from anygemm.core.modes import MODES
from anygemm.runtime import discovery
from anygemm.spec import vectors
from anygemm.tools import verification
from anygemm.tools.cli import main


@pytest.fixture(autouse=True)
def without_pytorch(monkeypatch):
    """tests/torch/test_vectors.py checks what the command does with it."""
    monkeypatch.setattr(verification, "find_spec", lambda _: None)


@pytest.fixture
def fresh(monkeypatch):
    """The adapter with no compiled kernel, in the place of the one that other tests use."""
    backend = WebGpu(discovery.named("webgpu").adapter, 0)
    monkeypatch.setitem(discovery._found, "webgpu", discovery.Found((backend,)))
    return backend


def only(monkeypatch, *families):
    monkeypatch.setattr(verification, "families", lambda _: families)


def report(capsys, status, *arguments):
    assert main(["verify", "--json", *arguments]) == status
    return json.loads(capsys.readouterr().out)


def test_the_table_names_the_adapter_and_driver(capsys):
    assert main(["verify", "--device", "cpu"]) == 0
    table, progress = capsys.readouterr()
    assert discovery.HOST.name in table
    assert discovery.HOST.driver in table
    assert table.endswith("is right.\n")
    assert all(f"cpu {mode} automatic" in progress for mode in MODES)


def test_one_mode_alone(capsys):
    found = report(capsys, 0, "--device", "cpu", "--mode", "fixed")
    assert {row["mode"] for row in found["results"]} == {found["mode"]} == {"fixed"}
    assert main(["verify", "--device", "cpu", "--mode", "fast"]) == 0
    assert capsys.readouterr().out.endswith("fast is within its bound.\n")
    assert main(["verify", "--mode", "quick"]) == 1
    assert "not 'quick'" in capsys.readouterr().err


@pytest.mark.long
def test_every_config_of_a_gpu_is_run(native_gpu, capsys):
    rows = report(capsys, 0, "--device", native_gpu.id)["results"]
    assert all(row["right"] and not row["wrong"] for row in rows)
    for mode in MODES:
        ran = {config for row in rows if row["mode"] == mode for config in row["configs"]}
        assert ran >= set(map(str, native_gpu._backend.configs(mode)))


def test_the_flag_asks_for_every_type_layout_and_vector():
    backend = discovery.named("webgpu")
    for mode, family in ("fast", "axpy"), ("exact", "tiny"):
        configs = [config for config in backend.configs(mode) if config.family == family]
        quick, whole = (list(verification.checks(backend, mode, family, x)) for x in (False, True))
        assert {check.config for check in quick} == set(configs)
        assert not any(getattr(check.case, "long", False) for check in quick)
        for config in configs:
            cases = [check.case for check in whole if check.config == config]
            assert set(cases) >= {vector for vector in vectors.load() if vector.mode == mode}
            assert {(x.type, x.layout) for x in cases if isinstance(x, verification.Seeded)} >= {
                (name, layout) for name in backend.dtypes for layout in ("NN", "NT", "TN", "TT")
            }


def test_a_tuned_kernel_is_checked_and_its_table_named(fresh, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYGEMM_CACHE_DIR", str(tmp_path))
    work = tables.Work("fast", "matmul", ("float32", "float32"), "NN", (1, 64, 64, 64))
    tables.record(fresh.table_key, tables.Entry(work, "tiny rows=4", 1, False, 1.0), bool)
    only(monkeypatch, ("fast", "tiny"))
    found = report(capsys, 0, "--device", "webgpu")
    assert found["results"][0]["configs"] == ["tiny rows=2", "tiny rows=4"]
    [device] = [device for device in found["devices"] if device["checked"]]
    assert device["tuning"] == {str(fresh.table_key.path): 1}


def test_the_json_is_a_whole_report(capsys, monkeypatch):
    monkeypatch.setenv("ANYGEMM_MEMORY_LIMIT", "1GiB")
    monkeypatch.setenv("NVIDIA_API_KEY", "private")
    monkeypatch.setitem(discovery._found, "cuda", discovery.Found((), "no driver"))
    only(monkeypatch, ("fast", "automatic"))
    found = report(capsys, 0, "--device", "cpu")
    assert found["passed"] is True
    assert found["versions"]["numpy"] == np.__version__
    assert found["versions"]["anygemm"] in found["system"]
    assert "wgpu" in found["versions"]
    assert found["missing"] == {"cuda": "no driver"}
    assert found["environment"]["ANYGEMM_MEMORY_LIMIT"] == "1GiB"
    assert "private" not in json.dumps(found)
    adapter = discovery.named("webgpu").adapter
    assert found["devices"][0]["limits"] == dict(adapter.limits)
    assert set(found["devices"][0]["features"]) == set(adapter.features)
    released = {"device", "adapter", "driver", "mode", "kernel", "right", "wrong", "error"}
    assert found["results"][0].keys() >= released | {"warnings"}


def test_a_fast_kernel_that_narrows_its_operands_is_caught(fresh, capsys, monkeypatch):
    source, config = shaders.source, "axpy rows=1 width=64 depth=4 unroll=2"

    def narrowed(kernel, *arguments):
        """As a driver would that takes TF32 for float32, in a kernel that no family starts with."""
        text = source(kernel, *arguments)
        ten_bits = "fma(bitcast<vec4f>(bitcast<vec4u>(x) & vec4u(0xffffe000u)), y, sums)"
        return text.replace("fma(x, y, sums)", ten_bits) if str(kernel.config) == config else text

    monkeypatch.setattr(shaders, "source", narrowed)
    only(monkeypatch, ("fast", "axpy"))
    found = report(capsys, 1, "--device", "webgpu")
    [failure] = found["results"][0]["failures"]
    assert found["passed"] is False
    assert found["results"][0]["wrong"] == [failure["case"]]
    assert failure["config"] == config
    assert any(config in line for line in failure["launches"])
    got, want = (float(failure[key].split()[0]) for key in ("found", "expected"))
    assert failure["tolerance"] < abs(got - want) < 0.1
    assert len(failure["index"]) == 2


def test_a_launch_that_the_driver_skips_is_caught(fresh, capsys, monkeypatch):
    only(monkeypatch, ("fast", "tiny"))
    report(capsys, 0, "--device", "webgpu")  # The pool now holds right answers.
    monkeypatch.setattr(fresh, "launch", lambda *_: None)
    fresh.forget_programs()
    [row] = report(capsys, 1, "--device", "webgpu")["results"]
    assert (row["right"], len(row["wrong"])) == (0, 2)


@pytest.mark.parametrize("fault", ["one bit", "exception"])
def test_a_fault_is_named_and_fails_the_command(capsys, monkeypatch, fault):
    run = Cpu.run

    def faulty(self, problem, buffers):
        run(self, problem, buffers)
        if (problem.m, problem.k, problem.n) == (65, 17, 63):
            if fault == "exception":
                raise RuntimeError("the driver gave up")
            buffers["out"].view("u4")[100] ^= 1

    monkeypatch.setattr(Cpu, "run", faulty)
    only(monkeypatch, ("exact", "automatic"))
    assert main(["verify", "--device", "cpu"]) == 1
    expected = {
        "exception": "the driver gave up (exact matmul: seeded 65x17x63)",
        "one bit": "wrong: exact matmul: seeded 65x17x63: element [1, 37] is",
    }
    assert expected[fault] in capsys.readouterr().out
