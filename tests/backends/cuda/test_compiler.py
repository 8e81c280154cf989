"""What needs NVRTC but no card: every kernel family compiles, and the cache on disk is sound."""

import ctypes
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import anygemm as ag
from anygemm.backends.cuda import cards, profiles, source
from anygemm.backends.gpu import copies
from anygemm.backends.gpu.families.direct import Direct
from anygemm.backends.gpu.families.lanes import Lanes
from anygemm.backends.gpu.families.quantise import TeamQuantise
from anygemm.backends.gpu.families.select import Merge, Select
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.gpu.families.wgmma import Wgmma
from anygemm.backends.gpu.family import MOST_TRIPS
from anygemm.backends.gpu.launch import Kernel
from anygemm.backends.gpu.mode import Choice, Target
from anygemm.backends.gpu.planner import plan_product
from anygemm.core.layout import Layout
from anygemm.core.problem import Numerics, describe
from anygemm.runtime import discovery
from anygemm.spec.tensor import SEGMENT

if sys.platform == "darwin":
    pytest.skip("there is no NVRTC for macOS", allow_module_level=True)

from anygemm.backends.cuda import compiler

#: The most shared memory that a block can have, by compute capability.
SHARED_BYTES = {75: 64 << 10, 80: 163 << 10, 90: 227 << 10, 120: 99 << 10}
#: Without those that have a test file of their own.
FAMILIES = {
    path.stem
    for path in Path(cards.__file__).with_name("kernels").glob("*.cu")
    if not path.stem.startswith(("decode", "expand", "attention", "rows", "window"))
}
SMALL = 'extern "C" __global__ void one(float* x) { x[0] = %s; }'


def kernels(config, mode="fast", dtype="float32", sizes=(64, 64, 64), splits=1, **epilogue):
    m, k, n = sizes
    a, b, out, bias = (Layout.dense(dtype, shape) for shape in ((m, k), (k, n), (m, n), (n,)))
    out = out._replace(dtype="float32") if "sieve" in epilogue else out
    numerics = Numerics(mode, gemv=isinstance(config, Lanes), **epilogue)
    problem = describe(a, b, out, None, bias if numerics.activation else None, numerics, False)
    if not config.takes(problem):
        return []
    plan = plan_product(
        problem, Target(lambda _: Choice(config, splits), "rounded", quantiser=TeamQuantise)
    )
    return [launch.kernel for launch in plan.launches]


def tables(capability):
    costs = profiles.for_card(capability, 64, 1000).costs
    return [(mode, rows) for mode, rows in costs.items() if "quantised" not in mode]


def samples(capability):
    """For the smallest config of each family in each mode, which compiles soonest: its variants."""
    copy = copies.plan_copy(Layout.dense("float64", (9,)), Layout.dense("bfloat16", (9,)))
    found = [plan.launches[0].kernel for plan in (copies.plan_random(9, 1), copy)]
    table, rows = Layout.dense("float32", (9, 8)), Layout.dense("int32", (9,))
    found += [copies.plan_take(table, rows, table).launches[0].kernel]
    found += kernels(Direct(1), splits=2)
    found += [Kernel(Select("float32", 128, 64, "marks", True)), Kernel(Merge("float64"))]
    found += [Kernel(Select("bfloat16", 128, 64, "matrix"))]
    for mode, costs in tables(capability):
        configs = sorted(costs, key=lambda config: math.prod(config.tile))
        for config in {config.family: config for config in reversed(configs)}.values():
            activation = "gelu" if mode == "fast" else "relu6"
            found += kernels(config, mode, "bfloat16", activation=activation)
            if config.family in ("mma", "wgmma") and mode == "fast":
                found += kernels(config, mode, "float16", sieve=1)
            if isinstance(config, Wgmma):
                found += kernels(replace(config, bm=128, stages=4, cluster=2), dtype="float16")
            if config.family in ("mma", "wgmma", "digit_dots"):
                found += kernels(config, mode, "bfloat16", (33, 2 * config.step + 1, 35), splits=2)
            if mode == "tensor":
                found += kernels(config, mode, "float16", (7, SEGMENT + 1, 35))
            elif config.family in ("mma", "wgmma"):
                found += kernels(config, mode, "float16", (33, 64, 35))
            elif mode != "fixed":
                # So long a sum is carried from launch to launch in `exact`.
                k = 32 * MOST_TRIPS + 4 if mode == "exact" else 64
                n = 1 if config.family == "lanes" else 8
                found += kernels(config, mode, sizes=(8, k, n))[-2:]
        if mode == "fast":
            wide = (
                kernels(config, dtype="float64", activation="silu")
                for config in configs
                if config.family == "tiled"
            )
            found += next(filter(None, wide))
            if dmma := [config for config in configs if config.family == "dmma"]:
                found += kernels(dmma[0], dtype="float64", sizes=(33, 64, 35))
    return list(dict.fromkeys(found))


