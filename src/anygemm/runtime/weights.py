"""Packs a weight, from an array or from a GGUF tensor, and gives its values back."""

from typing import Any

import numpy as np

from ..core.backend import Tensor
from ..core.modes import MODES
from . import arguments, discovery, operands, stored
from .discovery import Handle, Needs
from .stored import Blocks


def pack(b: Any, mode: str, device: str | Handle | None, format: Any, index: Any) -> Tensor:
    """b may also be `Blocks`."""
    arguments.check_mode(mode)
    if stored.is_stored(b):
        b = stored.read(b, index)
    elif index is not None:
        raise TypeError("index takes one expert of a GGUF tensor; for an array, pass b[index]")
    if isinstance(b, Blocks):
        if format is not None and stored.name_of(format) != b.encoding.name:
            raise ValueError(
                f"format is {format!r}, but b is stored as {b.encoding.name}; leave format out, "
                "or quantise its values, which ag.pack(b).numpy() gives"
            )
        _check_quantised(mode)
        return discovery.choose(device, None, Needs(("float32",))).pack_blocks(*b)

    if isinstance(b, np.ndarray) and b.dtype == np.uint8:
        raise TypeError(
            "b is uint8: pass a GGUF tensor itself and not its .data, or for numbers, "
            "b.astype(np.float32)"
        )
    encoding = None if format is None else stored.parse_format(format)
    operand = operands.unpacked(operands.take(b, "b"), "b")
    tensor = operand.tensor
    if encoding:
        _check_quantised(mode)
    else:
        arguments.check_mode(mode, [("b", tensor.layout.dtype)])
    if len(tensor.layout.shape) != 2:
        raise ValueError(f"pack takes one K x N matrix, but b is {tensor.layout.shape}")
    backend = operand.destination("float32" if encoding else tensor.layout.dtype, device)
    if encoding:
        return backend.pack_blocks(*stored.quantise(tensor.backend.download(tensor), encoding))
    return backend.pack(tensor.to(backend), mode)


def unpack(weight: Tensor, mode: str) -> np.ndarray:
    if encoding := weight.layout.format.encoding:
        return stored.values(Blocks(weight.backend.blocks(weight), encoding))
    if MODES[mode].whole_lines:
        raise TypeError(
            f"a weight that is packed for {mode} mode keeps only its digits, not its values; "
            "use the weight that it was made from"
        )
    return weight.backend.unpack(weight)


def _check_quantised(mode: str) -> None:
    if not MODES[mode].quantised:
        others = ", ".join(repr(name) for name, it in MODES.items() if it.quantised)
        raise ValueError(f"{mode} mode takes no quantised weight; use one of {others}")
