"""Copies over the bus, of any view, in chunks and on several threads."""

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.webgpu import staging
from anygemm.backends.wgsl import host_bytes
from anygemm.backends.wgsl.host_bytes import HostBytes
from tests.support.helpers import F16, assert_same, values


@pytest.fixture(autouse=True)
def _many_threads(monkeypatch):
    monkeypatch.setattr(host_bytes, "_SHARE", 4096)
    monkeypatch.setattr(host_bytes, "_THREADS", 5)


@pytest.mark.parametrize("seed", range(30))
def test_any_range_of_any_view(seed):
    rng = np.random.default_rng(seed)
    whole = rng.integers(1, 1 << 16, rng.integers(1, 60, rng.integers(1, 4)), np.uint16)
    steps = tuple(slice(None, None, rng.choice([1, 2, -1])) for _ in whole.shape)
    view = whole[steps].transpose(rng.permutation(whole.ndim))
    start, stop = sorted(rng.integers(0, view.size + 1, 2))
    part, expected = HostBytes(view)[2 * start : 2 * stop], view.flatten()

    flat = np.zeros(stop - start + 1, np.uint16)
    part.copy_to(flat.view(np.uint8))
    assert_same(flat, np.append(expected[start:stop], np.uint16(0)))
    part.copy_from((~flat).view(np.uint8))
    expected[start:stop] = ~expected[start:stop]
    assert_same(view.flatten(), expected)


def test_views_cross_in_more_chunks_than_the_ring_has(gpu, monkeypatch):
    gpu.empty_cache()
    monkeypatch.setattr(staging, "CHUNK", 12288)
    try:
        a = values((700, 301), 1, F16)[::-1, 3:]
        x, out = ag.asarray(a, device=gpu), np.zeros((700, 603), F16)
        assert_same(x[1:, :].numpy(), a[1:])
        ag.matmul(x, np.eye(298, 297, dtype=F16), out=out[:, 1:595:2])
        assert_same(out[:, 1:595:2], a[:, :297])
        assert not out[:, ::2].any()
    finally:
        gpu.empty_cache()
