"""What the tests of `search` and `topk` share."""

import numpy as np

import anygemm as ag
from anygemm.spec import search as reference
from tests.support.helpers import F32, F64, assert_same, on_host

METRICS = ("dot", "cosine", "l2")


def whole_numbers(shape, seed, dtype=F32, most=8):
    """Every mode sums their products exactly, and many scores are equal."""
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(dtype)


def assert_found(found, expected):
    for result, right in list(zip(found, expected, strict=True))[::-1]:
        assert_same(result, right)


@np.errstate(all="ignore")
def check_whole(found, queries, corpus, k, metric="dot"):
    """For `whole_numbers`, against float64. A cosine is the two products of its definition."""
    q, c = (on_host(x).astype(F64) for x in (queries, corpus))
    scores = (q @ c.T).astype(F32)
    if metric == "l2":
        scores = ((q * q).sum(1)[:, None] + (c * c).sum(1) - 2 * scores).astype(F32)
    elif metric == "cosine":
        scores = scores * reference.lengths(q)[1][:, None] * reference.lengths(c)[1]
    values, indices = map(on_host, found)
    assert_found((values + 0, indices), reference.best(scores + 0, k, metric != "l2", False))


def check_topk(x, k, largest=True):
    assert_found(ag.topk(x, k, largest=largest), reference.best(on_host(x), k, largest, largest))