@pytest.mark.parametrize(
    "capability",
    [pytest.param(it, marks=[pytest.mark.long] * (it != 80)) for it in SHARED_BYTES],
)
def test_every_family_compiles(capability):
    chosen = samples(capability)
    hopper = {"wgmma", "digit_wgmma"}
    older = {75: {"dmma", "mma", "skinny", *hopper}, 80: hopper, 120: {"dmma", *hopper}}
    absent = older.get(capability, set())
    assert {kernel.config.family for kernel in chosen} == FAMILIES - absent
    architecture = compiler.target(capability)
    assert architecture == f"sm_{capability}" + "a" * (capability == 90)
    for kernel in chosen:
        text = source.render(kernel, capability)
        image = compiler.build(text, architecture, unfused=kernel.arithmetic != "fused")
        assert image.startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_config_of_a_card_fits_its_shared_memory(capability):
    for mode, costs in tables(capability):
        for config in costs:
            # The chooser passes over the deepest rings, and has another of the family for that.
            if config.family == "skinny" and config.shared_bytes > SHARED_BYTES[capability]:
                assert capability == 120
                assert (config.bm, config.bn) != (8, 32)
                continue
            for dtype in ("float16", "float64") if mode == "fast" else ("bfloat16",):
                for kernel in kernels(config, mode, dtype):
                    assert source.shared_bytes(kernel) <= SHARED_BYTES[capability], kernel


def test_a_card_that_is_newer_than_nvrtc_gets_ptx():
    architecture = compiler.target(990)
    assert architecture.startswith("compute_")
    assert b".entry one" in compiler.build(SMALL % "1", architecture)


@pytest.mark.parametrize(
    ("step", "found"),
    [
        ("fmaf(x, y, sum)", "fma.rn.f32"),
        ("x * y + sum", "fma.rn.f32"),
        # With no rounding named, the assembler is free to fuse it with a later instruction.
        ("multiply(x, y) + sum", "add.f32"),
    ],
)
def test_exact_refuses_code_that_is_or_may_be_fused(step, found):
    (kernel,) = kernels(Tiny(2), "exact")
    text = source.render(kernel, 80)
    spoilt = text.replace("return add(sum, multiply(x, y));", f"return {step};")
    assert compiler.build(spoilt, "sm_80")
    with pytest.raises(ag.DeviceError, match=f"{found} in a kernel that promises its bits"):
        compiler.image(spoilt, "sm_80", unfused=True)


def test_a_compile_error_comes_with_its_log():
    with pytest.raises(ag.DeviceError, match=r"(?s)sm_80.*nonsense"):
        compiler.build(SMALL % "nonsense", "sm_80")


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """An empty cache, and a list that grows with each compilation."""
    monkeypatch.setenv("ANYGEMM_CACHE_DIR", str(tmp_path))
    build, made = compiler.build, []
    monkeypatch.setattr(compiler, "build", lambda *given: made.append(given) or build(*given))
    return made


def test_the_cache_is_keyed_on_all_that_decides_an_image(builds, monkeypatch):
    keys = [(SMALL % 1, "sm_80"), (SMALL % 2, "sm_80"), (SMALL % 1, "sm_75")]
    images = [compiler.image(*key) for key in keys]
    assert [compiler.image(*key) for key in keys] == images
    assert len(set(images)) == len(builds) == 3
    compiler.image(*keys[0], unfused=True)
    monkeypatch.setattr(compiler, "version", lambda: (99, 0))
    compiler.image(*keys[0])
    assert len(builds) == 5


