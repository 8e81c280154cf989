"""Repeated calls on CUDA, with a signal's handler run at each point where Python could run one."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import anygemm as ag
from anygemm.core import interrupts
from tests.support import driverless

SIDE_STREAM = 1234


@pytest.fixture
def driver(monkeypatch):
    return driverless.Driver(monkeypatch)


@pytest.fixture
def operands(driver):
    """For a product of several launches, with a temporary."""
    x, w = (ag.random(it, 1, device=ag.Device(driver.backend)) for it in ((32, 9000), (9000, 64)))
    assert "workspace" in ag.explain(x, w)
    return x, w


def launched(driver, work):
    before = len(driver.launches)
    work()
    return driver.launches[before:]


def with_handler(point, handler, work):
    """Whether `work` has so many points: starts of functions, returns from C, and ends of loops."""
    points, last = itertools.count(), {}

    def maybe(frame):
        inside = frame
        while inside and inside.f_code.co_filename != driverless.__file__:
            inside = inside.f_back
        if not (inside or interrupts.shield.depth) and next(points) == point:
            reached.append(True)
            handler()

    def profile(frame, event, _):
        if event in ("call", "c_return"):
            maybe(frame)
        elif event == "return" and frame.f_code.co_filename == driverless.__file__:
            maybe(frame.f_back)

    def trace(frame, event, _):
        if event == "line":
            looped, last[id(frame)] = frame.f_lasti < last.get(id(frame), 0), frame.f_lasti
            if looped:
                maybe(frame)
        elif event == "call":
            last[id(frame)] = 0
        return trace

    reached, hooks = [], (sys.getprofile(), sys.gettrace())
    try:
        sys.settrace(trace)
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        assert reached
    finally:
        sys.setprofile(hooks[0])
        sys.settrace(hooks[1])
    return bool(reached)


def test_a_repeated_call_makes_the_same_launches_without_the_shield(driver, operands, monkeypatch):
    x, w = operands
    out = x @ w
    first = launched(driver, lambda: ag.matmul(x, w, out=out))
    monkeypatch.setattr(interrupts, "setsignal", lambda *_: pytest.fail("it swapped"))
    assert launched(driver, lambda: ag.matmul(x, w, out=out)) == first
    assert len(first) > 1


def test_an_exception_at_any_point_leaves_nothing_behind(driver, operands):
    def stop():
        raise KeyboardInterrupt

    (x, w), backend = operands, driver.backend
    in_use, held = backend._pool.in_use, None
    with ThreadPoolExecutor(1) as other:
        for point in itertools.count():
            x @ w
            held = held or backend._pool.held
            if not with_handler(point, stop, lambda: x @ w):
                break
            assert not driver.contexts
            assert other.submit(lambda: backend.lock.acquire(False)).result()
            other.submit(backend.lock.release).result()
            assert (backend._pool.in_use, backend._pool.held) == (in_use, held)
    assert point > 25


@pytest.mark.parametrize("stream", [0, SIDE_STREAM])
def test_a_handler_at_any_point_may_make_the_same_product(driver, operands, stream):
    def handler():
        if stream:
            with backend.on_stream(stream):
                theirs.extend(launched(driver, lambda: ag.matmul(y, w, out=second)))
        else:
            theirs.extend(launched(driver, lambda: ag.matmul(y, w, out=second)))

    def address(array):
        return array._tensor.buffer.raw.address.to_bytes(8, "little")

    (x, w), backend = operands, driver.backend
    y, first, second = ag.random(x.shape, 2, device=x.device), x @ w, x @ w
    steps = len(launched(driver, lambda: ag.matmul(x, w, out=first)))
    for point in itertools.count():
        theirs, driver.launches[:] = [], []
        if not with_handler(point, handler, lambda: ag.matmul(x, w, out=first)):
            break
        everything = list(driver.launches)
        ours = [it for it in everything if not any(it is other for other in theirs)]
        assert len(ours) == len(theirs) == steps
        for launches, read, written in (ours, x, first), (theirs, y, second):
            assert address(read) in launches[0][1]
            assert address(written) in launches[-1][1]
        # The next work must wait for the stream that really has the latest.
        assert backend._timeline.latest == (1 if everything[-1][0] == 1 else None)
        assert not driver.contexts
        ag.matmul(x, w, out=first)
    assert point > 25


def test_a_repeated_call_goes_to_the_stream_that_is_current(driver, operands):
    x, w = operands
    x @ w
    with driver.backend.on_stream(SIDE_STREAM):
        assert {stream for stream, _ in launched(driver, lambda: x @ w)} == {SIDE_STREAM}
    assert {stream for stream, _ in launched(driver, lambda: x @ w)} == {1}


def test_repeated_calls_do_not_run_far_ahead_of_the_card(driver, operands, monkeypatch):
    (x, w), waits = operands, []
    monkeypatch.setattr(driver.backend, "_burst", 10 * 2 * 32 * 9000 * 64)
    monkeypatch.setattr(driverless.cu, "cuEventSynchronize", lambda _: waits.append(1) or (0,))
    for _ in range(100):
        x @ w
    assert 15 <= len(waits) <= 50
