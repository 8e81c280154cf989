"""A repeated operation skips its checks, and must notice all that they would."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import anygemm as ag
from anygemm.runtime import rows
from tests.support.arrays import assert_equal
from tests.support.handlers import stop, with_handler
from tests.support.helpers import assert_same, values

USES = [
    lambda x, y: 2 - x * y,
    lambda x, y: x.__iadd__(y),
    lambda x, y: np.maximum(y, 0.5, out=x),
    lambda x, y: ag.layer_norm(x, y, y, eps=0.1),
    lambda x, y: x.mean(0),
    lambda x, y: x.argmax(1, keepdims=True),
]


@pytest.mark.parametrize("use", USES)
def test_other_arrays_of_the_same_kind_take_the_short_way(use, native, monkeypatch):
    def there(seed):
        return ag.asarray(values((3, 7), seed), device=native), ag.random(7, seed, device=native)

    first, second = use(*there(1)), use(*there(2))
    monkeypatch.setattr(rows, "_run", None)
    assert_same(use(*there(1)), first)
    assert_same(use(*there(2)), second)
    assert ag.digest(first) != ag.digest(second)


def test_long_rows_are_repeated_with_their_temporaries(native):
    for seed in range(3):
        host = values((2, 40000), seed)
        assert_same(ag.asarray(host, device=native).max(1), host.max(1))


def test_numbers_that_only_look_alike(native):
    host = values(5)
    x, whole = ag.asarray(host, device=native), ag.zeros(5, "int32", device=native)
    for number in 0.0, -0.0, np.float32(0), np.float32(-0.0), 0, 2, np.nan, np.nan:
        assert_equal(x * number, host * np.float32(number))
    assert_same(whole + 1, np.ones(5, np.int32))
    with pytest.raises(TypeError, match="astype"):
        whole + 1.0


def test_an_operand_that_now_overlaps_the_result_is_noticed(native):
    host = values((2, 3000))
    x, other = (ag.asarray(host.copy(), device=native) for _ in range(2))
    x[0, 1:].__iadd__(other[0, :-1])
    host[0, 1:] += host[0, :-1]
    for it in x, host:
        it[0, 1:] += it[0, :-1]
    assert_same(x, host)


def test_an_array_that_is_now_read_only_is_refused():
    host = values(3)
    ag.asarray(host, device="cpu").__imul__(1)
    host.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ag.asarray(host, device="cpu").__imul__(1)


def test_no_array_is_kept_alive():
    host = values(3)
    x, gone = ag.asarray(host, device="cpu"), weakref.ref(host)
    x += x * 2
    del x, host
    assert gone() is None


def test_a_handler_may_compute_and_raise_at_any_point(native_gpu):
    def handler():
        results.append((y * 3, 1))
        stop()

    x, y = (ag.asarray(values(8, seed), device=native_gpu) for seed in range(2))
    gc.collect()
    in_use = native_gpu._backend._pool.in_use
    for point in itertools.count():
        results = [(x * 3, 0), (y * 3, 1)][:1]
        if not with_handler(point, handler, lambda: results.append((x * 3, 0))):  # noqa: B023
            break
        for result, seed in results:
            assert_same(result, values(8, seed) * 3)
    results = result = None
    assert point > 20
    assert native_gpu._backend._pool.in_use == in_use
