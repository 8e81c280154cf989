"""PyTorch's own catalogue of ops: enough of it runs in a strict block, and none of it wrongly."""

import runpy

from tests.support.paths import ROOT
from tests.support.torch_helpers import torch


def test_most_opinfos_agree_with_pytorch_and_the_rest_are_refused():
    script = runpy.run_path(str(ROOT / "benchmarks" / "opinfos.py"))
    verdicts = {name: script["survey"](name, most=2)[0] for name in script["OPINFOS"]}
    assert not {name: it for name, it in verdicts.items() if it.startswith(("WRONG", "FAILED"))}
    assert list(verdicts.values()).count("agrees") >= 560, torch.__version__
