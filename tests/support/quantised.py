"""Quantised weights for the tests: blocks of random bytes, as tensors of a GGUF file."""

import gguf
import numpy as np

import anygemm as ag
from anygemm.core.quantised import ENCODINGS
from anygemm.spec import reference
from tests.support.helpers import assert_same

#: Where a block has float16 fields, written out here so that the library's table is not trusted.
HALVES = {"q8_0": [0], "q4_0": [0], "q5_0": [0], "q6_k": [208], "mxfp4": []}
HALVES |= {name: [0, 2] for name in ("q4_1", "q5_1", "q4_k", "q5_k")}
#: Zero of both signs, the least and the largest subnormal, the least normal, and a negative one.
_SMALL = [0x0000, 0x8000, 0x0001, 0x83FF, 0x0400, 0x8555]
#: The largest, Inf of both signs, and NaN.
_LARGE = [0x7BFF, 0x7C00, 0xFC00, 0x7C01]


#: The bits of the largest scale that CUDA's short loaders can raise without overflow. It is just
#: below 4 / (codes * the largest sub-scale).
MOST_MODEST = {"q8_0": 0x23FF, "q4_0": 0x33FF, "q4_1": 0x33FF, "q5_0": 0x2FFF, "q5_1": 0x2FFF}
MOST_MODEST |= {"q4_k": 0x1C10, "q5_k": 0x1810, "q6_k": 0x0FFF, "mxfp4": 126}


def set_scales(blocks, name, bits):
    """The first scale of each block, and its sub-scales to the largest that they can be."""
    if name == "mxfp4":
        blocks[..., 0] = bits
        return
    at = HALVES[name][0]
    blocks[..., at : at + 2] = bits & 255, bits >> 8
    if name == "q6_k":
        blocks[..., 192:208] = 0x80
    elif name.endswith("_k"):
        blocks[..., 4:16] = 0xFF


def kind(name):
    return gguf.GGMLQuantizationType[name.upper()]


def random_blocks(name, k, n, seed=0, wild=False):
    """uint8 [n, k / depth, bytes]. The scales are modest, as a model's are, unless `wild`.

    Then the scales are any bits at all, Inf and NaN among them.
    """
    rng, (depth, nbytes) = np.random.default_rng(seed), gguf.GGML_QUANT_SIZES[kind(name)]
    blocks = rng.integers(0, 256, (n, k // depth, nbytes), np.uint8)
    shape = blocks.shape[:2]

    def with_corners(usual, corners):
        return np.where(rng.random(shape) < 0.25, rng.choice(corners, shape), usual)

    for at in HALVES[name]:
        bits = rng.integers(0, 1 << 16, shape)
        if not wild:
            bits = bits & 0x83FF | rng.integers(0, 2 if depth > 32 else 8, shape) << 10
        bits = with_corners(bits, _SMALL + _LARGE * wild)
        blocks[..., at], blocks[..., at + 1] = bits & 255, bits >> 8
    if name == "mxfp4":
        usual = blocks[..., 0] if wild else rng.integers(116, 126, shape)
        blocks[..., 0] = with_corners(usual, [0, 1, 2, 3, 101, 104] + [141, 143, 254, 255] * wild)
    return blocks


def stored(name, blocks):
    """The blocks as a GGUFReader would give them."""
    *experts, n, count, nbytes = blocks.shape
    shape = np.array([count * ENCODINGS[name].depth, n, *experts], np.uint64)
    data = blocks.reshape(*experts, n, count * nbytes)
    return gguf.ReaderTensor("weight", kind(name), shape, shape.prod(), data.size, 0, data, None)


@np.errstate(all="ignore")
def expanded(name, blocks, dtype=np.float32):
    """The K x N weight that the contract multiplies an operand of that type by."""
    return gguf.dequantize(blocks.reshape(len(blocks), -1), kind(name)).T.astype(dtype)


def assert_values(device, name, mode, dtype, rounds=True, k=0):
    """A weight with modest scales has loaders of its own."""
    for wild in False, True:
        _assert_values(device, name, mode, dtype, rounds, wild, k or ENCODINGS[name].depth)


def _assert_values(device, name, mode, dtype, rounds, wild, k):
    """Blocks of any bytes give gguf's values, each picked out by a row with a single 1.

    Zero times Inf is NaN, so a column that has one shows less. Unless `rounds`, `fast` is expected
    to leave out the rounding to a's type.
    """
    depth = ENCODINGS[name].depth
    blocks = random_blocks(name, k, 8192 // depth + 64, 5, wild)
    # Whole groups at the end of the modest scales, and just past it in a weight that has others.
    set_scales(blocks[:16], name, MOST_MODEST[name])
    set_scales(blocks[16:32], name, MOST_MODEST[name] + wild)
    # Blocks whose codes are all alike, so that a scale of Inf gives Inf and no NaN.
    plane = ENCODINGS[name].planes[0]
    blocks[-16:, :, plane.start : plane.start + depth * plane.bits // 8] = 0x11
    b = expanded(name, blocks, dtype if rounds else np.float32)
    # A factor that keeps tiny values from being flushed, and a row that sums a whole column.
    a = np.vstack([np.eye(k) * 64, np.ones(k)]).astype(dtype)
    weight = ag.pack(stored(name, blocks), mode=mode, device=device)
    assert weight._tensor.layout.format.modest != wild or device.id == "cpu"
    result = ag.matmul(a, weight, out_dtype=np.float32)
    if mode != "fast":
        assert_same(result, reference.matmul(a, b, mode=mode, out_dtype=np.float32))
        return
    with np.errstate(all="ignore"):
        wide = a.astype(np.float64) @ b.astype(np.float64)
        expected = wide.astype(np.float32)
    # `fast` may read a subnormal as zero.
    flushed = (np.abs(wide[:-1]) < 64 * 2.0**-126) & (result[:-1] == 0)
    np.testing.assert_array_equal(np.where(flushed, expected[:-1], result[:-1]), expected[:-1])
    special = ~np.isfinite(b.astype(np.float32)).all(axis=0) & (name != "mxfp4")
    np.testing.assert_array_equal(result[-1, special], expected[-1, special])
