"""A packed weight as a tensor on the host, in the form that a state_dict holds, and back again."""

import numpy as np
import torch

from .. import api
from ..array import Packed
from ..core import dtypes
from ..core.backend import Backend
from ..core.modes import MODES
from ..core.quantised import ENCODINGS
from ..device import Device
from ..runtime.stored import Blocks
from . import sharing

#: The rows of the identity that are multiplied at a time.
_ROWS = 1024


def save(packed: Packed) -> torch.Tensor:
    """GGUF's blocks as uint8 [N, K / depth, bytes of a block], or else the N x K values."""
    if not packed.format:
        return values(packed).contiguous()
    return tensor(np.array(packed._tensor.backend.blocks(packed._tensor), order="C"))


def restore(weight: torch.Tensor, format: str | None, mode: str, backend: Backend) -> Packed:
    weight = weight.detach().cpu().resolve_neg().contiguous()
    b = Blocks(sharing.buffer(weight), ENCODINGS[format]) if format else sharing.share(weight.t())
    return api.pack(b, mode=mode, device=Device(backend))


def values(packed: Packed) -> torch.Tensor:
    """N x K, on the host."""
    if not MODES[packed.mode].whole_lines:
        return tensor(packed.numpy().T)
    # Only the digits are kept. The identity reads their values without error, and packing those
    # gives the same digits again.
    (k, n), dtype = packed.shape, packed.dtype
    found = np.empty((k, n), dtype)
    for start in range(0, k, _ROWS):
        rows = found[start : start + _ROWS]
        api.matmul(np.eye(len(rows), k, start, dtype), packed, out=rows)
    return tensor(found.T)


def tensor(array: np.ndarray) -> torch.Tensor:
    """PyTorch takes no bfloat16 from NumPy."""
    if dtypes.name_of(array.dtype) == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
