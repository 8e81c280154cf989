"""A product with no data: sizes, strides, types and epilogue. Frozen and hashable."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from .formats import STRIDED, Format
from .layout import Layout, Shape, merge_axes, round_up

ACTIVATIONS = ("relu", "relu6", "gelu", "gelu_tanh", "silu")
#: Those whose bits every device can agree on. The others exist in `fast` alone.
DEFINED_ACTIVATIONS = ("relu", "relu6")


class Matrix(NamedTuple):
    """Element (i, j) of batch entry e lies at offset + e . batch + i * row + j * col."""

    dtype: str
    offset: int
    row: int
    col: int
    batch: Shape = ()
    format: Format = STRIDED

    def transposed(self) -> "Matrix":
        return self._replace(row=self.col, col=self.row)

    def by_rows(self, rows: int, cols: int) -> bool:
        """Whether neighbours in a row are closer in memory than neighbours in a column."""
        if rows == 1 or cols == 1 or 0 in (self.row, self.col):
            return self.col != 0
        return abs(self.col) <= abs(self.row)

    def moved(self, rows: int, cols: int) -> "Matrix":
        down, across = self.format.block
        return self._replace(
            offset=self.offset + rows // down * self.row + cols // across * self.col
        )


def matrix_of(layout: Layout) -> Matrix:
    """The Matrix of an array of shape batch + (rows, columns)."""
    *batch, row, col = layout.strides
    return Matrix(layout.dtype, layout.offset, row, col, tuple(batch), layout.format)


class Numerics(NamedTuple):
    """All that decides a result's value, given the operands. No kernel choice may change it."""

    mode: str = "fast"
    alpha: float = 1.0
    beta: float = 1.0
    activation: str | None = None
    #: Whether the call is `gemv`, which has an order of its own in `exact`.
    gemv: bool = False
    #: Whether the sums are multiplied by c and then by bias, as a cosine's are, and no more.
    scales: bool = False
    #: If this is 1 or -1, a GPU stores only those outputs which, times it, reach their row's value
    #: in the buffer "bars", and sets their bits in "marks". Without c, both it and alpha are 1.
    sieve: int = 0


