"""What the tests of an Array's operations share: awkward values and views, and comparisons."""

import numpy as np

import anygemm as ag
from tests.support.helpers import F32, assert_same, on_host

EDGES = [0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, -1, 2.0**-126, 2.0**-149, 3.4028235e38]


def awkward(shape, seed, dtype=F32):
    """Every kind of float. Many are near an end of the range, and many have few bits, for ties."""
    rng = np.random.default_rng(seed)
    words = rng.integers(0, 2**32, shape, np.uint32)
    powers = rng.choice(np.uint32([0, 0, 1, 2, 25, 27, 64, 103, 126, 127, 128, 190, 254]), shape)
    words = np.where(rng.random(shape) < 0.7, words & 0x807FFFFF | powers << 23, words)
    spare = rng.integers(0, 24, shape, np.uint32) * (rng.random(shape) < 0.4)
    floats = (words >> spare << spare).astype(np.uint32).view(F32)
    with np.errstate(all="ignore"):
        edges = rng.choice(F32.type(EDGES), shape)
        return np.where(rng.random(shape) < 0.1, edges, floats).astype(dtype)


class Framed:
    """Values amid a filler, as the same view on the host and on a device.

    With a seed the axes lie in any order, with gaps, and some run backwards. Without one the view
    is dense, and starts `margin` elements into its buffer.
    """

    def __init__(self, values, device, seed=None, margin=4, fill=np.nan):
        values, rng = np.asarray(values), np.random.default_rng(seed)
        order = np.arange(values.ndim) if seed is None else rng.permutation(values.ndim)
        steps = [1 if seed is None else int(rng.choice([1, 1, -1, 2])) for _ in order]
        sizes = [values.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        count = int(np.prod(sizes))

        def view(flat):
            spaced = flat[margin : margin + count].reshape(sizes)
            return spaced[(..., *(slice(None, None, x) for x in steps))].transpose(
                np.argsort(order)
            )

        self._flat = np.full(count + 2 * margin, -77 if values.dtype.kind == "i" else fill)
        self._flat = self._flat.astype(values.dtype)
        self.host = view(self._flat)
        self.host[...] = values
        self._whole = ag.asarray(self._flat.copy(), device=device)
        self.view = view(self._whole)

    def assert_as_on_host(self):
        """The filler too."""
        assert_equal(self._whole, self._flat)


def assert_equal(result, expected):
    """`assert_same`, where all NaNs are alike."""
    with np.errstate(invalid="ignore"):
        both = [np.array(on_host(x)) for x in (result, expected)]
        for x in both:
            if x.dtype.kind != "i":
                x[x != x] = np.nan
    assert_same(*both)


def assert_near(result, truth, places, dtype=F32, absolute=2.0**-149):
    """Within so many units in the last place of float64's result, with Inf and NaN as it has."""
    result = on_host(result)
    assert (result.dtype, result.shape) == (dtype, truth.shape)
    with np.errstate(all="ignore"):
        rounded = truth.astype(dtype)
        finite = np.isfinite(rounded)
        assert_equal(result[~finite], rounded[~finite])
        bound = places * np.spacing(np.abs(rounded)).astype(float) + absolute
        assert (np.abs(result.astype(float) - truth) <= bound)[finite].all()
