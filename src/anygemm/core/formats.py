"""How a matrix lies in a buffer. Kernels get their loaders from these values."""

from collections.abc import Callable
from dataclasses import dataclass

from .dtypes import ITEMSIZE
from .quantised import Encoding

#: The rows and columns of a matrix, to its offset, its two strides and its size, in elements.
Arrange = Callable[["Format", int, int], tuple[int, int, int, int]]


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def _in_blocks(format: "Format", rows: int, cols: int) -> tuple[int, int, int, int]:
    down, across = format.block
    row = round_up(cols, across) * down
    return 0, row, down * across, ceil_div(rows, down) * row


def _in_digits(format: "Format", lines: int, k: int) -> tuple[int, int, int, int]:
    # The planes start on lines of the cache, which are 32 words, so a header ends one.
    line = round_up(8 + 3 * 8 * ceil_div(k, 32), 32)
    return 32 - 8, line, 1, lines * line


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    #: The rows and columns of a block, which is row-major. Strides step from block to block.
    block: tuple[int, int] = (1, 1)
    #: Whether the buffer has room for whole vectors of four, past every edge.
    padded: bool = True
    #: The type that strides count and kernels see, if it is not the matrix's own.
    unit: str | None = None
    arrange: Arrange = _in_blocks
    #: That of a quantised weight, whose strides count its blocks. The matrix's type is then the
    #: one that its values are rounded to.
    encoding: Encoding | None = None
    #: Whether no scale is above the encoding's `most_modest`, so that a shorter loader serves.
    modest: bool = False

    def itemsize(self, dtype: str) -> int:
        """The bytes that a stride of 1 steps over."""
        return self.encoding.nbytes if self.encoding else ITEMSIZE[self.unit or dtype]


#: Any view of any array.
STRIDED = Format("strided", padded=False)
#: Rows of whole vectors, as a temporary has them.
PADDED = Format("padded")
#: [M/64, K/4, 64, 4] and [K/4, N/32, 4, 32], both filled up with zeros.
A_PANELS, B_PANELS = Format("a_panels", (64, 4)), Format("b_panels", (4, 32))
#: [N/4, M, 4], which an export can write.
QUADS = Format("quads", (1, 4))
#: An operand of `fixed`, as lines: the rows of a or the columns of b. A line is a header of 32
#: bytes, which starts with its largest magnitude as float32 bits (its "peak"), then three planes of
#: int8 digits, the least significant first, each filled up with zeros to a multiple of 32.
DIGITS = Format("digits", unit="float32", arrange=_in_digits)
#: The 64-bit sums of `fixed`: each row is its low words, then its high words.
WIDE = Format("wide")
#: The 32 running sums that each output of `gemv` has in `exact`.
LANES = Format("lanes")

#: Those that a table may name for a packed weight.
WEIGHTS = {format.name: format for format in (STRIDED, B_PANELS)}
