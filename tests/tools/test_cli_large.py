"""`anygemm matmul` on files larger than its memory, and when it is stopped half way."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import anygemm as ag
from anygemm.spec import reference
from anygemm.tools.cli import files, main, mapped
from tests.support.helpers import assert_close, assert_same

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and counters")
MIB = 1 << 20
#: Several blocks under this limit.
BLOCKS = "matmul random:512x64:1 random:64x512:2 --device cpu --memory-limit 512KiB -o c.npy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANYGEMM_MEMORY_LIMIT", raising=False)
    yield
    for path in tmp_path.iterdir():  # pytest would keep them
        path.unlink()


def python(code):
    command = [sys.executable, "-c", f"from anygemm.tools.cli import main\n{code}"]
    # Each of BLAS's threads has buffers of its own.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=env)


def growth(lines):
    """How far the commands raise the peak of resident memory above that of the first."""
    done = python(
        f"for line in {lines}:\n"
        "    assert main(f'{line} --device cpu --memory-limit 16MiB'.split()) == 0\n"
        "    print(*(row for row in open('/proc/self/status') if row.startswith('VmHWM')))"
    )
    assert done.returncode == 0, done.stderr
    idle, *peaks = (
        1024 * int(row.split()[1]) for row in done.stdout.splitlines() if row.startswith("VmHWM")
    )
    assert len(peaks) == len(lines) - 1
    return max(peaks) - idle


@pytest.mark.parametrize("mode", ["exact", "fixed"])
def test_a_limit_changes_no_bit(native, mode, capsys, monkeypatch):
    monkeypatch.setattr(mapped, "_WINDOW", 20_000)
    monkeypatch.setattr(files, "_IN_MEMORY", 0)
    a, b = reference.random((2, 300, 96), 1), reference.random((96, 300), 2).astype(np.float16)
    c, bias = reference.random((300, 300), 2**32 - 1), reference.random(300, 4)
    np.save("a.npy", np.asfortranarray(a).astype(">f4"))
    save_file({"w": b.T.copy(), "bias": bias}, "w.safetensors")
    result = ag.matmul(a, b, c=c, bias=bias, mode=mode, device="cpu")
    line = (
        f"matmul a.npy w.safetensors:w --transpose-b --c random:300x300:{2**32 - 1} "
        f"--bias w.safetensors:bias --mode {mode} --device {native.id}"
    )
    for rest in ("", "--memory-limit 1MB -o c.safetensors"):
        assert main(f"{line} {rest}".split()) == 0
        out, err = capsys.readouterr()
        digests = [row.split()[-1] for row in out.splitlines()[:5]]
        assert digests == [ag.digest(x) for x in (a, b, c, bias, result)]
        assert ("multiplying" in err) == bool(rest)
    assert_same(load_file("c.safetensors")["result"], result)


def test_tensor_mode_casts_and_keeps_its_bits_under_a_limit(native, capsys):
    shapes = (20, 40000), (40000, 12)
    a, b = (reference.random(shape, 1).astype(np.float16) for shape in shapes)
    expected = ag.digest(ag.matmul(a, b, mode="tensor", device="cpu"))
    line = f"matmul random:20x40000:1 random:40000x12:1 --mode tensor --device {native.id}"
    assert main(line.split()) == 1
    assert "--dtype bfloat16" in capsys.readouterr().err
    for rest in "", "--memory-limit 2MB":
        assert main(f"{line} --dtype float16 --expect {expected} {rest}".split()) == 0


def test_progress_is_a_few_lines_on_stderr(capsys):
    assert main(BLOCKS.replace("512x64", "2048x64").split()) == 0
    out, err = capsys.readouterr()
    assert out == "wrote c.npy: 2048x512 float32, computed on cpu\n"
    assert len(err.splitlines()) == 10
    assert err.endswith("[100/100] multiplying\n")


def test_the_result_may_replace_an_input_that_is_read_in_blocks():
    a = reference.random((600, 600), 1)
    np.save("a.npy", a)
    line = "matmul a.npy a.npy --c a.npy -o a.npy --device cpu --memory-limit 4MB"
    assert main(line.split()) == 0
    assert_close(np.load("a.npy"), a, a, c=a)


@linux
@pytest.mark.long
def test_resident_memory_stays_well_below_the_files():
    """Each large array takes 128 MiB, and is walked across its rows."""
    wide = np.broadcast_to(reference.random(32768, 1), (1024, 32768))
    np.save("swapped.npy", wide.astype(">f4"))
    np.savez("wide.npz", wide)
    lines = [
        "matmul random:256x256:1 random:256x256:2 --mode exact",
        "matmul random:1024x4:1 random:4x32768:2 -o wide.safetensors",
        "matmul random:4x1024:1 wide.safetensors -o c.npy",
        "matmul swapped.npy random:1024:1 --transpose-a --mode exact",
        "matmul wide.npz random:32768:2 --dtype float64 -o c.npy",
        "matmul random:1024x32768:1 random:32768:2 -o c.npy",
    ]
    assert growth(lines) < 48 * MIB


@linux
@pytest.mark.parametrize("name", ["c.npy", "c.safetensors"])
def test_a_file_that_may_not_grow_is_one_line(name, capsys):
    import resource

    Path(name).write_bytes(b"precious")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    # 4 GB of zeros, and a limit that leaves room for the files of pytest itself.
    line = f"matmul random:32768x0:1 random:0x32768:2 --device cpu -o {name}"
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, before[1]))
    try:
        assert main(line.split()) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith(f"anygemm: cannot write {name}: ")
    assert (os.listdir(), Path(name).read_bytes()) == ([name], b"precious")


@pytest.mark.parametrize(
    "name", ["SIGINT", "SIGTERM", "SIGBREAK" if os.name == "nt" else "SIGKILL"]
)
def test_a_signal_while_writing_leaves_the_old_result(name):
    Path("c.npy").write_bytes(b"precious")
    done = python(
        "import signal, sys\n"
        "from anygemm.tools.cli import mapped\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "real = mapped.multiply\n"
        f"after_a_block = lambda *_: signal.raise_signal(signal.{name})\n"
        "mapped.multiply = lambda *given: real(*given[:-1], after_a_block)\n"
        f"sys.exit(main({BLOCKS.split()}))"
    )
    assert Path("c.npy").read_bytes() == b"precious"
    if name == "SIGKILL":
        assert done.returncode == -signal.SIGKILL
        (draft,) = Path().glob(".anygemm-*.npy")
        assert 0 < np.count_nonzero(np.load(draft)) < 512 * 512
    else:
        assert done.returncode == 128 + signal.Signals[name]
        assert (done.stdout, done.stderr) == ("", f"anygemm: stopped by {name}\n")
        assert os.listdir() == ["c.npy"]
