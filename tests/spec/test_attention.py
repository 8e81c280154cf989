"""The reference of fused attention: its vectors, its error, and what a row's bits ignore."""

import ml_dtypes
import numpy as np
import pytest

from anygemm.spec import attention as spec
from tests.support import attention as cases
from tests.support.attention import DTYPES, Case, assert_same


def test_vectors():
    assert len(cases.vectors()) == 16
    assert not cases.wrong_vectors(Case.expected)


def test_the_power_is_close_and_never_leaves_its_binade():
    fractions = np.r_[:4096, 0 : 1 << 23 : 61, (1 << 23) - 4096 : 1 << 23]
    powers = spec.power(fractions + 127.0 * 2**23)
    assert powers[0] == 1
    assert np.abs(powers / 2 ** (fractions / 2**23) - 1).max() < 1.05e-4
    assert not spec.power(np.array([0, -1, -np.inf, np.nan])).any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["plain", "sliding", "holes", "biased"])
def test_it_is_close_to_float64(kind, dtype):
    case = cases.case(kind, dtype, 8, 600)
    query, key, value = (x.astype(float) for x in case[:3])
    mask = np.True_ if case.mask is None else case.mask
    bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(float)
    scores = query @ key.mT * case.scale + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    wanted = weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1)
    error = np.linalg.norm(case.expected().astype(float) - wanted) / np.linalg.norm(wanted)
    assert error < 0.4 * float(ml_dtypes.finfo(DTYPES[dtype]).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_hidden_keys_round_a_row_change_nothing(dtype):
    case = cases.case("holes", dtype, 6, 560, seed=1)
    pad = [(0, 0), (0, 0), (37, 500), (0, 0)]
    key, value = (np.pad(x, pad, constant_values=np.nan) for x in case[1:3])
    seen = np.pad(case.mask, [*pad[:2], pad[3], pad[2]])
    for mask in seen, np.where(seen, 0, ml_dtypes.finfo(key.dtype).min).astype(key.dtype):
        assert_same(Case(case.query, key, value, mask).expected(), case.expected())


def test_the_corners():
    def row(scores, values):
        key, value = (np.array(x, np.float16).reshape(1, 1, -1, 1) for x in (scores, values))
        return float(Case(np.ones((1, 1, 1, 1), np.float16), key, value).expected().item())

    assert row([3], [0.1]) == float(np.float16(0.1))
    assert row([], []) == row([-np.inf], [5]) == 0
    assert row([-np.inf, 1], [5, 7]) == 7
    assert row([0, 1], [np.inf, 7]) == np.inf
    assert np.isnan([row([np.inf, 1], [5, 7]), row([1, np.nan], [5, 7])]).all()
