"""Pins the bits of an `Array`'s operations, by the digests in data/array_vectors.json."""

import json
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from .. import api
from ..device import Device
from ..spec import reference

#: Each takes x and y. Their values are of every size, with a few zeros, Infs and NaNs.
CASES: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda x, y: x + y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "sqrt": lambda x, y: np.sqrt(x),
    "exp": lambda x, y: np.exp(x),
    "log": lambda x, y: np.log(x),
    "tanh": lambda x, y: np.tanh(x),
    "sum": lambda x, y: x.sum(1),
    "mean": lambda x, y: x.mean(1),
    "argmax": lambda x, y: x.argmax(1),
    "softmax": lambda x, y: api.softmax(x),
    "layer_norm": lambda x, y: api.layer_norm(x, y[150], y[147]),
    "rms_norm": lambda x, y: api.rms_norm(x, y[150]),
    "float16": lambda x, y: x.astype("float16") * y.astype("float16"),
}


@cache
def recorded() -> dict[str, str]:
    text = resources.files("anygemm").joinpath("data/array_vectors.json").read_text()
    return dict(json.loads(text))


def digest(name: str, device: Device) -> str:
    x, y = (api.asarray(_operand(seed), device=device) for seed in (1, 2))
    return api.digest(CASES[name](x, y))


@cache
def _operand(seed: int) -> np.ndarray:
    """Row i has sizes below 2^(i - 149). They are made of integers, so that no host can flush."""
    words = reference.random((277, 28), seed).view(np.uint32)
    biased = (words >> 23 & 255).astype(np.int64) + np.arange(-149, 128)[:, None]
    subnormal = (words & 0x7FFFFF | 0x800000) >> np.clip(1 - biased, 0, 31)
    sizes = np.where(biased > 0, biased << 23 | words & 0x7FFFFF, subnormal)
    bits: np.ndarray = (sizes | words & 0x80000000).astype(np.uint32)
    bits[140:145, seed] = 0, 0x80000000, 0x7F800000, 0xFF800000, 0x7FC00000
    return bits.view(np.float32)
