import pytest

from anygemm.backends.cpu import blocking, compiled, fixed_blocking, targets, tensor_blocking
from anygemm.runtime import shortcuts
from tests.support.cpu import TARGETS


@pytest.fixture(autouse=True)
def _no_prepared_calls():
    """A repeated call keeps its kernel and its plan, which these tests swap for others."""
    forget_calls()
    yield
    forget_calls()


def forget_calls():
    shortcuts.known.clear()
    compiled._prepared.cache_clear()


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    monkeypatch.setattr(targets, "host", lambda: TARGETS[request.param])


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes small products take many blocks, slabs, calls and threads."""
    limits = {"BLOCK_M": 12, "BLOCK_N": 32, "BLOCK_K": 16, "GEMV_K": 64, "LONG_K": 64, "_L1": 64}
    for name, value in {**limits, "THREAD_WORK": 1, "CALL_WORK": 20_000}.items():
        monkeypatch.setattr(blocking, name, value)
    for name, value in {"BLOCK": 24, "BLOCK_K": 16, "BAND": 8, "DOT_K": 64}.items():
        monkeypatch.setattr(fixed_blocking, name, value)
    for name, value in {
        "BLOCK_M": 5,
        "BLOCK_N": 64,
        "BLOCK_K": 48,
        "PANEL": 1024,
        "FEW_ROWS": 2,
    }.items():
        monkeypatch.setattr(tensor_blocking, name, value)
    forget_schedules()
    yield
    forget_schedules()


def forget_schedules():
    blocking.schedule.cache_clear()
    fixed_blocking.schedule.cache_clear()
    tensor_blocking.schedule.cache_clear()
