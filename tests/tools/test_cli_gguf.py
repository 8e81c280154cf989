"""`anygemm matmul` on the tensors of GGUF files."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest

import anygemm as ag
from anygemm.core.dtypes import NUMPY
from anygemm.core.quantised import ENCODINGS
from anygemm.spec import reference
from anygemm.tools.cli import files, ggufs, main, output
from tests.support.quantised import expanded, kind, random_blocks
from tests.tools.test_cli import posix, refused, run  # noqa: F401

K, N = 256, 12
X = reference.random((3, K), 1)
BLOCKS = {name: random_blocks(name, K, N) for name in ENCODINGS}
EXPERTS = random_blocks("q4_0", K, 3 * N, seed=1)
PLAIN = reference.random((N, K), 2)
#: What each tensor of the file stands for.
VALUES = {name: expanded(name, blocks) for name, blocks in BLOCKS.items()} | {
    "experts": expanded("q4_0", EXPERTS).T.reshape(3, N, K).mT,
    "f32": PLAIN.T,
    "f16": PLAIN.T.astype(np.float16),
    "bf16": PLAIN.T.astype(ml_dtypes.bfloat16),
    "stack": PLAIN.reshape(2, N // 2, K).mT,
    "bias": PLAIN[:, 0],
    "vector": expanded("q8_0", BLOCKS["q8_0"])[:, 0],
}


def write(path, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    writer.add_array("numbers", [1, 2, 3])
    writer.add_array("words", ["ab", "", "é"])
    writer.add_array("lists", [[1], [2, 3]])
    for name in "f32", "f16", "stack":
        writer.add_tensor(name, VALUES[name].mT.copy())
    writer.add_tensor("bias", VALUES["bias"].copy())
    if "endianess" not in options:
        for name, blocks in BLOCKS.items():
            writer.add_tensor(name, blocks.reshape(N, -1), raw_dtype=kind(name))
        writer.add_tensor("experts", EXPERTS.reshape(3, N, -1), raw_dtype=kind("q4_0"))
        writer.add_tensor("vector", BLOCKS["q8_0"][0].ravel(), raw_dtype=kind("q8_0"))
        writer.add_tensor("bf16", VALUES["bf16"].T.view(np.uint8), raw_dtype=kind("bf16"))
        writer.add_tensor("q2_k", np.zeros((8, 84), np.uint8), raw_dtype=kind("q2_k"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ggufs, "_SLAB", 1024)
    np.save("x.npy", X)
    write("m.gguf")


@pytest.fixture
def check(run):  # noqa: F811
    def check(line, a, b, mode="exact", device="cpu", **keywords):
        """The command's operands and result are these arrays and their product, bit for bit."""
        found = json.loads(run(f"matmul {line} --mode {mode} --device {device} --json"))["arrays"]
        result = ag.matmul(a, b, mode=mode, device="cpu", **keywords)
        wanted = {"a": a, "b": b, **keywords, "result": result}
        assert list(found) == list(wanted)
        for role, x in wanted.items():
            entry = {"shape": list(x.shape), "dtype": x.dtype.name, "digest": ag.digest(x)}
            assert found[role] == entry, role

    return check


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=[] if it == "q4_k" else pytest.mark.long) for it in ENCODINGS]
)
def test_a_quantised_b_is_never_expanded(check, name, monkeypatch):
    monkeypatch.delattr(ggufs, "_expand")
    check(f"x.npy m.gguf:{name} --bias m.gguf:bias", X, VALUES[name], bias=VALUES["bias"])


def test_fast_mode(run, native):  # noqa: F811
    run(f"matmul x.npy m.gguf:q4_k -o y.npy --device {native.id}")
    np.testing.assert_allclose(np.load("y.npy"), X @ VALUES["q4_k"], atol=1e-3, strict=True)


@pytest.mark.parametrize("name", ["f32", "f16", "bf16", "stack", "experts"])
def test_other_tensors_as_b(check, name):
    check(f"x.npy m.gguf:{name}", X, VALUES[name])


