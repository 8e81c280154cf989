"""`anygemm devices` and `anygemm matmul`, as a user at a shell meets them."""

import errno
import json
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import anygemm as ag
from anygemm.runtime import discovery
from anygemm.spec import reference
from anygemm.tools.cli import files, main, mapped
from tests.support.paths import ROOT

A, B = reference.random((5, 7), 1), reference.random((7, 3), 2)
PRODUCT = A.astype(np.float64) @ B
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)


@pytest.fixture
def run(capsys):
    def run(line):
        """What a command that must succeed prints."""
        status = main(line.split())
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


@pytest.fixture
def refused(capsys):
    def refused(line):
        """The one line of a command that must fail and leave every file as it was."""
        Path("c.npy").write_bytes(b"precious")
        before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        assert main(line.split()) != 0
        assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return refused


def close(got, want):
    np.testing.assert_allclose(got, want.astype(np.float32), atol=1e-5, strict=True)


def test_python_dash_m_exits_with_the_commands_status():
    command = [sys.executable, "-m", "anygemm", "matmul", "a.npy", "[red]gone.npy", "-o", "c.npy"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "anygemm: cannot read [red]gone.npy: No such file or directory\n"


def test_help(run):
    assert all(command in run("") for command in ("devices", "matmul", "bench"))
    assert "FILE.safetensors[:TENSOR]" in run("matmul --help")


def test_devices(run):
    found, table = json.loads(run("devices --json")), run("devices")
    assert [it["id"] for it in found["devices"]] == [device.id for device in ag.devices()]
    assert found["default"] == ag.random(1, 0).device.id
    for device in found["devices"]:
        assert device["name"] in table
        assert (f"{device['id']} is a software adapter" in table) == device["software"]
        (row,) = (
            line for line in table.splitlines() if device["name"] in line and device["id"] in line
        )
        assert device["tensor"] in (
            {"native", "replayed"} if "cuda" in device["id"] else {"replayed"}
        )
        assert row.split()[-1] == device["tensor"]


def test_devices_says_why_a_kind_is_missing(run, monkeypatch):
    monkeypatch.setitem(discovery._found, "webgpu", discovery.Found((), "install [a] driver"))
    monkeypatch.setattr(discovery.HOST, "name", "[/bold] :smile:")
    table = run("devices")
    assert "webgpu: install [a] driver" in table
    assert "[/bold] :smile:" in table
    assert json.loads(run("devices --json"))["missing"]["webgpu"] == "install [a] driver"


def test_every_option(run, native):
    c, bias = reference.random((5, 3), 3), reference.random(3, 4)
    np.save("at.npy", A.T.copy())
    save_file({"w": B.T.copy(), "bias": bias}, "w.safetensors")
    out = run(
        "matmul at.npy w.safetensors:w -o c.npy --transpose-a --transpose-b --c random:5x3:3 "
        f"--alpha -2 --beta 0.5 --bias w.safetensors:bias --activation relu --device {native.id}"
    )
    assert out == f"wrote c.npy: 5x3 float32, computed on {native.id}\n"
    close(np.load("c.npy"), np.maximum(-2 * PRODUCT + 0.5 * c + bias, 0))


def test_gemv_takes_a_bias_for_each_output(run):
    run("matmul a.npy random:7:2 --gemv --bias random:5:3 -o c.npy")
    close(np.load("c.npy"), A @ reference.random(7, 2) + reference.random(5, 3))


@pytest.mark.parametrize("out", ["c.npy", "c.safetensors"])
@pytest.mark.parametrize(("a", "b"), [((7,), (7,)), ((2, 5, 7), (7, 3)), ((0, 7), (7, 3))])
def test_shapes_follow_numpy(run, a, b, out):
    run(
        "matmul random:{}:1 random:{}:2 -o {}".format(*("x".join(map(str, s)) for s in (a, b)), out)
    )
    got = np.load(out) if out.endswith("npy") else load_file(out)["result"]
    close(got, np.asarray(reference.random(a, 1) @ reference.random(b, 2)))


def test_fortran_order_and_big_endian(run):
    np.save("a.npy", np.asfortranarray(A))
    np.save("b.npy", B.astype(">f4"))
    run("matmul a.npy b.npy -o c.safetensors")
    close(load_file("c.safetensors")["result"], PRODUCT)


def test_a_tensor_at_an_odd_offset(run):
    text = json.dumps({"w": {"dtype": "F32", "shape": B.shape, "data_offsets": [0, B.nbytes]}})
    header = (101).to_bytes(8, "little") + text.ljust(101).encode()
    Path("w.safetensors").write_bytes(header + B.tobytes())
    run("matmul a.npy w.safetensors -o c.npy")
    close(np.load("c.npy"), PRODUCT)


def test_empty_and_scalar_files(run):
    np.save("a.npy", np.empty((5, 0), ">f4"))
    save_file({"w": B[:0], "c": np.array(2, np.float32)}, "w.safetensors")
    np.save("two.npy", np.array(2, ">f4"))
    for c in ("two.npy", "w.safetensors:c"):
        run(f"matmul a.npy w.safetensors:w --c {c} -o c.npy --mode exact --memory-limit 1MB")
        close(np.load("c.npy"), np.full((5, 3), 2))


@pytest.mark.parametrize(
    ("path", "tensor"),
    [("w.safetensors", ""), ("w.safetensors", ":model:0/w"), ("C:w.safetensors", ":model:0/w")],
)
def test_safetensors_names(run, path, tensor):
    if path.startswith("C:") and os.name == "nt":
        path = str(Path("w.safetensors").resolve())
    save_file({"model:0/w": B}, path)
    run(f"matmul a.npy {path}{tensor} -o c.npy")
    close(np.load("c.npy"), PRODUCT)


def test_bfloat16_travels_in_safetensors(run, refused):
    square = np.arange(9).reshape(3, 3).astype(ml_dtypes.bfloat16)
    save_file({"w": square}, "w.safetensors")
    assert ".safetensors" in refused("matmul w.safetensors w.safetensors -o c.npy")
    run("matmul w.safetensors w.safetensors -o c.npy --out-dtype float32")
    run("matmul w.safetensors w.safetensors -o w.safetensors")
    want = square.astype(np.float32) @ square.astype(np.float32)
    close(np.load("c.npy"), want)
    assert load_file("w.safetensors")["result"].tobytes() == want.astype(square.dtype).tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("in_memory", [0, 1000])
def test_npz(run, save, in_memory, monkeypatch):
    monkeypatch.setattr(files, "_IN_MEMORY", in_memory)
    monkeypatch.setattr(mapped, "_WINDOW", 24)
    save("z.npz", a=np.asfortranarray(A), **{"model:0/b": B.astype(">f4")}, two=np.float32(2))
    save("one.npz", B)
    for b in ("z.npz:model:0/b", "one.npz"):
        run(f"matmul z.npz:a {b} --c z.npz:two -o c.npy")
        close(np.load("c.npy"), PRODUCT + 2)


def test_an_npy_file_may_be_named_as_an_archive(run):
    Path("b.npz").write_bytes(Path("b.npy").read_bytes())
    run("matmul a.npy b.npz -o c.npy")
    close(np.load("c.npy"), PRODUCT)


def test_a_damaged_npz_is_not_multiplied(refused):
    np.savez("z.npz", B)
    whole = Path("z.npz").read_bytes()
    Path("z.npz").write_bytes(whole.replace(B.tobytes(), bytes(B.nbytes)))
    assert "CRC" in refused("matmul a.npy z.npz -o c.npy")


def test_a_sharded_checkpoint(run, refused):
    Path("m").mkdir()
    save_file({"a": A}, "m/1.safetensors")
    save_file({"fc.weight": B, "other": A}, "m/2.safetensors")
    shards = {"a": "1.safetensors", "fc.weight": "2.safetensors", "gone": "3.safetensors"}
    index = "m/model.safetensors.index.json"
    Path(index).write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    run(f"matmul {index}:a {index}:fc.weight -o c.npy")
    close(np.load("c.npy"), PRODUCT)
    assert "nearest are fc.weight" in refused(f"matmul a.npy {index}:fc.wieght -o c.npy")
    assert "3.safetensors: No such file" in refused(f"matmul a.npy {index}:gone -o c.npy")


def test_an_archive_is_spared_under_any_name(refused):
    with open("z.npy", "wb") as file:
        np.savez(file, v=B, w=B)
    assert "is an archive" in refused("matmul a.npy b.npy -o z.npy")
    with np.load("z.npy") as kept:
        assert kept.files == ["v", "w"]


def test_only_a_file_of_several_tensors_is_spared(run, refused):
    save_file({"w": B}, "one.safetensors", metadata={"format": "pt"})
    run("matmul a.npy one.safetensors -o one.safetensors")
    close(load_file("one.safetensors")["result"], PRODUCT)
    save_file({"v": B, "w": B}, "two.safetensors")
    os.truncate("two.safetensors", os.path.getsize("two.safetensors") - 4)
    assert "2 tensors" in refused("matmul a.npy b.npy -o two.safetensors")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dtype_casts_every_operand(run, native, dtype, monkeypatch):
    monkeypatch.setattr(files, "_IN_MEMORY", 0)
    monkeypatch.setattr(mapped, "_WINDOW", 24)
    given = {"a": np.asfortranarray(A.astype(">f8") / 3), "b": B, "bias": np.arange(3)}
    np.save("a.npy", given["a"])
    np.save("bias.npy", given["bias"])
    cast = {role: x.astype(dtype) for role, x in given.items()}
    cast["result"] = reference.matmul(**cast, out_dtype=dtype)
    line = f"matmul a.npy b.npy --bias bias.npy --dtype {dtype} --mode exact --device {native.id}"
    assert json.loads(run(f"{line} --json --output c.safetensors")) == {
        "device": native.id,
        "mode": "exact",
        "output": "c.safetensors",
        "arrays": {
            role: {"shape": list(x.shape), "dtype": dtype, "digest": ag.digest(x)}
            for role, x in cast.items()
        },
    }


@pytest.mark.parametrize("command", ["", "devices", "matmul", "bench", "verify", "tune", "export"])
def test_version(run, command):
    assert run(f"{command} --version") == f"anygemm {ag.__version__}\n"


@pytest.mark.parametrize("flag", ["-o", "--out", "--output"])
def test_the_output_has_the_same_names_in_each_command(run, flag):
    run(f"matmul a.npy b.npy {flag} c.npy")
    close(np.load("c.npy"), PRODUCT)
    listed = json.loads(run(f"export {flag} kernels --json"))["files"]
    assert sorted(map(Path, listed)) == sorted(Path("kernels").iterdir())


def test_a_name_that_stdout_cannot_encode():
    command = [sys.executable, "-m", "anygemm", "matmul", "a.npy", "b.npy", "-o", "\u7d50.npy"]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, check=True, env=env)
    assert done.stdout.startswith(rb"wrote \u7d50.npy: 5x3")
    close(np.load("\u7d50.npy"), PRODUCT)


