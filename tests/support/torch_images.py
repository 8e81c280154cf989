"""For the tests of convolutions, pooling, interpolation and the norms over channels."""

import numpy as np
import torch

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def last(x):
    """The same values, with the channels last in memory."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.ndim > 2 else x


def _array(x):
    return x.detach().cpu().double().numpy()


def same(x, y):
    """Bit for bit, but for the payload of a NaN."""
    bits = (np.where(np.isnan(z), np.nan, z).tobytes() for z in map(_array, (x, y)))
    return x.dtype == y.dtype and x.shape == y.shape and next(bits) == next(bits)


def close(x, truth, tolerance=2e-6):
    """The tolerance is relative to the largest value."""
    x, truth = _array(x), _array(truth)
    scale = np.abs(truth[np.isfinite(truth)]).max(initial=0)
    assert x.shape == truth.shape
    np.testing.assert_allclose(x, truth, rtol=0, atol=tolerance * scale)
    return True
