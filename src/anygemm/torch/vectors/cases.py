"""A vector is a function of seeded inputs, whose results in a block have a recorded digest."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...spec import reference
from ..block import reproducible

#: The type of the inputs, and the block's mode.
KINDS = ("float32 exact", "bfloat16 exact", "bfloat16 tensor")
_EDGES = (0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, 1e-45, -3e38, math.inf, -math.inf, math.nan)


class Inputs:
    """Each call gives other values, which depend on neither the machine nor PyTorch's release."""

    def __init__(self, dtype: torch.dtype, device: torch.device | str) -> None:
        self.dtype, self.device = dtype, torch.device(device)
        self._seed = 0

    def __call__(self, *shape: int) -> Tensor:
        """Floats in [-1, 1)."""
        return self._place(self._next(shape), self.dtype)

    def weight(self, *shape: int) -> Tensor:
        return torch.nn.Parameter(self(*shape))

    def integers(self, high: int, *shape: int) -> Tensor:
        """From 0, and below `high`."""
        return self._place((self._next(shape).astype(np.float64) + 1) * (high / 2), torch.int64)

    def scales(self) -> Tensor:
        """1024 floats: of all sizes, then of the sizes that models meet, then the edge cases."""
        words = np.arange(256, dtype=np.uint32) * np.uint32(0x00FFF1A3)
        small = self._next((1024 - words.size - len(_EDGES),))
        small[::2] *= 16
        return self._place(np.r_[words.view(np.float32), small, np.array(_EDGES, "f")], self.dtype)

    def _next(self, shape: Sequence[int]) -> np.ndarray:
        self._seed += 1
        return reference.random(shape, self._seed)

    def _place(self, values: np.ndarray, dtype: torch.dtype) -> Tensor:
        return torch.from_numpy(np.asarray(values)).to(dtype).to(self.device)


Compute = Callable[[Inputs], Any]


@dataclass(frozen=True)
class Vector:
    #: The module that defines it, and the file in data/torch that holds its digest.
    topic: str
    name: str
    kind: str
    compute: Compute
    #: For `reproducible`.
    keywords: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.name}: {self.kind}"

    @property
    def mode(self) -> str:
        return self.kind.split()[1]

    def inputs(self, device: torch.device | str) -> Inputs:
        return Inputs(getattr(torch, self.kind.split()[0]), device)

    def run(self, device: torch.device | str) -> str:
        with reproducible(self.mode, **self.keywords):
            results = self.compute(self.inputs(device))
        return digest(results)


VECTORS: list[Vector] = []


def vector(
    name: str, *, kinds: Sequence[str] = KINDS, **keywords: Any
) -> Callable[[Compute], Compute]:
    """Registers a function that returns a tensor, or any nesting of tensors."""

    def add(compute: Compute) -> Compute:
        topic = getattr(compute, "func", compute).__module__.rpartition(".")[2]
        VECTORS.extend(Vector(topic, name, kind, compute, keywords) for kind in kinds)
        return compute

    return add


def vectors(table: dict[str, Compute], *, kinds: Sequence[str] = KINDS) -> None:
    for name, compute in table.items():
        vector(name, kinds=kinds)(compute)


def digest(results: Any) -> str:
    """64 bits of a SHA-256 of the types, shapes and values. A NaN's own bits are not portable."""
    sha = hashlib.sha256()
    for x in tensors(results):
        x = x.detach().cpu().resolve_conj().resolve_neg()
        sha.update(f"{x.dtype} {tuple(x.shape)}".encode())
        x = torch.view_as_real(x) if x.is_complex() else x
        if x.is_floating_point():
            x = x.double().masked_fill(x.isnan(), math.nan)
        sha.update(reference.digest(x.numpy()).encode())
    return sha.hexdigest()[:16]


def tensors(results: Any) -> Iterator[Tensor]:
    if isinstance(results, Tensor):
        yield results
    elif isinstance(results, bool | int | float):
        yield torch.tensor(float(results), dtype=torch.float64)
    elif results is not None:
        for each in results.values() if isinstance(results, dict) else results:
            yield from tensors(each)