class Problem(NamedTuple):
    """out = activation(alpha * a @ b + beta * c + bias) for each batch entry.

    a is m x k and b is k x n. c and bias are m x n, by strides of 0 where they are broadcast.
    """

    batch: Shape
    m: int
    k: int
    n: int
    a: Matrix
    b: Matrix
    out: Matrix
    c: Matrix | None = None
    bias: Matrix | None = None
    numerics: Numerics = Numerics()
    #: c and out are the same elements. Apart from that, out overlaps no input.
    in_place: bool = False
    #: The sums go on from the buffer "carry", where an earlier part of K left them.
    carried: bool = False

    @property
    def batch_size(self) -> int:
        return math.prod(self.batch)

    @property
    def flops(self) -> int:
        return 2 * self.batch_size * self.m * self.k * self.n

    @property
    def sums(self) -> str:
        """The type of the sums."""
        return "float64" if "float64" in (self.a.dtype, self.b.dtype) else "float32"

    @property
    def by_rows(self) -> tuple[bool, bool]:
        return self.a.by_rows(self.m, self.k), self.b.by_rows(self.k, self.n)

    @property
    def in_lanes(self) -> bool:
        """Whether its sums have the order of `gemv` in `exact`."""
        return self.numerics.gemv and self.numerics.mode == "exact" and self.k > 0

    @property
    def is_chained(self) -> bool:
        """Whether it takes or leaves running sums, whose layout allows no cut or transpose."""
        return self.carried or self.out.format.padded

    def placed(self, role: str, layout: Layout) -> "Problem":
        """With one operand lying elsewhere."""
        return self.map(lambda each, matrix: matrix_of(layout) if each == role else matrix)

    def expanded(self) -> "Problem":
        """With the values of a quantised b, in aligned rows at the start of its buffer."""
        pitch = round_up(self.n, 64 if self.n >= 64 else 8)
        return self._replace(b=Matrix(self.b.dtype, 0, pitch, 1, (0,) * len(self.batch)))

    def raw(self, out: Layout) -> "Problem":
        """With no epilogue, so that `out` gets the sums."""
        numerics = Numerics(self.numerics.mode, gemv=self.numerics.gemv)
        bare = self._replace(c=None, bias=None, numerics=numerics, in_place=False)
        return bare.placed("out", out)

    def matrices(self) -> Iterator[tuple[str, Matrix]]:
        for role in ("a", "b", "out", "c", "bias"):
            if (matrix := getattr(self, role)) is not None:
                yield role, matrix

    def layout(self, role: str) -> Layout:
        """One operand as an array of shape batch + (rows, columns)."""
        matrix: Matrix = getattr(self, role)
        sides = {"a": (self.m, self.k), "b": (self.k, self.n)}.get(role, (self.m, self.n))
        strides = (*matrix.batch, matrix.row, matrix.col)
        return Layout(matrix.dtype, self.batch + sides, strides, matrix.offset, matrix.format)

    def map(self, change: Callable[[str, Matrix], Matrix]) -> "Problem":
        return self._replace(**{role: change(role, x) for role, x in self.matrices()})  # type: ignore[arg-type]

    def transposed(self) -> "Problem":
        """The same work as out' = b' @ a'. The caller swaps the buffers of a and b."""
        flipped = self.map(lambda _, matrix: matrix.transposed())
        return flipped._replace(m=self.n, n=self.m, a=flipped.b, b=flipped.a)

    def rows(self, start: int, stop: int) -> "Problem":
        moved = self.map(lambda role, x: x if role == "b" else x.moved(start, 0))
        return moved._replace(m=stop - start)

    def columns(self, start: int, stop: int) -> "Problem":
        moved = self.map(lambda role, x: x if role == "a" else x.moved(0, start))
        return moved._replace(n=stop - start)

    def terms(self, start: int, stop: int) -> "Problem":
        """A part of every sum."""
        return self._replace(k=stop - start, a=self.a.moved(0, start), b=self.b.moved(start, 0))

    def entries(self, start: int, stop: int) -> "Problem":
        """A range of the first batch axis, which goes if one entry is left."""
        keep = 1 if stop - start == 1 else 0

        def narrow(_: str, x: Matrix) -> Matrix:
            return x._replace(offset=x.offset + start * x.batch[0], batch=x.batch[keep:])

        return self.map(narrow)._replace(batch=(stop - start, *self.batch[1:])[keep:])

    def short_axes_first(self) -> "Problem":
        """Kernels take the last two batch axes, and each entry of the others is a launch."""
        if len(self.batch) <= 2:
            return self
        order = sorted(range(len(self.batch)), key=self.batch.__getitem__)
        moved = self.map(lambda _, x: x._replace(batch=tuple(x.batch[axis] for axis in order)))
        return moved._replace(batch=tuple(sorted(self.batch)))

    def __str__(self) -> str:
        batch = "".join(f"{size} x " for size in self.batch)
        terms = [role for role in ("c", "bias") if getattr(self, role)]
        extras = [self.numerics.mode, *terms, self.numerics.activation]
        return (
            f"{batch}({self.m} x {self.k}) {self.a.dtype} @ ({self.k} x {self.n}) {self.b.dtype}"
            f" -> {self.out.dtype}, {', '.join(filter(None, extras))}"
        )


@lru_cache(maxsize=4096)
def describe(
    a: Layout,
    b: Layout,
    out: Layout,
    c: Layout | None,
    bias: Layout | None,
    numerics: Numerics,
    in_place: bool,
) -> Problem:
    """The Problem for arrays whose shapes have been checked, with as few batch axes as can be."""
    outputs = {"out": out} if c is None else {"out": out, "c": c.broadcast(out.shape)}
    if len(b.shape) == 1:
        b = b.insert_axis(1)
        outputs = {role: x.insert_axis(len(x.shape)) for role, x in outputs.items()}
    if len(a.shape) == 1:
        a = a.insert_axis(0)
        outputs = {role: x.insert_axis(len(x.shape) - 1) for role, x in outputs.items()}
    if bias is not None:
        outputs["bias"] = bias.insert_axis(1) if numerics.gemv else bias

    shape = outputs["out"].shape
    batch, (m, n), k = shape[:-2], shape[-2:], a.shape[-1]
    views = {"a": a.broadcast((*batch, m, k)), "b": b.broadcast((*batch, k, n))}
    views |= {role: x.broadcast(shape) for role, x in outputs.items()}

    # The rows count as one more batch axis, along which b stands still. Batch axes that merge
    # with it make a stack of matrices times one weight into one tall product.
    walks = [(*x.strides[:-2], 0) if role == "b" else x.strides[:-1] for role, x in views.items()]
    axes = merge_axes((*batch, m), walks)
    if not axes or axes[-1][1][1] != 0:
        axes.append((1, (0,) * len(views)))
    *outer, (m, row_strides) = axes

    matrices = {
        role: Matrix(
            x.dtype,
            x.offset,
            x.strides[-2] if role == "b" else row_strides[at],
            x.strides[-1],
            tuple(strides[at] for _, strides in outer),
            x.format,
        )
        for at, (role, x) in enumerate(views.items())
    }
    batch = tuple(size for size, _ in outer)
    return Problem(batch, m, k, n, numerics=numerics, in_place=in_place, carried=False, **matrices)
