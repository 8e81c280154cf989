"""The examples run, and notice a wrong product."""

import runpy

import pytest

import anygemm as ag
from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"
SHORT = ["mlp.py"]


def run(name):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.mark.parametrize("name", SHORT)
def test_an_example_runs(name, native, monkeypatch, capsys):
    monkeypatch.setenv("ANYGEMM_DEVICE", native.id)
    run(name)
    assert f" on {native.id}: " in capsys.readouterr().out


def test_the_demo_reports_every_device(capsys):
    run("demo.py")
    out = capsys.readouterr().out
    assert out.count("GFLOP/s") == len(ag.devices())
    assert all(device.name in out for device in ag.devices())


@pytest.mark.parametrize("name", [*SHORT, "demo.py"])
def test_an_example_checks_itself(name, monkeypatch):
    real = ag.matmul
    monkeypatch.setenv("ANYGEMM_DEVICE", "cpu")
    monkeypatch.setattr(ag, "matmul", lambda a, b, **given: real(a, b, **given | {"alpha": 1.001}))
    with pytest.raises((AssertionError, SystemExit), match=r"Mismatched elements|is wrong"):
        run(name)
