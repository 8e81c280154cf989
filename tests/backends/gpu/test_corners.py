"""The probe of native kernels tells the contract from its near misses."""

import json

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu import corners, tables
from anygemm.backends.webgpu.device import WebGpu
from anygemm.runtime import discovery
from anygemm.spec import reference, tensor
from anygemm.tools.cli import main
from tests.support.helpers import BF16, F32, assert_same
from tests.support.pretending import Pretender, pretend
from tests.support.tensor import operands


def cut_with(rounding, terms):
    """`tensor._cut` with another rounding, for the terms or else for their total."""
    cut, calls = tensor._cut, iter(range(1 << 30))

    def changed(x, place):
        is_total = next(calls) % 3 == 2
        if is_total == terms:
            return cut(x, place)
        return np.ldexp(rounding(np.ldexp(x, -place)), place)

    return changed


NEAR_MISSES = {
    "steps of 8": lambda: {"STEP": 8},
    "steps of 32": lambda: {"STEP": 32},
    "Ampere's steps of 8 with 24 bits": lambda: {"STEP": 8, "_KEPT_BITS": 24},
    "26 bits": lambda: {"_KEPT_BITS": 26},
    "terms to nearest": lambda: {"_cut": cut_with(np.rint, terms=True)},
    "terms downwards": lambda: {"_cut": cut_with(np.floor, terms=True)},
    "total to nearest": lambda: {"_cut": cut_with(np.rint, terms=False)},
}


def model(a, b):
    return reference.matmul(a, b, mode="tensor")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("miss", NEAR_MISSES)
def test_a_near_miss_is_rejected(miss, dtype, monkeypatch):
    assert corners.passes(model, dtype)
    for name, value in NEAR_MISSES[miss]().items():
        monkeypatch.setattr(tensor, name, value)
    assert not corners.passes(model, dtype)


SMALL, LARGE = Pretender(4, 8, 1, 4), Pretender(8, 16, 1, 4)
A, B = operands(8, 48, 8, 1, BF16, "wide")


@pytest.fixture
def backend(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYGEMM_CACHE_DIR", str(tmp_path))
    fresh = WebGpu(discovery.named("webgpu").adapter, 0)
    monkeypatch.setitem(discovery._found, "webgpu", discovery.Found((fresh,)))
    return fresh


def check_product():
    assert_same(ag.matmul(A, B, mode="tensor", out_dtype=F32, device="webgpu"), model(A, B))


def explained():
    return ag.explain(A, B, mode="tensor", device="webgpu")


@pytest.mark.parametrize("honest", [True, False])
def test_a_device_is_native_only_if_its_kernel_passes(backend, honest, monkeypatch):
    pretend(backend, monkeypatch, **{"honest" if honest else "faulty": [SMALL]})
    check_product()
    assert backend.target.distrusted == (set() if honest else {SMALL})
    assert f"tensor mode: {'native' if honest else 'replayed'}" in explained()


def test_explain_gives_the_verdict_on_the_kernel_that_it_chose(backend, monkeypatch):
    pretend(backend, monkeypatch, honest=[SMALL], faulty=[LARGE])
    assert "tensor mode: replayed" in explained()


def test_a_tuned_entry_whose_kernel_fails_is_neither_used_nor_named(backend, monkeypatch):
    pretend(backend, monkeypatch, faulty=[SMALL])
    work = tables.Work("tensor", "matmul", ("bfloat16",) * 2, "NN", (1, 8, 48, 8))
    tables.record(backend.table_key, tables.Entry(work, str(SMALL), 1, False, 1.0), bool)
    assert "(built in)\nlaunch replay bm=8 bn=8 " in explained()
    check_product()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ag.OutOfMemoryError])
def test_a_probe_that_is_cut_short_decides_nothing(backend, error, monkeypatch):
    def download(_):
        raise error

    pretend(backend, monkeypatch, faulty=[SMALL])
    with monkeypatch.context() as patch:
        patch.setattr(backend, "download", download)
        with pytest.raises(error):
            explained()
    assert not backend.target.distrusted
    check_product()


def test_verify_does_not_credit_a_kernel_with_the_replay_s_results(backend, monkeypatch, capsys):
    pretend(backend, monkeypatch, faulty=[SMALL])
    assert main(["verify", "--device", "webgpu", "--mode", "tensor", "--json"]) == 0
    [row] = [
        it for it in json.loads(capsys.readouterr().out)["results"] if it["kernel"] == "replay"
    ]
    assert row["configs"] == ["replay bm=8 bn=8 tm=1 tn=4"]
    assert row["warnings"] == ["the tensor cores fail the probe, so this kernel is not used"]
