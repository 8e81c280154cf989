"""The contract between host and shader: bindings, parameters, and the WGSL that declares them."""

import struct
from collections.abc import Mapping
from typing import Any

from ..gpu.family import Field
from ..gpu.launch import Kernel
from ..gpu.tiles import WALK

#: Binding 0 is the parameters, where the adapter has no immediates.
BINDINGS = {"a": 1, "b": 2, "out": 3, "c": 4, "bias": 5, "guard": 6, "carry": 7}
BINDINGS |= {"bars": 8, "marks": 9}
BINDINGS |= {"scores": 1, "places": 2, "best_scores": 3, "best_places": 4, "new_bars": 8}
WRITTEN = ("out", "guard", "marks", "best_scores", "best_places", "new_bars")
#: No kernel has more buffers, and WebGPU promises so many.
MOST_BUFFERS = 8

#: All the room for immediates that Vulkan promises. It is enough for the kernels with tiles.
PARAMETER_BYTES = 128
TILED = (
    *map(Field, ("m", "n", "k", "tiles", "splits", "part", "inner")),
    *(Field(name, "float32") for name in ("alpha", "beta")),
    *(Field(f"{role}_{name}") for role in ("a", "b", "out", "c") for name in WALK),
    *(Field(f"bias_{name}") for name in WALK[:3]),
)


def options(kernel: Kernel, immediates: bool) -> dict[str, Any]:
    """What the templates need beside the Kernel."""
    signature = kernel.config.signature or TILED
    return {"immediates": immediates, "bindings": BINDINGS, "signature": signature}


def source(kernel: Kernel, immediates: bool) -> str:
    return kernel.render("wgsl", ".wgsl", **options(kernel, immediates))


def bound_roles(kernel: Kernel) -> list[str]:
    """One buffer cannot be bound twice if it is written, so c is then read through out."""
    roles = [role for role, _ in kernel.operands if not (role == "c" and kernel.in_place)]
    roles += [field.name for field in kernel.config.signature if field.pointer]
    roles += ["bars", "marks"] if kernel.sieve else []
    return roles + ["guard"] * bool(kernel.guard) + ["carry"] * kernel.carry


def parameters(kernel: Kernel, values: Mapping[str, Any]) -> bytes:
    # Indices wrap in 32 bits, so a negative stride works as its two's complement.
    words = (
        struct.pack("<f", values.get(name, 0))
        if kind == "float32"
        else struct.pack("<I", values.get(name, 0) & 0xFFFFFFFF)
        for name, kind, pointer in kernel.config.signature or TILED
        if not pointer
    )
    return b"".join(words).ljust(PARAMETER_BYTES, b"\0")
