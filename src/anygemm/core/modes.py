"""What each mode takes, and where its sums may be cut. docs/numerics.md has the contracts.

The launches of a mode are in its file of backends/gpu/modes, and of backends/cpu.
"""

from typing import NamedTuple


class Mode(NamedTuple):
    #: The types of a and b.
    dtypes: tuple[str, ...] = ("float16", "bfloat16", "float32")
    #: Whether every device gives the same bits.
    reproducible: bool = True
    #: K is cut at multiples of this. 32 keeps loads aligned, and each term of `gemv` in its lane.
    cut: int = 32
    #: Whether a term depends on its whole row and column, so that cutting K takes a second pass.
    whole_lines: bool = False
    #: Whether a and b must have the same type.
    one_type: bool = False
    #: Whether b may be a quantised weight.
    quantised: bool = True

    @property
    def usual_dtype(self) -> str:
        """What the tools multiply unless they are told otherwise."""
        return "float32" if "float32" in self.dtypes else self.dtypes[-1]


MODES = {
    "fast": Mode(("float16", "bfloat16", "float32", "float64"), reproducible=False),
    "exact": Mode(),
    "fixed": Mode(whole_lines=True, quantised=False),
    "tensor": Mode(("float16", "bfloat16"), cut=16384, one_type=True),
}