@posix
def test_a_loop_of_links_is_one_line(refused):
    for name in ("loop.npy", "loop.png"):
        Path(name).symlink_to(name)
    for line in ("matmul a.npy b.npy -o loop.npy", "matmul loop.npy b.npy -o c.npy"):
        assert "loop.npy: Too many levels" in refused(line)
    assert "loop.png: Too many levels" in refused("bench --plot loop.png")


@posix
@pytest.mark.parametrize("mode", [0o600, 0o400, 0o640, 0o664], ids=oct)
def test_a_draft_is_never_open_to_more_people_than_the_file(run, mode, monkeypatch):
    seen, real = [], mapped.multiply

    def spy(*given):
        seen.extend(path.stat().st_mode & 0o777 for path in Path().glob(".anygemm-*"))
        real(*given)

    monkeypatch.setattr(mapped, "multiply", spy)
    Path("a.npy").chmod(mode)
    run("matmul a.npy b.npy -o a.npy")
    assert (seen, Path("a.npy").stat().st_mode & 0o777) == ([mode & 0o600], mode)


@posix
def test_the_result_may_replace_an_input_through_a_link(run):
    Path("a.npy").chmod(0o600)
    Path("link.npy").symlink_to("a.npy")
    run("matmul a.npy b.npy -o link.npy")
    close(np.load("a.npy"), PRODUCT)
    assert Path("a.npy").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "link.npy"]


