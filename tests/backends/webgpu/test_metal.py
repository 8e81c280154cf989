"""What anygemm does about Metal's faults, on an adapter that only says that it is an M1."""

import signal

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.webgpu import native, staging
from anygemm.backends.webgpu.device import WebGpu
from anygemm.core import memory
from anygemm.core.modes import MODES
from tests.support.adapters import disguised
from tests.support.helpers import assert_close, assert_same, values

MIB = 1 << 20


def m1(interface="Metal"):
    adapter = disguised(backend_type=interface, adapter_type="IntegratedGPU", device="Apple M1")
    return ag.Device(WebGpu(adapter, 0))


def test_no_kernel_has_more_than_256_threads():
    def most(device):
        return max(config.threads for mode in MODES for config in device._backend.configs(mode))

    device, a, b = m1(), values((1, 768), 1), values((768, 768), 2)
    assert most(device) == 256 < most(m1("D3D12"))
    assert_close(ag.matmul(a, b, device=device), a, b)
    assert max(kernel.config.threads for kernel in device._backend.pipelines) <= 256


def test_no_wait_blocks_in_the_driver(monkeypatch):
    monkeypatch.setattr(native, "wait", lambda *_: pytest.fail("it blocked"))
    monkeypatch.setattr(staging, "CHUNK", 4096)
    device, a = m1(), values((64, 640))
    assert_same(ag.asarray(a, device=device), a)
    x = ag.asarray(np.ones((8, 8), np.float32), device=device)
    results = [ag.matmul(x, x, alpha=alpha) for alpha in range(600)]
    assert [y.numpy()[0, 0] for y in results[::50]] == list(range(0, 4800, 400))


@pytest.mark.parametrize("wait", [ag.Array.numpy, lambda y: y.device.synchronize()])
def test_the_wait_for_work_that_never_ends_can_be_interrupted(wait, monkeypatch):
    def never(device):
        polls.append(device)
        if len(polls) == 100:
            signal.raise_signal(signal.SIGINT)
        return False

    a, polls = values((8, 8)), []
    x = ag.asarray(a, device=m1())
    y = x @ x
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(native, "is_idle", never)
            with pytest.raises(KeyboardInterrupt):
                wait(y)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(polls) == 100
    assert_close(y, a, a)


def test_memory_is_capped_at_half_of_the_hosts(monkeypatch):
    monkeypatch.setattr(memory, "of_host", lambda: 4 * MIB)
    device, a = m1(), values((16, 49152))
    with pytest.raises(ag.OutOfMemoryError):
        ag.asarray(a, device=device)
    assert "in blocks" in ag.explain(a, a.T, device=device)
    assert_close(ag.matmul(a, a.T, device=device), a, a.T)
    assert 0 < device.memory_used() <= 2 * MIB
    monkeypatch.setenv(memory.VARIABLE, "4MiB")
    assert_same(ag.asarray(a, device=device), a)
