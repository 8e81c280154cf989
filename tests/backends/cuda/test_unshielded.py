"""Repeated calls on CUDA, with a signal's handler run at each point where Python could run one."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import anygemm as ag
from anygemm.backends.cuda.streams import DEFAULT
from anygemm.core import interrupts
from anygemm.core.layout import Layout
from anygemm.core.problem import Numerics, describe
from tests.support import driverless
from tests.support.handlers import stop, with_handler

SIDE, THIRD = 1234, 5678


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


def test_a_repeated_call_makes_the_same_launches_without_the_shield(driver, operands, monkeypatch):
    x, w = operands
    out = x @ w
    first = launched(driver, lambda: ag.matmul(x, w, out=out))
    monkeypatch.setattr(interrupts, "setsignal", lambda *_: pytest.fail("it swapped"))
    assert launched(driver, lambda: ag.matmul(x, w, out=out)) == first
    assert len(first) > 1


@pytest.fixture
def product(driver, operands):
    """A repeated call on a stream, as PyTorch's are. It gives the buffers of a and out."""
    x, w = operands
    problem = describe(*(it._tensor.layout for it in (x, w, x @ w)), None, None, Numerics(), False)
    again = driver.backend.again(problem, (x @ w)._tensor.layout)

    def run(stream, a=x):
        buffers = {"a": a._tensor.buffer, "b": w._tensor.buffer}
        assert again(buffers, stream)
        return buffers["a"], buffers["out"]

    return run


def assert_later_work_follows_all(driver, product):
    product(THIRD)
    assert driver.follows[THIRD] == set(range(len(driver.launches)))


@pytest.mark.parametrize("stream", [DEFAULT, SIDE])
def test_an_exception_at_any_point_leaves_nothing_behind(driver, product, stream):
    backend = driver.backend
    in_use, held = backend._pool.in_use, backend._pool.held
    with ThreadPoolExecutor(1) as other:
        for point in itertools.count():
            product(stream)
            if not with_handler(point, stop, lambda: product(stream)):
                break
            assert not driver.contexts
            assert other.submit(lambda: backend.lock.acquire(False)).result()
            other.submit(backend.lock.release).result()
            assert (backend._pool.in_use, backend._pool.held) == (in_use, held)
            assert_later_work_follows_all(driver, product)
    assert point > 25


@pytest.mark.parametrize("theirs", [DEFAULT, SIDE])
@pytest.mark.parametrize("ours", [DEFAULT, SIDE])
def test_a_handler_at_any_point_may_make_the_same_product(driver, operands, product, ours, theirs):
    def handler():
        inner.extend(launched(driver, lambda: used.update(inner=product(theirs, y))))

    y, used = ag.random(operands[0].shape, 2, device=operands[0].device), {}
    steps = len(launched(driver, lambda: product(ours)))
    for point in itertools.count():
        product(ours)
        inner, before = [], len(driver.launches)
        if not with_handler(point, handler, lambda: used.update(outer=product(ours))):
            break
        outer = [it for it in driver.launches[before:] if not any(it is each for each in inner)]
        for launches, stream, buffers in (outer, ours, "outer"), (inner, theirs, "inner"):
            assert [it[0] for it in launches] == [stream] * steps
            for buffer, (_, parameters) in zip(used[buffers], launches[:: steps - 1], strict=True):
                assert buffer.raw.address.to_bytes(8, "little") in parameters
        assert used["inner"][1].raw is not used["outer"][1].raw
        assert not driver.contexts
        assert_later_work_follows_all(driver, product)
    assert point > 25


def test_a_repeated_call_goes_to_the_stream_that_is_current(driver, operands):
    x, w = operands
    x @ w
    with driver.backend.on_stream(SIDE):
        assert {stream for stream, _ in launched(driver, lambda: x @ w)} == {SIDE}
    assert {stream for stream, _ in launched(driver, lambda: x @ w)} == {DEFAULT}


def test_repeated_calls_do_not_run_far_ahead_of_the_card(driver, operands, monkeypatch):
    (x, w), waits = operands, []
    monkeypatch.setattr(driver.backend, "_burst", 10 * 2 * 32 * 9000 * 64)
    monkeypatch.setattr(driverless.cu, "cuEventSynchronize", lambda _: waits.append(1) or (0,))
    for _ in range(100):
        x @ w
    assert 15 <= len(waits) <= 50


@pytest.mark.parametrize(
    ("start", "direct"), [(-256, True), (-224, False), (224, False), (256, True)]
)
def test_a_borrowed_out_is_written_directly_only_where_it_is_free(driver, start, direct):
    def at(offset, writable=True):
        tensor = driver.backend.tensor_at(4096 + offset, Layout.dense("float32", (8, 8)))
        tensor.buffer.writable = writable
        return ag.Array._of(tensor)

    x = at(0)
    steps = len(launched(driver, lambda: ag.matmul(x, x, out=at(1024))))
    assert len(launched(driver, lambda: ag.matmul(x, x, out=at(start)))) == steps + (not direct)
    with pytest.raises(ValueError, match="read-only"):
        ag.matmul(x, x, out=at(start, writable=False))
