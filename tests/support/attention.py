"""Cases of fused attention in NumPy, and the way to put one to a back end's kernels."""

import json
from importlib import resources
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from anygemm.core.attention import Attention
from anygemm.core.layout import Layout
from anygemm.spec import attention as spec
from anygemm.spec import reference

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
GUARD = 0x1234


class Case(NamedTuple):
    query: Any
    key: Any
    value: Any
    mask: Any = None
    is_causal: bool = False
    scale: float = 0.17

    def expected(self):
        return spec.attention(*self)

    def problem(self):
        layouts = [x if x is None else _layout(x) for x in self[:4]]
        aligned = not any(x.ctypes.data % 16 for x in self[:3])
        return Attention.of(*layouts, self.is_causal, self.scale, aligned)


def _layout(x):
    return Layout(x.dtype.name, x.shape, tuple(step // x.itemsize for step in x.strides))


def owner(x):
    while x.base is not None:
        x = x.base
    return x


def compute(case, run):
    """`run` takes the Attention and the five arrays. The result lies between guard values."""
    p = case.problem()
    memory = np.full(p.batch * p.queries * p.heads * p.width + 128, GUARD, np.uint16)
    run(p, *case[:4], memory[64:-64])
    assert (memory[np.r_[:64, -64:0]] == GUARD).all()
    out = memory[64:-64].view(case.query.dtype)
    return out.reshape(p.batch, p.queries, p.heads, p.width).swapaxes(1, 2)


def assert_same(got, wanted, message=""):
    np.testing.assert_array_equal(got.view(np.uint16), wanted.view(np.uint16), message)


def operand(rng, dtype, shape, spread=1.0):
    """A view as transformers makes them, with NaN round it."""
    batch, heads, length, size = shape
    memory = np.full((batch, length + 2, heads + 1, size + 8), np.nan, DTYPES[dtype])
    x = memory[:, 1:-1, :heads, :size].swapaxes(1, 2)
    x[...] = rng.normal(size=shape) * spread
    return x


def plain(rng, dtype, queries, keys, heads=(2, 1), sizes=(16, 16), batch=1, spread=1.0):
    return Case(
        operand(rng, dtype, (batch, heads[0], queries, sizes[0]), spread),
        operand(rng, dtype, (batch, heads[1], keys, sizes[0])),
        operand(rng, dtype, (batch, heads[1], keys, sizes[1])),
    )


def window(queries, keys, width):
    """The queries are the last of the keys, and each sees so many, up to its own."""
    back = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    return (back >= 0) & (back < width)


def _causal(rng, dtype, queries, keys, **how):
    return plain(rng, dtype, queries, keys, **how)._replace(is_causal=True)


def _padded(rng, dtype, queries, keys, **how):
    """Padding on the left and on the right, which holds NaN and Inf."""
    case = plain(rng, dtype, queries, keys, **how | {"batch": 2})
    mask = np.stack([window(queries, keys, keys)] * 2)[:, None]
    for entry, pad in (0, slice(keys // 7)), (1, slice(keys - keys // 5, None)):
        mask[entry, ..., pad] = False
        case.key[entry, :, pad], case.value[entry, :, pad] = np.inf, np.nan if entry else 1e4
    return case._replace(mask=mask)


def _sliding(rng, dtype, queries, keys, **how):
    case = plain(rng, dtype, queries, keys, **how | {"spread": 8})
    return case._replace(mask=window(queries, keys, keys - keys // 8 - min(queries, keys) // 8))


def _holes(rng, dtype, queries, keys, **how):
    case = plain(rng, dtype, queries, keys, **how | {"spread": 40})
    shape = 1, case.query.shape[1], queries, keys
    mask = rng.random(shape) < rng.choice([0, 0.002, 0.1, 0.9], (*shape[:3], 1))
    return case._replace(mask=mask.mT.copy().mT)


def _biased(rng, dtype, queries, keys, **how):
    case, kind = plain(rng, dtype, queries, keys, **how), rng.choice([np.float32, DTYPES[dtype]])
    # The slope makes the level rise in block after block.
    mask = (rng.normal(size=(queries, keys)) + np.arange(keys) / 9).astype(kind)
    mask[rng.random(mask.shape) < 0.1] = -np.inf
    mask[:, : keys // 9] = ml_dtypes.finfo(kind).min
    mask[1::4] = np.where(mask[1::4].astype(float) > -65504, 0, -np.inf)
    return case._replace(mask=mask, is_causal=queries > keys)


def _extreme(rng, dtype, queries, keys, **how):
    """Operands of all sizes, with zeros, and a few that are not finite."""
    case = plain(rng, dtype, queries, keys, **how)._replace(mask=window(queries, keys, keys))
    low, high = (-26, 13) if dtype == "float16" else (-135, 125)
    for x, axes in (case.query, (2,)), (case.value, (3,)), (case.key, (1,)):
        shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
        powers = rng.integers(low, high, shape) // (4 if x is case.key else 1)
        x[...] = x.astype(float) * 2.0**powers * (rng.random(x.shape) < 0.9)
    case.query[0, 0, 1::9, 0] = np.inf
    case.key[0, 0, -1, 1], case.value[0, 0, keys // 2, 2] = np.nan, -np.inf
    case.value[0, 0, keys - min(keys, queries) // 2 - 1, 3] = np.nan
    return case


def _cached(rng, dtype, queries, keys, **how):
    """A static cache of which the end is unused, with one mask for all the queries."""
    case = plain(rng, dtype, queries, keys, **how | {"spread": 4})
    return case._replace(mask=(np.arange(keys) < keys - keys // 9)[None, None, None])


KINDS = {
    make.__name__.strip("_"): make
    for make in (plain, _causal, _padded, _sliding, _holes, _biased, _extreme, _cached)
}


def case(kind, dtype, queries, keys, seed=0, **how):
    with np.errstate(over="ignore"):
        return KINDS[kind](
            np.random.default_rng([seed, queries, keys]), dtype, queries, keys, **how
        )


def vectors():
    file = resources.files("anygemm").joinpath("data", "attention_vectors.json")
    return json.loads(file.read_bytes())["seeded"]


def from_vector(v):
    """As the file's "about" says."""
    queries, keys, seed = v["queries"], v["keys"], v["seed"]
    query = reference.random((1, v["heads"], queries, v["depth"]), seed) * v.get("gain", 1)
    key = reference.random((1, v["shared"], keys, v["depth"]), seed + 1)
    value = reference.random((1, v["shared"], keys, v["width"]), seed + 2)
    mask = window(queries, keys, v["window"]) if "window" in v else None
    if "bias" in v:
        slope = v.get("slope", 0) * np.arange(keys, dtype=np.float32)
        mask = v["bias"] * reference.random((queries, keys), seed + 3) + slope
    operands = (x.astype(DTYPES[v["dtype"]]) for x in (query, key, value))
    case = Case(*operands, mask, v.get("is_causal", False), v["scale"])
    for name, index, number in v.get("edits", []):
        getattr(case, name)[tuple(index)] = float(number)
    return case


def wrong_vectors(run):
    return [v for v in vectors() if reference.digest(run(from_vector(v))) != v["digest"]]
