"""The instruction sets that there are kernels for, and the register tile that suits each."""

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm

from ...core.errors import DeviceError


@dataclass(frozen=True)
class Tile:
    """How a kernel fills the vector registers. It changes the speed and never a bit."""

    name: str
    width: int  # floats in a register
    rows: int
    vectors: int  # registers across a row
    gemv_rows: int  # rows whose 32 lanes are held at once

    @property
    def cols(self) -> int:
        return self.width * self.vectors

    @property
    def fixed_cols(self) -> int:
        """`fixed` fills the same registers with doubles."""
        return self.cols // 2


# Besides its sums, a tile needs registers for a row of b, an element of a and, unfused, a product.
SSE2 = Tile("SSE2", width=4, rows=4, vectors=2, gemv_rows=1)
AVX = Tile("AVX", width=8, rows=6, vectors=2, gemv_rows=3)
AVX512 = Tile("AVX-512", width=16, rows=8, vectors=2, gemv_rows=4)
NEON = Tile("NEON", width=4, rows=4, vectors=4, gemv_rows=2)

_SHUFFLES = (
    ("+avx512bw", "llvm.x86.avx512.pshuf.b.512", 64),
    ("+avx2", "llvm.x86.avx2.pshuf.b", 32),
    ("+ssse3", "llvm.x86.ssse3.pshuf.b.128", 16),
)


@dataclass(frozen=True)
class Target:
    """A processor, in LLVM's terms, and the tile to use on it."""

    triple: str
    cpu: str
    features: str
    tile: Tile

    @property
    def arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def converts_float16(self) -> bool:
        """Whether one instruction widens float16. Otherwise LLVM would call a C library."""
        return self.arm or "+f16c" in self.features.split(",")

    @property
    def looks_up_floats(self) -> bool:
        """Whether one instruction fills a register from a table of 16 floats."""
        return self.tile is AVX512 and "+avx512f" in self.features.split(",")

    @property
    def lookup(self) -> tuple[str, int] | None:
        """The instruction that looks bytes up in a table of 16, and how many it takes at once."""
        if self.arm:
            return "llvm.aarch64.neon.tbl1.v16i8", 16
        for feature, name, count in _SHUFFLES:
            if feature in self.features.split(",") and count <= 4 * self.tile.width:
                return name, count
        return None


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if triple.startswith(("aarch64-", "arm64")):
        # NEON is part of the base architecture, and the kernels want nothing more.
        return Target(triple, "generic", "+neon", NEON)
    if not triple.startswith("x86_64"):
        raise DeviceError(
            f"the reproducible modes need an x86-64 or 64-bit Arm CPU, and this is {triple}; "
            "use a GPU, or anygemm.spec.reference"
        )
    features = llvm.get_host_cpu_features()
    tile = AVX512 if features.get("avx512f") else AVX if features.get("avx") else SSE2
    return Target(triple, cpu, features.flatten(), tile)