@pytest.mark.parametrize("damage", ["empty", "cut", "one bit", "another entry"])
def test_a_damaged_entry_is_rebuilt(builds, tmp_path, damage):
    image = compiler.image(SMALL % 1, "sm_80")
    (path,) = (tmp_path / "cuda").iterdir()
    compiler.image(SMALL % 2, "sm_80")
    (other,) = set((tmp_path / "cuda").iterdir()) - {path}
    good = path.read_bytes()
    flipped = good[:500] + bytes([good[500] ^ 1]) + good[501:]
    spoilt = {
        "empty": b"",
        "cut": good[:-9],
        "one bit": flipped,
        "another entry": other.read_bytes(),
    }
    path.write_bytes(spoilt[damage])
    assert compiler.image(SMALL % 1, "sm_80") == image
    assert (len(builds), path.read_bytes()) == (3, good)


def test_a_folder_that_cannot_be_written_only_costs_time(builds, tmp_path):
    # Permissions do not stop root, but a file in the folder's place does.
    (tmp_path / "cuda").write_text("in the way")
    assert compiler.image(SMALL % 1, "sm_80") == compiler.image(SMALL % 1, "sm_80")
    assert len(builds) == 2


def test_a_read_only_cache_is_still_read(builds, monkeypatch):
    first = compiler.image(SMALL % 1, "sm_80")

    def refuse(*_):
        raise PermissionError("read-only")

    monkeypatch.setattr(compiler.cache, "write", refuse)
    assert compiler.image(SMALL % 1, "sm_80") == first != compiler.image(SMALL % 2, "sm_80")
    assert len(builds) == 2


def test_two_processes_fill_one_cache(builds, tmp_path):
    script = (
        "from anygemm.backends.cuda import compiler\n"
        "print(flush=True); input()\n"
        f"for value in range(8): compiler.image({SMALL!r} % value, 'sm_80')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.flush()
    for racer in racers:
        racer.communicate(timeout=120)
    assert [racer.returncode for racer in racers] == [0, 0]
    assert len(list((tmp_path / "cuda").iterdir())) == 8
    assert all(compiler.image(SMALL % value, "sm_80") for value in range(8))
    assert builds == []


@pytest.fixture
def reason(monkeypatch):
    """Finds CUDA afresh, checks that the automatic choice moves on, and says why."""
    monkeypatch.setattr(discovery, "_found", {**discovery._found})
    discovery._found.pop("cuda", None)

    def find():
        with pytest.raises(ag.DeviceError) as raised:
            ag.random(4, 1, device="cuda")
        assert not ag.random(4, 1).device.id.startswith("cuda")
        assert discovery.find("cuda").reason in str(raised.value)
        return str(raised.value)

    return find


def test_no_driver(reason, monkeypatch):
    load = ctypes.CDLL
    monkeypatch.setattr(
        ctypes,
        "CDLL",
        lambda name, *rest, **more: load(name and name.replace("cuda", "absent"), *rest, **more),
    )
    assert "no NVIDIA driver" in reason()


def test_an_old_driver(reason, monkeypatch):
    monkeypatch.setattr(cards, "driver_version", lambda: (11, 4))
    assert "too old: it runs CUDA 11.4" in reason()


def test_a_driver_for_cuda_12_is_told_of_its_extra(reason, monkeypatch):
    monkeypatch.setattr(cards, "driver_version", lambda: (12, 4))
    monkeypatch.setattr(compiler, "version", lambda: (13, 0))
    assert 'update the driver, or run pip install ".[cuda12]"' in reason()


def test_an_old_card(reason, monkeypatch):
    from anygemm.backends.cuda.driver import Card

    monkeypatch.setattr(cards, "driver_version", lambda: (99, 0))
    monkeypatch.setattr(Card, "all", lambda: [Card(0, 0, "GTX 1080", 61, 20, 49152, 8 << 30, 320)])
    assert "7.5 or more, and found GTX 1080" in reason()


def test_anygemm_devices_says_when_the_extra_is_missing():
    script = (
        "import sys; sys.modules['cuda.bindings'] = None; sys.argv = ['anygemm', 'devices']\n"
        "from anygemm.backends.cuda import cards; cards.driver_version = lambda: (13, 0)\n"
        "from anygemm.tools.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "cuda: the extra 'cuda' is not installed" in done.stdout
    assert 'pip install ".[cuda]"' in done.stdout
    assert '".[cuda12]" beside a PyTorch for CUDA 12' in done.stdout
