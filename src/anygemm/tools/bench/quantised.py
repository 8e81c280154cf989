"""Seeded quantised weights, which are quick to make at any size."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.quantised import ENCODINGS
from ...runtime import stored
from ...runtime.stored import Blocks

#: Columns repeat after this many, so few have to be expanded. No tile is a multiple of a prime.
_PERIOD = 257


class Weight(NamedTuple):
    """Column j of the K x N weight is row `columns[j]` of `blocks` and of `values`."""

    blocks: Blocks
    #: float32, as the gguf package expands them.
    values: np.ndarray
    columns: np.ndarray

    def whole(self) -> Blocks:
        return self.blocks._replace(data=self.blocks.data[self.columns])


@lru_cache(1)
def seeded(format: str, k: int, n: int) -> Weight:
    """Random codes under scales of a model's size. The gguf package cannot quantise to them all."""
    encoding, generator = ENCODINGS[format], np.random.default_rng(0)
    shape = min(n, _PERIOD), k // encoding.depth
    data = generator.integers(0, 256, (*shape, encoding.nbytes), np.uint8)
    if encoding.scaling == "power":
        data[..., encoding.scales] = generator.integers(118, 122, shape)
    for at in encoding.halves:
        largest = 2.0 ** (-12 if encoding.scaling == "bytes" else -9)
        scales = generator.uniform(-largest, largest, (*shape, 1))
        data[..., at : at + 2] = scales.astype("<f2").view(np.uint8)
    blocks = Blocks(data, encoding)
    return Weight(blocks, stored.values(blocks).T, np.arange(n) % _PERIOD)
