"""The CPU without llvmlite, which has no wheels for Intel Macs or for Windows on Arm."""

import subprocess
import sys
import tomllib

import numpy as np
import pytest
from packaging.requirements import Requirement

import anygemm as ag
from anygemm.backends.cpu import plain
from anygemm.core.modes import MODES
from anygemm.spec import reference
from tests.support.bits import wrong_vectors
from tests.support.helpers import BF16, assert_same, values
from tests.support.paths import ROOT

each_mode = pytest.mark.parametrize("mode", [it for it in MODES if MODES[it].reproducible])


@pytest.fixture(autouse=True)
def _no_llvmlite(monkeypatch):
    monkeypatch.setattr(plain, "is_needed", lambda: True)


@each_mode
def test_vectors(mode):
    assert wrong_vectors("cpu", mode) == []


@each_mode
def test_blocks_batches_and_packed_weights(mode, monkeypatch):
    monkeypatch.setattr(plain, "_SIDE", 4)
    a, b, x = values((2, 9, 40), 1, BF16), values((2, 40, 7), 2, BF16), values(40, 3, BF16)
    c, how = values((2, 9, 7), 4), {"bias": values(7, 5), "beta": -2.0, "mode": mode}
    assert "NumPy reference" in ag.explain(a, b, mode=mode, device="cpu")
    for weight, given in (b, b), (b[0], ag.pack(b[0], mode=mode, device="cpu")):
        out = c.copy()
        ag.matmul(a, given, c=out, out=out, device="cpu", **how)
        assert_same(out, reference.matmul(a, weight, c=c, **how))
    how = {"bias": values(9, 6), "mode": mode, "out_dtype": np.float16}
    assert_same(ag.gemv(a[0], x, device="cpu", **how), reference.gemv(a[0], x, **how))


def test_a_process_that_cannot_import_it():
    text = """if True:
        import sys
        sys.modules["llvmlite"] = None
        import anygemm as ag
        from anygemm.runtime import discovery
        from anygemm.tools.cli import main
        assert main("matmul random:8x9:1 random:9x7:2 --mode fixed --device cpu".split()) == 0
        try:
            discovery.HOST.formula(None)
        except ag.DeviceError as error:
            print(error)
    """
    printed = subprocess.check_output([sys.executable, "-c", text], text=True)
    a, b = reference.random((8, 9), 1), reference.random((9, 7), 2)
    assert ag.digest(reference.matmul(a, b, mode="fixed")) in printed
    assert "needs llvmlite" in printed


@pytest.mark.parametrize(
    ("system", "machine", "has_a_wheel"),
    [
        ("darwin", "x86_64", False),
        ("win32", "ARM64", False),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
    ],
)
def test_pip_asks_for_it_only_where_it_has_a_wheel(system, machine, has_a_wheel):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    (marker,) = (it.marker for it in map(Requirement, listed) if it.name == "llvmlite")
    assert marker.evaluate({"sys_platform": system, "platform_machine": machine}) == has_a_wheel