@pytest.mark.long
@pytest.mark.parametrize("name", ["q4_0", "f32", "stack", "experts"])
def test_a_cast(check, name):
    a, b = (x.astype(NUMPY["bfloat16"]) for x in (X, VALUES[name]))
    check(f"x.npy m.gguf:{name} --dtype bfloat16", a, b, "tensor")


def test_a_quantised_b_takes_the_type_of_a(check):
    np.save("half.npy", half := X.astype(np.float16))
    check("half.npy m.gguf:q6_k", half, VALUES["q6_k"].astype(np.float16))


def test_a_quantised_vector(check):
    check("m.gguf:vector m.gguf:f32", VALUES["vector"], VALUES["f32"])


def test_one_expert(check):
    check("x.npy m.gguf:experts:2", X, VALUES["experts"][2])
    check("x.npy m.gguf:stack:1", X, VALUES["stack"][1])


def test_a_quantised_a_and_transposes(check):
    check("m.gguf:q5_1 m.gguf:q4_k --transpose-b", VALUES["q5_1"], VALUES["q4_k"].T)
    check("m.gguf:q5_1 x.npy --transpose-a --transpose-b", VALUES["q5_1"].T, X.T)


def test_a_weight_beyond_the_memory_limit_goes_by_way_of_the_disk(check, monkeypatch):
    monkeypatch.setattr(files, "_IN_MEMORY", 0)
    monkeypatch.delattr("anygemm.api.pack")
    monkeypatch.setattr(output, "progress", lambda: nullcontext(lambda *_: None))
    check("x.npy m.gguf:q8_0 --memory-limit 12000", X, VALUES["q8_0"])


def test_a_big_endian_file(check):
    write("big.GGUF", endianess=gguf.GGUFEndian.BIG)
    check("x.npy big.GGUF:f16 --bias big.GGUF:bias", X, VALUES["f16"], bias=VALUES["bias"])


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("m.gguf", "name one of its tensors after a colon"),
        ("m.gguf:q4_2", "the nearest are q4_"),
        ("m.gguf:q2_k", "Q2_K, but anygemm takes Q8_0"),
        ("m.gguf:experts:3", "has 3 experts"),
        ("m.gguf:q4_0:0", "not 3-D"),
        ("m.gguf:q4_0 --transpose-b", "would fit without --transpose-b"),
        ("m.gguf:q4_0 --mode fixed", "no quantised b; use --mode exact"),
        ("m.gguf:q4_0 --mode tensor", "--dtype bfloat16"),
        ("m.gguf:q4_0 -o m.gguf", "it is a GGUF file"),
        ("gone.gguf:q4_0", "No such file"),
    ],
)
def test_a_mistake(refused, words, hint):  # noqa: F811
    message = refused(f"matmul -o c.npy x.npy {words}")
    assert hint in message
    assert ".gguf" in message


@posix
def test_a_model_behind_a_link_is_not_replaced(refused):  # noqa: F811
    os.symlink("m.gguf", "link.npy")
    assert "a GGUF file" in refused("matmul x.npy m.gguf:q4_0 -o link.npy")


def test_without_the_extra(refused, monkeypatch):  # noqa: F811
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert "pip install gguf" in refused("matmul x.npy m.gguf:q4_0 -o c.npy")


def test_a_cut_file(refused):  # noqa: F811
    whole = Path("m.gguf").read_bytes()
    for length in (0, 3, 24, 70, 95, 160, 220, 400, len(whole) // 2, len(whole) - 1):
        Path("cut.gguf").write_bytes(whole[:length])
        message = refused("matmul x.npy cut.gguf:f32 -o c.npy")
        assert message == "anygemm: cannot read cut.gguf:f32: it is cut off or damaged"


def test_a_damaged_header_gives_one_line_at_most(capsys):
    whole, failures = Path("m.gguf").read_bytes(), 0
    for at in range(0, 300, 5):
        Path("bad.gguf").write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        status = main(["matmul", "x.npy", "bad.gguf:f32", "-o", "c.npy", "--device", "cpu"])
        lines = capsys.readouterr().err.splitlines()
        assert len(lines) == status
        assert all("bad.gguf" in line for line in lines)
        failures += status
    assert failures > 40