@pytest.mark.parametrize("name", ["cut.npy", "cut.npz", "cut.safetensors"])
def test_a_file_cut_off_anywhere(refused, name):
    np.savez("b.npz", B)
    save_file({"w": B}, "b.safetensors")
    whole = Path(name.replace("cut", "b")).read_bytes()
    for size in (0, 3, 7, 9, 40, len(whole) - 4, len(whole) - 1):
        Path(name).write_bytes(whole[:size])
        assert name in refused(f"matmul a.npy {name} -o c.npy")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled(refused):
    np.save("objects.npy", np.array([Trap()]), allow_pickle=True)
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    np.savez("objects.npz", np.array([Trap()]))
    for name in ("objects.npy", "pickle.npy", "objects.npz"):
        assert name in refused(f"matmul a.npy {name} -o c.npy")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("matmul a.npy gone.npy -o c.npy", "gone.npy"),
        ("matmul a.npy gone.safetensors:w -o c.npy", "gone.safetensors"),
        ("matmul a.npy . -o c.npy", "cannot read ."),
        ("matmul b.npy a.npy -o c.npy", "a: b.npy, b: a.npy"),
        ("matmul a.npy b.npy --bias ints.npy -o c.npy", "ints.npy holds int64"),
        ("matmul a.npy b.npy --bias random:4:1 -o c.npy", "bias: random:4:1"),
        ("matmul a.npy b.npy --gemv -o c.npy", "b.npy"),
        ("matmul a.npy two.safetensors -o c.npy", "it has v, w"),
        ("matmul a.npy two.safetensors:x -o c.npy", "two.safetensors:x"),
        ("matmul a.npy two.safetensors:ww -o c.npy", "no tensor named 'ww'; the nearest are w, v"),
        ("matmul a.npy two.npz -o c.npy", "name one of its arrays after a colon; it has v, w"),
        ("matmul a.npy two.npz:vv -o c.npy", "no array named 'vv'; the nearest are v, w"),
        ("matmul a.npy b.npy:w -o c.npy", "takes no name"),
        ("matmul a.npy b.csv -o c.npy", 'np.loadtxt(FILE, "float32", delimiter=",")'),
        ("matmul a.npy b.csv -o c.npy", "takes FILE.npy, FILE.npz"),
        ("matmul a.npy b.pt -o c.npy", "safetensors.torch.save_file"),
        ("matmul a.npy b.pt:fc.weight -o c.npy", "safetensors.torch.save_file"),
        ("matmul a.npy bf16.npy -o c.npy", "how NumPy saves bfloat16"),
        ("matmul a.npy ints.npy -o c.npy", "--dtype float32 casts it"),
        ("matmul a.npy complex.npy -o c.npy --dtype float32", "holds complex64"),
        ("matmul a.npy b.npy -o c.npy --dtype int8", "--dtype must be"),
        ("matmul a.npy f64.npy --mode exact", "cast with --dtype float32, or --mode fast"),
        ("matmul a.npy f64.npy -o c.npy --device webgpu", "--dtype float32, or pass --device cpu"),
        ("matmul a.npy b.npy -o c.npy --transpose-b", "fit without --transpose-b"),
        ("matmul a.npy b.npy -o c.npy --out-dtype float64 --device webgpu", "another --out-dtype"),
        ("matmul a.npy b.npy -o c.npy --bias random:5x3:1", "any other term as --c"),
        ("matmul a.npy random:3x7:1 -o c.npy", "the shapes would fit with --transpose-b"),
        ("matmul b.npy random:7x2:1 -o c.npy", "the shapes would fit with --transpose-a"),
        ("matmul b.npy a.npy -o c.npy", "with --transpose-a and with --transpose-b"),
        # No disk holds this operand, so it must not be made before the shapes are checked.
        ("matmul a.npy random:99999999999999x7:1 -o c.npy", "fit with --transpose-b"),
        (f"matmul a.npy random:{'1x' * 70}1:1 -o c.npy", "64"),
        (f"matmul a.npy b.npy -o c.npy --memory-limit {'9' * 400}", "too large"),
        ("matmul a.npy two.safetensors:w -o two.safetensors", "it holds 2 tensors"),
        ("matmul a.npy b.npy -o two.safetensors", "it holds 2 tensors"),
        ("matmul a.npy random:7x3 -o c.npy", "random:7x3"),
        ("matmul a.npy random:7x3:4294967296 -o c.npy", "seed"),
        ("matmul a.npy b.npy -o c.txt", "c.txt"),
        ("matmul a.npy b.npy -o nowhere/c.npy", "nowhere"),
        ("matmul a.npy b.npy -o c.npy --activation tanh", "tanh"),
        ("matmul a.npy b.npy -o c.npy --alpha much", "--alpha"),
        ("matmul a.npy b.npy -o c.npy --out-dtype int8", "int8"),
        ("matmul a.npy b.npy -o c.npy --device tpu", "tpu"),
        ("matmul a.npy b.npy -o c.npy --device webgpu:99", "webgpu:99"),
        ("matmul a.npy b.npy -o c.npy --mode quick", "quick"),
        ("matmul a.npy b.npy -o c.npy --memory-limit lots", "--memory-limit"),
        ("matmul a.npy b.npy -o c.npy --memory-limit 0", "above zero"),
        ("matmul a.npy ints.safetensors -o c.npy", "ints.safetensors: it holds I64"),
        ("matmul random:99999999999999:1 random:99999999999999:2 -o c.npy", "TMPDIR"),
        ("matmul random:10000000x0:1 random:0x10000000:1 -o c.npy", "400,000,000,000,000 bytes"),
        ("matmul a.npy b.npy -o c.npy --nosuch", "--nosuch"),
        ("matmul a.npy b.npy", "-o"),
        ("matmul a.npy", "Missing argument"),
        ("multiply", "multiply"),
        (f"matmul a.npy b.npy -o c.npy --expect {'0' * 64}", "--mode exact"),
        ("matmul a.npy b.npy --mode exact --expect abc", "64 hex"),
        ("matmul a.npy b.npy --mode exact --activation gelu", "gelu"),
    ],
)
def test_a_mistake_gets_one_line(refused, line, hint):
    np.save("ints.npy", np.arange(3))
    save_file({"w": np.arange(3)}, "ints.safetensors")
    save_file({"v": B, "w": B}, "two.safetensors")
    np.savez("two.npz", v=B, w=B)
    np.savetxt("b.csv", B, delimiter=",")
    Path("b.pt").write_bytes(Path("two.npz").read_bytes())  # PyTorch's files are ZIP archives too.
    for name, dtype in {"bf16": ml_dtypes.bfloat16, "f64": "f8", "complex": "c8"}.items():
        np.save(f"{name}.npy", B.astype(dtype))
    assert hint in refused(line)


