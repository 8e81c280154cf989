"""`search` and `topk` in plain NumPy, and their vectors. docs/search.md defines them."""

import json
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import reference
from .reference import Floats, add, mul

Found = tuple[NDArray[Any], NDArray[np.int32]]


@np.errstate(all="ignore")
def lengths(vectors: NDArray[Any]) -> tuple[Floats, Floats]:
    """For each row, its squared length and 1 over its length."""
    q, shifts, bad = reference.quantise(vectors)
    bad |= np.abs(np.ldexp(q * 1.0, -shifts[:, None])).max(axis=1, initial=0) >= 2.0**128
    terms = ((mul(q, q) * 2.0**-21).astype(np.int64) + 1) >> 1
    high, low = (part.astype(np.float32) for part in np.divmod(terms.sum(axis=1), 2**24))
    total = high * 2**24 + low
    inverse = np.where(total > 0, 1 / np.sqrt(total), 0)

    def scaled(x: Floats, powers: NDArray[Any]) -> Floats:
        y = np.ldexp(x.astype(np.float64), powers)
        return np.where(bad, np.nan, np.where(y < 2.0**-126, 0, y)).astype(np.float32)

    return scaled(total, 22 - 2 * shifts), scaled(inverse, shifts - 11)


def scores(queries: NDArray[Any], corpus: NDArray[Any], metric: str, mode: str) -> Floats:
    """Those of all pairs, in a reproducible mode."""
    s: Floats = reference.matmul(queries, corpus.T, mode=mode, out_dtype=np.float32)
    (q_squared, q_inverse), (c_squared, c_inverse) = lengths(queries), lengths(corpus)
    if metric == "cosine":
        return mul(mul(s, q_inverse[:, None]), c_inverse)
    if metric == "l2":
        return np.maximum(add(add(mul(-2, s), q_squared[:, None]), c_squared), 0)
    return s


def best(x: NDArray[Any], k: int, largest: bool, nan_first: bool) -> Found:
    """Along the last axis. The sort is stable, so of equal values the first wins."""
    wide = x.astype(np.float64)
    nan = np.isnan(wide)
    ranks = np.where(nan, 0, -wide if largest else wide)
    indices = np.lexsort((ranks, nan != nan_first))[..., :k]
    values = np.take_along_axis(x, indices, -1)
    if nan.any():
        values[np.take_along_axis(nan, indices, -1)] = np.nan
    return values, indices.astype(np.int32)


def search(queries: NDArray[Any], corpus: NDArray[Any], k: int, metric: str, mode: str) -> Found:
    return best(scores(queries, corpus, metric, mode), k, metric != "l2", nan_first=False)


@dataclass(frozen=True)
class Vector:
    """One search and its right answer, as the digests of the scores and of the indices."""

    name: str
    mode: str
    metric: str
    dtype: str
    #: Q, N, D and k.
    sizes: list[int]
    seed: int
    #: Whether the vectors span every scale, and include copies, zeros, Inf and NaN.
    hard: bool
    digests: list[str]

    def __str__(self) -> str:
        return f"{self.mode} search by {self.metric}: {self.name}"

    @property
    def k(self) -> int:
        return self.sizes[3]

    @np.errstate(all="ignore")
    def operands(self) -> tuple[NDArray[Any], NDArray[Any]]:
        def made(count: int, seed: int) -> NDArray[Any]:
            x = reference.random((count, self.sizes[2]), seed)
            if self.hard:
                x = np.ldexp(x, np.arange(count)[:, None] * 37 % 257 - 129)
                x[1::7], x[2::11, 0], x[3::13, -1], x[4::5] = 0, np.inf, np.nan, x[5]
            return x.astype(ml_dtypes.bfloat16 if self.dtype == "bfloat16" else self.dtype)

        return made(self.sizes[0], self.seed), made(self.sizes[1], self.seed + 1)

    def matches(self, found: Found) -> bool:
        return [*map(reference.digest, found)] == self.digests


@cache
def load() -> tuple[Vector, ...]:
    path = resources.files("anygemm").joinpath("data", "search_vectors.json")
    return tuple(Vector(**case) for case in json.loads(path.read_bytes()))
