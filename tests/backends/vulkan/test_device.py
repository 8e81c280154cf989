"""What is particular to Vulkan: its limits, its copies, its cache and its faults."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu.families.tiled import Tiled
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.backends.gpu.family import Limits
from anygemm.backends.gpu.launch import Kernel
from anygemm.backends.vulkan import native, staging
from anygemm.backends.vulkan.device import Vulkan
from anygemm.backends.wgsl import dispatching, pacing
from anygemm.runtime import discovery
from anygemm.tools.bench import runner as bench
from anygemm.tools.tuning import runner as tuner
from tests.support.helpers import assert_close, assert_same, values

MIB = 1 << 20


@pytest.fixture
def like(vulkan):
    """The card anew, but for what it says of itself."""
    return lambda **said: ag.Device(Vulkan(vulkan._backend.card._replace(**said), 0))


def run(text, **environment):
    command = [sys.executable, "-c", textwrap.dedent(text)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().split()


def validated(text, **environment):
    """`run`, under Khronos's layer, which prints what it finds."""
    tools = Path(shutil.which("spirv-val")).parents[1]
    return run(
        text,
        LD_LIBRARY_PATH=str(tools / "lib"),
        VK_LAYER_PATH=str(tools / "share/vulkan/explicit_layer.d"),
        VK_INSTANCE_LAYERS="VK_LAYER_KHRONOS_validation",
        # On NVIDIA's driver this comes of looking up a function for video, which we never do.
        VK_LAYER_MESSAGE_ID_FILTER="WARNING-vkGetDeviceProcAddr-device",
        **environment,
    )


def test_a_kernel_past_a_limit_never_reaches_the_driver(like):
    for limits in (
        Limits(threads=128, shared_bytes=1 << 20),
        Limits(threads=1024, shared_bytes=1024),
    ):
        backend = like(workgroup=limits)._backend
        with pytest.raises(ag.DeviceError, match="beyond the limits of vulkan:0"):
            backend.compile(Kernel(Tiled(64, 64, 8, 4, 4)))
        assert not backend._is_open()


def test_the_heap_is_never_overfilled(like):
    device, a = like(memory=2 * MIB), values((16, 49152))
    with pytest.raises(ag.OutOfMemoryError):
        ag.asarray(a, device=device)
    assert "in blocks" in ag.explain(a, a.T, device=device)
    assert_close(ag.matmul(a, a.T, device=device), a, a.T)
    assert 0 < device.memory_used() <= 2 * MIB


def test_the_count_of_allocations_is_a_limit_too(like):
    device, held = like(allocations=260), []
    with pytest.raises(ag.OutOfMemoryError):
        held.extend(ag.asarray(values(4), device=device) for _ in range(260))
    assert len(held) == 4
    held.pop()
    assert_same(ag.asarray(values(400), device=device), values(400))


def test_copies_of_many_chunks_at_odd_places_reuse_a_few_stages(like, monkeypatch):
    monkeypatch.setattr(staging, "CHUNK", 4096)
    device, host = like(), values(100_001, dtype=np.float16)
    host.flags.writeable = False
    x = ag.asarray(host, device=device)
    assert_same(x, host)
    assert_same(x[3:70_000], host[3:70_000])
    assert 2 <= len(device._backend._queue._stages) <= 5
    device.empty_cache()
    assert not device._backend._queue._stages


def test_a_slow_gpu_gets_many_short_submissions_and_the_same_bits(vulkan, monkeypatch):
    a, b, backend = values((300, 64), 1), values((64, 500), 2), vulkan._backend
    whole, before = ag.matmul(a, b, device=vulkan), backend._queue._sent
    monkeypatch.setattr(pacing, "TARGET_SECONDS", 0)
    monkeypatch.setattr(backend.pace, "allowance", 1e6)
    assert_same(ag.matmul(a, b, device=vulkan), whole)
    assert backend._queue._sent - before > 15


def test_small_calls_share_submissions_and_see_each_others_results(vulkan):
    x = ag.asarray(np.zeros((8, 8), np.float32), device=vulkan)
    one, before = (
        ag.asarray(np.ones((8, 8), np.float32), device=vulkan),
        vulkan._backend._queue._sent,
    )
    for _ in range(200):
        x = ag.matmul(one, one, c=x)
    assert vulkan._backend._queue._sent - before < 10
    assert (x.numpy() == 1600).all()


@pytest.mark.parametrize("wait", [ag.Array.numpy, lambda y: y.device.synchronize()])
def test_the_wait_for_work_that_never_ends_can_be_interrupted(vulkan, wait, monkeypatch):
    def never(*_):
        polls.append(1)
        if len(polls) == 20:
            signal.raise_signal(signal.SIGINT)
        return 2  # VK_TIMEOUT

    a, polls = values((8, 8)), []
    x = ag.asarray(a, device=vulkan)
    y = x @ x
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(vulkan._backend._queue.vk, "WaitSemaphores", never)
            with pytest.raises(KeyboardInterrupt):
                wait(y)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_close(y, a, a)