def test_shapes_that_no_transpose_mends_get_no_hint(refused):
    np.save("b.npy", B.astype(np.float64))
    for line in ("matmul a.npy random:4x4:1 -o c.npy", "matmul a.npy b.npy --mode exact"):
        assert "would fit" not in refused(line)


def test_a_warning_is_one_line_in_options(monkeypatch, capsys):
    gpu = SimpleNamespace(id="webgpu:0", accelerated=True, holds="float32".__eq__)
    monkeypatch.setattr(discovery, "backends", lambda: [gpu])
    monkeypatch.setattr(discovery, "_HOST_FLOPS", 1)
    monkeypatch.setattr(discovery, "_warned_of_float64", False)
    with warnings.catch_warnings(action="default"):
        assert main(["matmul", "a.npy", "b.npy", "--dtype", "float64", "-o", "c.npy"]) == 0
    (message,) = capsys.readouterr().err.splitlines()
    assert message.endswith("cast with --dtype float32 to use the GPU, or pass --device cpu")


def test_a_full_disk_leaves_the_old_result(refused, monkeypatch):
    def reserve(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", reserve, raising=False)
    assert refused("matmul a.npy b.npy -o c.npy").endswith("c.npy: No space left on device")


def test_exact_prints_what_went_in_and_what_came_out(run, native):
    bias = reference.random(3, 3)
    np.save("b.npy", B.T.astype(">f4"))
    out = run(
        "matmul random:5x7:1 b.npy --transpose-b --bias random:3:3 --mode exact "
        f"--device {native.id}"
    )
    assert [line.split() for line in out.splitlines()] == [
        ["a", "5x7", "float32", ag.digest(A)],
        ["b", "7x3", "float32", ag.digest(B)],
        ["bias", "3", "float32", ag.digest(bias)],
        ["result", "5x3", "float32", ag.digest(reference.matmul(A, B, bias=bias))],
    ]
    assert sorted(os.listdir()) == ["a.npy", "b.npy"]


def test_expect(run, refused):
    a, x = reference.random((9, 100), 1), reference.random(100, 2)
    digest = ag.digest(reference.gemv(a, x))
    line = f"matmul random:9x100:1 random:100:2 --mode exact -o c.npy --expect {digest.upper()}"
    assert ag.digest(reference.matmul(a, x[:, None])) in refused(line)
    run(f"{line} --gemv")
    assert ag.digest(np.load("c.npy")) == digest


def test_the_manuals_transcript(run):
    manual = (ROOT / "docs" / "cli.md").read_text("utf-8")
    line, printed = manual.split("```console\n$ anygemm ")[1].split("```")[0].split("\n", 1)
    assert run(line) == printed
