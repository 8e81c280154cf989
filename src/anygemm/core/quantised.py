"""GGUF's quantised blocks, as data. Every back end generates its loaders from these values.

A block holds `depth` neighbouring values of k in one column. Each has a code of a few bits, and
its value is scale * (code - zero) + least, in float32. The product is always exact.
"""

from typing import Literal, NamedTuple

import numpy as np

#: Where scale and least come from. The fields start at the byte `scales` of a block.
#: - "half": a float16 scale
#: - "halves": a float16 scale and a float16 least
#: - "sixes": float16 d and m, then 12 bytes with two 6-bit integers for each 32 values. The scale
#:   is d times the first, and the least is -m times the second.
#: - "bytes": an int8 for each 16 values, then a float16 that multiplies it to give the scale
#: - "power": a byte e for the scale 2^(e - 128). A code is a sign and an index to `MAGNITUDES`.
Scaling = Literal["half", "halves", "sixes", "bytes", "power"]
MAGNITUDES = (0, 1, 2, 3, 4, 6, 8, 12)


class Plane(NamedTuple):
    """`bits` bits of every code. The lowest bits of `run` bytes are filled first, then the next."""

    start: int
    bits: int
    run: int

    def place(self, k: int) -> tuple[int, int]:
        """The byte of the block that holds a code's bits, and their shift."""
        turn, within = divmod(k, self.run)
        runs, shift = divmod(turn * self.bits, 8)
        return self.start + runs * self.run + within, shift


class Encoding(NamedTuple):
    name: str
    depth: int
    nbytes: int
    #: The lowest bits of a code first.
    planes: tuple[Plane, ...]
    #: Codes of 8 bits are in two's complement, and have none.
    zero: int
    scaling: Scaling
    scales: int = 0

    @property
    def bits(self) -> int:
        return sum(plane.bits for plane in self.planes)

    @property
    def most_modest(self) -> int:
        """The bits of the largest first scale with which a block's codes surely span under 4."""
        if self.scaling == "power":
            return 126
        bound = 4 / ({"sixes": 63, "bytes": 128}.get(self.scaling, 1) << self.bits)
        nearest = np.float16(bound)
        return int(nearest.view(np.uint16)) - (float(nearest) >= bound)

    @property
    def halves(self) -> list[int]:
        """Where a block has float16 fields."""
        places = {"half": [0], "halves": [0, 2], "sixes": [0, 2], "bytes": [16], "power": []}
        return [self.scales + at for at in places[self.scaling]]


ENCODINGS = {
    encoding.name: encoding
    for encoding in (
        Encoding("q8_0", 32, 34, (Plane(2, 8, 32),), 0, "half"),
        Encoding("q4_0", 32, 18, (Plane(2, 4, 16),), 8, "half"),
        Encoding("q4_1", 32, 20, (Plane(4, 4, 16),), 0, "halves"),
        Encoding("q5_0", 32, 22, (Plane(6, 4, 16), Plane(2, 1, 1)), 16, "half"),
        Encoding("q5_1", 32, 24, (Plane(8, 4, 16), Plane(4, 1, 1)), 0, "halves"),
        Encoding("q4_k", 256, 144, (Plane(16, 4, 32),), 0, "sixes"),
        Encoding("q5_k", 256, 176, (Plane(48, 4, 32), Plane(16, 1, 32)), 0, "sixes"),
        Encoding("q6_k", 256, 210, (Plane(0, 4, 64), Plane(128, 2, 32)), 32, "bytes", 192),
        Encoding("mxfp4", 32, 17, (Plane(1, 4, 16),), 0, "power"),
    )
}