@pytest.mark.parametrize("lost", [True, False])
def test_a_lost_device_is_reported_and_opens_again(like, lost):
    device, a = like(), values((8, 8))
    x = ag.asarray(a, device=device)
    y = x @ x
    device.synchronize()
    vk = device._backend._queue.vk
    wait, vk.WaitSemaphores = vk.WaitSemaphores, lambda *_: native.DEVICE_LOST if lost else -1
    if lost:
        vk.DeviceWaitIdle = lambda _: native.DEVICE_LOST
    with pytest.raises(ag.DeviceError, match=r"was lost.*again" if lost else "OUT_OF_HOST_MEMORY"):
        y.numpy()
    vk.WaitSemaphores = wait
    assert_close(ag.matmul(a, a, device=device), a, a)
    if not lost:
        assert_close(y, a, a)
        return
    for use in x.numpy, lambda: x @ x:
        with pytest.raises(ag.DeviceError, match="make it again"):
            use()


def test_a_second_start_compiles_nothing_and_none_imports_pytorch(vulkan, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('it was imported')")
    text = f"""
        import os, sys
        sys.path.insert(0, {str(tmp_path)!r})
        import anygemm as ag
        from anygemm.backends.vulkan import compiler
        x = ag.asarray([[1.0, 2.0]], device="vulkan")
        print((x @ x.T).numpy()[0, 0], compiler._session.cache_info().misses > 0)
    """
    cache = {"ANYGEMM_CACHE_DIR": str(tmp_path / "cache")}
    assert run(text, **cache) == ["5.0", "True"]
    assert run(text, **cache) == ["5.0", "False"]
    # As by a copy that was not finished.
    for entry in (tmp_path / "cache" / "spirv").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert run(text, **cache) == ["5.0", "True"]
    assert run(text, ANYGEMM_CACHE_DIR=str(tmp_path / "torch.py" / "no folder"))[0] == "5.0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_exit_in_the_ordinary_way(vulkan):
    text = """
        import os, signal, sys, warnings
        import anygemm as ag
        warnings.simplefilter("ignore", DeprecationWarning)
        x = ag.asarray([[1.0, 2.0]], device="vulkan")
        square = ag.random((256, 256), 1, device="vulkan")
        (square @ square).numpy(), square @ square, square @ square
        square._tensor.backend._queue.submit()  # It is still running at the fork.
        if os.fork() == 0:
            signal.alarm(60)
            sys.exit(0)
        print(os.wait()[1], x.numpy().sum())
    """
    assert run(text) == ["0", "3.0"]


@pytest.mark.parametrize("barriers", [True, False])
def test_khronos_validation_finds_a_fault_only_without_the_barriers(vulkan, barriers):
    text = f"""
        import anygemm as ag
        from anygemm.backends.vulkan import commands
        if not {barriers}:
            commands._BETWEEN_KERNELS = commands._barrier(2, 2, 0, 0)
        x = y = ag.asarray(ag.random((8, 8), 1, device="vulkan").numpy(), device="vulkan")
        for _ in range(70):
            y = ag.matmul(x, x, c=y)
        x._tensor.backend.measure(lambda: x @ x, 2, before=lambda: x @ x)
        x.device.empty_cache()
        print(y.numpy().size)
    """
    said = validated(
        text, VK_VALIDATION_VALIDATE_SYNC="1", VK_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC="1"
    )
    assert said == ["64"] if barriers else "SYNC-HAZARD-READ-AFTER-WRITE" in said


def test_descriptor_sets_are_reused_but_not_while_their_work_waits(like, monkeypatch):
    monkeypatch.setattr(dispatching, "MOST_BOUND", 2)
    device = like()
    xs = [ag.asarray(np.full((4, 4), at, np.float32), device=device) for at in range(30)]
    for _ in range(12):
        ys = [x @ x for x in xs]
        assert [y.numpy()[0, 0] for y in ys] == [4 * at * at for at in range(30)]
    made = [kind for kind, _ in device._backend._dispatcher._descriptors._made]
    assert made.count("DescriptorPool") == 1


def test_bench_times_it_by_its_own_timer(vulkan):
    found = bench.run([(33, 20, 40)], device="vulkan")
    assert (found["device"], found["wrong"]) == ("vulkan:0", [])
    assert 0 < found["rows"][0]["ours"]["seconds"] < 1


def test_a_tuned_choice_is_stored_and_used(like, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYGEMM_CACHE_DIR", str(tmp_path))
    backend = like()._backend
    backend.space = {Tiny: {"rows": (1, 2, 4)}}
    monkeypatch.setitem(discovery._found, "vulkan", discovery.Found((backend,)))
    (row,) = tuner.run([(1, 20, 24, 16)], device="vulkan", budget=20)["rows"]
    assert (row["rejected"], row["tried"] > 1) == ([], True)
    plan = ag.explain(values((20, 24)), values((24, 16)), device=like())
    assert f"as tuned in {backend.table_key.path}\nlaunch {row['after']['kernel']}" in plan
