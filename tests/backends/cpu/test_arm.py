"""The Arm kernels, cross-compiled and run under qemu-user, driven by the real host code.

On Debian and Ubuntu: apt-get install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
"""

import contextlib
import re
import shutil
import struct
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from anygemm.backends.cpu import blocking, compiler, fixed, launch, targets, threads
from anygemm.backends.cpu.job import Job
from anygemm.core.quantised import ENCODINGS
from tests.support import cpu as checks
from tests.support import narrow
from tests.support.cpu import ARM, EXACT, FIXED, TENSOR, check_roundings, check_the_largest_sums

QEMU, GCC = shutil.which("qemu-aarch64"), shutil.which("aarch64-linux-gnu-gcc")
pytestmark = pytest.mark.long

ADDRESSES = [i for i, name in enumerate(Job._fields) if name.endswith("_address")]
#: All modes share the loaders, so only `fast` runs every one.
SOME = "q5_1", "mxfp4"


class Emulator:
    """An Arm process, and the memory that it shares with this one."""

    def __init__(self, process, memory, loaders):
        self.process, self.memory, self.loaders = process, memory, loaders
        self.shift = self.receive(1)[0] - memory.ctypes.data
        self.used = 0
        self.flags = (0, 0)
        self.job = self.place(np.zeros(1024, np.int64))
        self.workspace = self.place(np.zeros(blocking.WORKSPACE, np.uint8))
        self.reserved = self.used

    def receive(self, count):
        return struct.unpack(f"<{count}Q", self.process.stdout.read(8 * count))

    def place(self, x):
        view = self.memory[self.used : self.used + x.nbytes].view(x.dtype).reshape(x.shape)
        view[...] = x
        self.used += x.nbytes + -x.nbytes % 64
        return view

    def kernel(self, job, scratch, *ranges):
        self.job[: len(job) // 8] = np.frombuffer(job, np.int64)
        self.job[ADDRESSES] += self.shift * (self.job[ADDRESSES] != 0)
        pointers = self.job.ctypes.data + self.shift, scratch + self.shift
        self.process.stdin.write(struct.pack("<4Q4q", *self.flags, *pointers, *ranges))
        self.process.stdin.flush()
        flags = self.receive(4)
        assert flags[:2] == flags[2:] == self.flags

    def install(self, monkeypatch):
        """Makes multiply run here, on one thread, with all of the memory free."""
        self.used, self.flags = self.reserved, (0, 0)
        monkeypatch.setattr(targets, "host", lambda: ARM)
        monkeypatch.setattr(compiler, "kernel", lambda *_: self.kernel)
        monkeypatch.setattr(compiler, "loader", lambda _, encoding: self.loaders[encoding.name])
        for module in (fixed, threads):
            monkeypatch.setattr(module, "available", lambda: 1)
        monkeypatch.setattr(launch, "_idle", [(self.workspace, self.workspace.ctypes.data)])
        return self


@contextlib.contextmanager
def emulate(ir, folder, fused=False, encodings=()):
    """`encodings` are those whose loaders the kernel may call."""
    assert QEMU, "install qemu-aarch64"
    assert GCC, "install aarch64-linux-gnu-gcc"
    modules = {"kernel": ir}
    for name in encodings:
        loader = compiler.loader_source(ARM, ENCODINGS[name])
        modules[name] = loader.replace("@anygemm", f"@load_{name}")
    for name, source in modules.items():
        module, machine = compiler.build(source, ARM, fused)
        (folder / f"{name}.o").write_bytes(machine.emit_object(module))
    driver = Path(__file__).with_name("arm_driver.c")
    objects = [f"{name}.o" for name in modules]
    subprocess.run([GCC, "-O1", "-static", driver, *objects, "-o", "run"], cwd=folder, check=True)
    symbols = subprocess.check_output(["aarch64-linux-gnu-nm", "run"], cwd=folder, text=True)
    loaders = {name: int(at, 16) for at, name in re.findall(r"(\w+) T load_(\w+)", symbols)}
    memory = np.asarray(np.memmap(folder / "memory", np.uint8, "w+", shape=64 << 20))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([QEMU, "./run", "memory"], cwd=folder, **pipes) as process:
        yield Emulator(process, memory, loaders)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    with emulate(compiler.source(ARM, "exact"), folder, encodings=SOME) as running:
        yield running


@pytest.fixture
def arm(emulator, monkeypatch):
    return emulator.install(monkeypatch)


def test_vectors(arm):
    # The 768^3 product alone would take the emulator longer than all the other tests.
    for vector in EXACT:
        if vector.m * vector.k * vector.n <= 10**7:
            checks.check_vector(vector, arm.place)


@pytest.mark.parametrize(
    "flags",
    [(1 << 22, 0), (2 << 22, 0), (3 << 22, 0), (0x7080000, 0), (0, 0x800009F)],
    ids=["up", "down", "to zero", "AHP, DN, FZ and FZ16", "flags raised"],
)
def test_the_caller_s_flags_neither_matter_nor_change(arm, flags):
    arm.flags = flags
    for vector in EXACT:
        if vector.k < 100:
            checks.check_vector(vector, arm.place)
    checks.check_conversions(np.float16, arm.place)


def test_random_products(arm):
    for seed in range(100):
        checks.check_random_product(seed, arm.place, most_threads=1)


def test_random_products_in_small_blocks(arm, small_blocks):
    for seed in range(1000, 1100):
        checks.check_random_product(seed, arm.place, most_threads=1)


def test_products_at_the_flush(arm):
    checks.check_products_at_the_flush(arm.place)


def test_bfloat16_conversions(arm):
    checks.check_conversions(ml_dtypes.bfloat16, arm.place)


def test_the_emulator_shows_arm_s_early_flush(tmp_path, monkeypatch):
    """Blind to the underflow flag, the kernel must fail; else the tests above prove nothing."""
    blind = compiler.source(ARM, "exact").replace("and i64 %status, 8", "and i64 %status, 0")
    vector = next(v for v in EXACT if v.name == "flush: rounds up to 2^-126")
    with emulate(blind, tmp_path) as arm, pytest.raises(AssertionError, match="rounds up"):
        checks.check_vector(vector, arm.install(monkeypatch).place)


@pytest.fixture(scope="module")
def fixed_emulator(tmp_path_factory):
    with emulate(compiler.source(ARM, "fixed"), tmp_path_factory.mktemp("arm")) as running:
        yield running


@pytest.fixture
def fixed_arm(fixed_emulator, monkeypatch):
    return fixed_emulator.install(monkeypatch)


@pytest.mark.parametrize("packed", [False, True])
def test_fixed_vectors(fixed_arm, packed):
    fixed_arm.flags = (1 << 22 if packed else 3 << 22, 0x800009F)
    for vector in FIXED:
        if vector.operation == "matmul" and vector.m * vector.k * vector.n <= 10**6:
            checks.check_vector(vector, fixed_arm.place, packed=packed)


def test_fixed_random_products(fixed_arm, small_blocks):
    for seed in range(100):
        checks.check_random_product(seed, fixed_arm.place, most_threads=1, mode="fixed")


def test_fixed_sums_and_their_rounding(fixed_arm):
    check_roundings(fixed_arm.place)
    check_the_largest_sums(fixed_arm.place)


@pytest.fixture(scope="module")
def tensor_emulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    with emulate(compiler.source(ARM, "tensor"), folder, encodings=SOME) as running:
        yield running


@pytest.fixture
def tensor_arm(tensor_emulator, monkeypatch):
    return tensor_emulator.install(monkeypatch)


@pytest.mark.parametrize("flags", [(0, 0), (0x7480000, 0x800009F)], ids=["default", "hostile"])
def test_tensor_vectors(tensor_arm, flags):
    tensor_arm.flags = flags
    for vector in TENSOR:
        checks.check_vector(vector, tensor_arm.place)


def test_tensor_random_products(tensor_arm, small_blocks):
    for seed in range(100):
        checks.check_random_product(seed, tensor_arm.place, most_threads=1, mode="tensor")


def test_tensor_exponents_that_jump_between_steps(tensor_arm):
    for seed in range(100):
        checks.check_jumping_exponents(seed, tensor_arm.place)


def test_tensor_corners(tensor_arm):
    checks.check_vectors_in_every_column(tensor_arm.place)
    checks.check_the_ends_of_the_quick_range(tensor_arm.place)


@pytest.mark.parametrize(("mode", "fixture"), [("exact", "arm"), ("tensor", "tensor_arm")])
def test_narrow_weights_give_the_bits_of_their_values(mode, fixture, request, small_blocks):
    arm = request.getfixturevalue(fixture)
    arm.flags = (0x7480000, 0x800009F)
    for name in SOME:
        narrow.check_values(name, mode, arm.place)
    for seed in range(30):
        narrow.check_random_product(seed, mode, arm.place, most_threads=1, names=SOME)


def test_fast(tmp_path, monkeypatch):
    with emulate(compiler.source(ARM, "fast"), tmp_path, True, ENCODINGS) as running:
        arm = running.install(monkeypatch)
        arm.flags = (0x7480000, 0x800009F)
        for name in ENCODINGS:
            narrow.check_values(name, "fast", arm.place)
        for seed in range(80):
            narrow.check_random_product(seed, "fast", arm.place, most_threads=1)
        narrow.check_activations(arm.place)
