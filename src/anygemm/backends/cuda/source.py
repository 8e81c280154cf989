"""The contract between host and kernel: the source, and the parameters as it declares them."""

import struct

from ...core.dtypes import ITEMSIZE
from ...core.layout import ceil_div
from ..gpu import tiles
from ..gpu.family import Field
from ..gpu.launch import Kernel, Launch


def render(kernel: Kernel, capability: int) -> str:
    return kernel.render(
        "cuda",
        ".cu",
        capability=capability,
        real=kernel.sums,
        tile=kernel.config.task,
        ptx_types={"float16": "f16", "bfloat16": "bf16"},
    )


def shared_bytes(kernel: Kernel) -> int:
    """What a launch must supply."""
    return kernel.config.dynamic_memory * kernel.config.shared_bytes * ITEMSIZE[kernel.sums] // 4


def _tiled(kernel: Kernel) -> list[Field]:
    """`Parameters` of prelude.cuh."""
    fields = []
    for role, access in kernel.operands:
        fields += [Field(role, access.dtype, True), *(Field(f"{role}_{x}") for x in tiles.WALK[1:])]
    fields += [Field("carry", "float32", True)] * kernel.carry
    if kernel.sieve:
        fields += Field("bars", "float32", True), Field("marks", "int32", True), Field("out_offset")
    fields += map(Field, ("m", "n", "k", "part", "tiles", "down"))
    fields += (Field(name, "divisor") for name in ("matrix", "band", "splits", "inner"))
    return [*fields, Field("alpha", kernel.sums), Field("beta", kernel.sums)]


def parameters(launch: Launch) -> tuple[bytes, dict[str, tuple[int, int]]]:
    """In words of eight bytes, with a gap for each address: by buffer, its word and its offset."""
    encoded, gaps = b"", {}
    formats = {role: access.format for role, access in launch.kernel.operands}
    for name, kind, pointer in launch.kernel.config.signature or _tiled(launch.kernel):
        value = launch.parameters.get(name, 0)
        if pointer:
            encoding = name in formats and formats[name].encoding
            size = encoding.nbytes if encoding else ITEMSIZE.get(kind, 2)
            offset = launch.parameters.get(f"{name}_offset", 0) * size
            gaps[name] = len(encoded) // 8, offset
            encoded += bytes(8)
        elif kind == "divisor":
            shift = (value - 1).bit_length()
            encoded += struct.pack("<3Q", value, ceil_div(1 << 63 + shift, value) % 2**64, shift)
        else:
            encoded += struct.pack({"index": "<q", "float32": "<f4x", "float64": "<d"}[kind], value)
    return encoded, gaps
