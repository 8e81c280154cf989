"""The CPU's fused attention against the reference."""

import numpy as np
import pytest

from anygemm.backends.cpu import attention, targets
from tests.support import attention as cases
from tests.support.attention import DTYPES, KINDS, assert_same


def replay(case, cores=1):
    def run(p, *arrays):
        addresses = (0 if x is None else x.ctypes.data for x in arrays)
        attention.prepare(p, targets.host(), cores)(*addresses)

    return cases.compute(case, run)


def check(kind, dtype):
    for queries, keys, sizes in (19, 13, (5, 70)), (5, 700, (24, 8)):
        case = cases.case(kind, dtype, queries, keys, sizes=sizes)
        assert_same(replay(case), case.expected())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_the_reference_bits(kind, dtype):
    check(kind, dtype)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_every_instruction_set_gives_them(target, kind):
    for dtype in DTYPES:
        check(kind, dtype)


def test_threads_and_calls_change_no_bit(monkeypatch):
    case = cases.case("sliding", "bfloat16", 90, 150, heads=(6, 2))
    whole = replay(case)
    monkeypatch.setattr(attention, "_TERMS_FOR_A_THREAD", 1)
    monkeypatch.setattr(attention, "_TERMS_IN_A_CALL", 1)
    assert_same(replay(case, cores=3), whole)


def test_any_strides_will_do():
    case = cases.case("padded", "float16", 9, 40)
    turned = [np.asfortranarray(x) for x in case[:4]]
    assert_same(replay(cases.Case(*turned)), case.expected())


def test_vectors():
    assert not cases.wrong_vectors(replay)
