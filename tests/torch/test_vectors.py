"""The recorded bits of a block's ops, and that no op lacks them."""

import json
import warnings

import pytest

from anygemm.tools import verification
from anygemm.tools.cli import main
from anygemm.torch import reproducible, schemas, vectors
from anygemm.torch.block import Block
from anygemm.torch.rules.moves import PORTABLE
from anygemm.torch.rules.table import RULES
from anygemm.torch.vectors.cases import tensors
from tests.support.torch_helpers import everywhere, torch

#: transformers defines it, so tests/torch/test_families.py holds it to the bits of `_grouped_mm`.
FOREIGN = {("transformers::grouped_mm_fallback", "contractions")}


@everywhere
@pytest.mark.parametrize("topic", vectors.topics())
def test_each_vector_gives_its_digest(topic, place):
    assert {str(it): it.run(place) for it in vectors.load(topic)} == vectors.recorded(topic)


def test_verify_runs_them_and_names_a_wrong_one(monkeypatch, capsys):
    def verify(status, *more):
        assert main(["verify", "--device", "cpu", "--mode", "exact", "--json", *more]) == status
        return json.loads(capsys.readouterr().out)["results"]

    monkeypatch.setattr(verification, "families", lambda _: [])
    monkeypatch.setattr(vectors, "topics", lambda: ["moves"])
    (row,) = verify(0)
    exact = [name for name in vectors.recorded("moves") if name.endswith(" exact")]
    assert (row["kernel"], row["right"]) == ("torch", len(exact))
    monkeypatch.setitem(vectors.recorded("moves"), "ranks: float32 exact", "0" * 16)
    assert verify(1)[0]["wrong"] == ["moves: ranks: float32 exact"]
    assert verify(0, "--no-torch") == []


def base(name):
    return name.partition(".")[0].removesuffix("_")


def origin(name, run):
    """An op, and the file that gives it a rule."""
    return base(name), getattr(run, "func", run).__module__.rpartition(".")[2]


def test_every_admitted_op_has_a_vector(monkeypatch):
    reached, dispatch = set(), Block.__torch_dispatch__

    def watched(name, run):
        def call(*args, **kwargs):
            if (result := run(*args, **kwargs)) is not NotImplemented:
                reached.add(origin(name, run))
            return result

        return call

    def seen(self, func, *args, **kwargs):
        reached.add(base(func.__name__))
        return dispatch(self, func, *args, **kwargs)

    admitted = {origin(name, rule.run) for name, rules in RULES.items() for rule in rules}
    for name, rules in RULES.items():
        monkeypatch.setitem(RULES, name, [it._replace(run=watched(name, it.run)) for it in rules])
    monkeypatch.setattr(Block, "__torch_dispatch__", seen)
    schemas.OPS.clear()
    try:
        for vector in vectors.load():
            vector.run("cpu")
    finally:
        schemas.OPS.clear()
    missing = sorted(map(str, (admitted | PORTABLE) - FOREIGN - reached))
    assert not missing, f"no vector reaches {', '.join(missing)}"


@pytest.mark.parametrize(
    "vector", [it for it in vectors.load("layers", "sums") if "bfloat16" not in it.kind], ids=str
)
def test_a_vector_holds_what_pytorch_computes(vector):
    with reproducible(vector.mode):
        found = vector.compute(vector.inputs("cpu"))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        wanted = vector.compute(vector.inputs("cpu"))
    error = 1e-13 if "float64" in vector.kind else 4e-6
    for x, y in zip(tensors(found), tensors(wanted), strict=True):
        size = float(y.abs().nan_to_num(0, 0).max())
        torch.testing.assert_close(x, y, rtol=0, atol=error * size, equal_nan=True)
