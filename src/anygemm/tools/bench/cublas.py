"""cuBLAS as a peer, through PyTorch. Importing this module imports PyTorch."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from ...core import dtypes
from ...core.layout import Shape
from . import quantised
from .peer import Peer
from .suite import Case, Operands
from .timing import GPU_SWEEPS, SCRATCH, THOROUGH, Effort, Work

_WORD = 2**32 - 1
_CHUNK = 1 << 24
_MOST_KEPT = 1 << 30


def find(card: str, cold: bool, effort: Effort) -> "CuBlas | None":
    """The peer on the card of that name, if PyTorch sees one."""
    if torch.version.cuda and torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            if torch.cuda.get_device_name(index).lower() in card.lower():
                torch.cuda.set_device(index)
                return CuBlas(f"cuda:{index}", cold, effort)
    return None


class CuBlas(Peer):
    name = "cuBLAS"
    detail = f"cuBLAS through PyTorch {torch.__version__} on the same card, TF32 off"
    on_gpu = True

    def __init__(self, device: str, cold: bool, effort: Effort = THOROUGH) -> None:
        super().__init__(cold, effort)
        self._device = device
        torch.set_float32_matmul_precision("highest")

    def dtype_for(self, dtype: str) -> str:
        return dtype

    def operands(self, case: Case, ours: Operands, dtype: str) -> Operands:
        # Our allocator cannot reach what PyTorch's keeps, but to free it each time is slow.
        if torch.cuda.memory_reserved() > _MOST_KEPT:
            torch.cuda.empty_cache()

        def make(shape: Shape, seed: int, stored: str) -> Any:
            values = random(shape, seed, self._device)
            return values.to(getattr(torch, stored)).to(getattr(torch, dtype))

        if not case.format:
            return case.operands(make)
        weight = quantised.seeded(case.format, case.k, case.n)
        values, columns = (torch.tensor(x, device=self._device) for x in weight[1:])
        rounded = values.to(getattr(torch, case.dtype)).to(getattr(torch, dtype))
        return case.operands(make, rounded[columns].mT)

    def product(self, case: Case, operands: Operands) -> Callable[[], Any]:
        a, b, bias = operands
        if case.gelu:
            functional, weight = torch.nn.functional, b.mT
            return lambda: functional.gelu(functional.linear(a, weight, bias))
        out = a.new_zeros(case.result)
        return partial(torch.matmul, a, b[:, 0] if case.gemv else b, out=out)

    def round_trip(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        left, right = (torch.from_numpy(x).to(self._device) for x in (a, b))
        return np.asarray((left @ right).cpu().numpy())

    def fetch(self, array: Any) -> np.ndarray:
        # NumPy cannot take bfloat16 from PyTorch, and the way through float64 loses nothing.
        dtype = dtypes.NUMPY[str(array.dtype).removeprefix("torch.")]
        return np.asarray(array.cpu().double().numpy()).astype(dtype)

    def evict(self) -> None:
        for _ in range(GPU_SWEEPS):
            torch.mv(*self._scratch)

    def measure(self, work: Work, repeats: int, before: Work | None) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
        for start, end in events:
            if before:
                before()
            start.record()
            work()
            end.record()
        self.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in events]

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    @cached_property
    def _scratch(self) -> tuple[Any, Any]:
        return random(SCRATCH, 5, self._device), random(SCRATCH[1:], 6, self._device)


def random(shape: Shape, seed: int, device: str) -> Any:
    """`reference.random` on PyTorch's device. It has little uint32 arithmetic, hence int64."""
    flat = torch.empty(math.prod(shape), dtype=torch.float32, device=device)
    for start in range(0, flat.numel(), _CHUNK):
        part = flat[start : start + _CHUNK]
        first = (seed * 0x9E3779B9 + start) & _WORD
        h = torch.arange(first, first + part.numel(), dtype=torch.int64, device=device) & _WORD
        h = _times(h, 0x85EBCA6B) ^ seed
        h = _times(h ^ (h >> 16), 0x7FEB352D)
        h = _times(h ^ (h >> 15), 0x846CA68B)
        part.copy_(((h ^ (h >> 16)) >> 8) - 2**23)
    return flat.mul_(2.0**-23).reshape(shape)


def _times(h: Any, factor: int) -> Any:
    """h * factor modulo 2^32. Taken as signed, the factor cannot overflow int64."""
    return (h * (factor - 2**32 if factor >= 2**31 else factor)) & _WORD
