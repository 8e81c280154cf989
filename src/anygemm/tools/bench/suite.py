"""What the benchmark multiplies, and how a product shrinks to fit a device."""

import json
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

from ...core.dtypes import ITEMSIZE
from ...core.layout import Shape, round_up
from ...core.quantised import ENCODINGS

LAYOUTS = ("NN", "NT", "TN", "TT")


class Operands(NamedTuple):
    """Arrays of any library that slices and transposes as NumPy does."""

    a: Any
    b: Any
    bias: Any = None


class Case(NamedTuple):
    """One product: a is m x k and b is k x n. In `layout`, T marks one stored transposed."""

    name: str
    m: int
    k: int
    n: int
    batch: int = 1
    layout: str = "NN"
    dtype: str = "float32"
    #: b's type, where it is not a's.
    weight_dtype: str | None = None
    #: b is a seeded weight that is quantised in this way.
    format: str | None = None
    #: Call `gemv`, with b's one column as the vector.
    gemv: bool = False
    #: Add a bias and apply gelu.
    gelu: bool = False
    #: a's rows are a sharp softmax, with subnormal entries.
    softmax: bool = False
    #: The sizes are smaller than the suite's.
    scaled: bool = False

    @classmethod
    def of(cls, shape: tuple[int, ...], layout: str, dtype: str) -> "Case":
        """A ([batch,] m, k, n), named after its sizes."""
        batch, m, k, n = (1, *shape)[-4:]
        return cls(f"{batch}x" * (batch > 1) + f"{m}x{k}x{n}", m, k, n, batch, layout, dtype)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.k * self.n

    @property
    def nbytes(self) -> int:
        """The least traffic to memory: each operand and the result once."""
        weight = self.k * self.n * ITEMSIZE[self.weight_dtype or self.dtype]
        if self.format:
            weight = self.k * self.n // ENCODINGS[self.format].depth * ENCODINGS[self.format].nbytes
        return self.batch * (self.m * (self.k + self.n) * ITEMSIZE[self.dtype] + weight)

    @property
    def largest_array(self) -> int:
        """In bytes. Operands start as float32, and packing may pad b."""
        packed = round_up(self.k, 4) * round_up(self.n, 32)
        elements = self.batch * max(self.m * self.k, self.k * self.n, self.m * self.n)
        return max(elements, packed) * max(4, ITEMSIZE[self.dtype])

    @property
    def result(self) -> Shape:
        return (self.m,) if self.gemv else self.stack(self.m, self.n)

    def stack(self, rows: int, cols: int) -> Shape:
        return (rows, cols) if self.batch == 1 else (self.batch, rows, cols)

    def operands(self, random: Callable[[Shape, int, str], Any], b: Any = None) -> Operands:
        """`random(shape, seed, dtype)` is one library's way to the seeded generator."""

        def matrix(rows: int, cols: int, stored: str, seed: int, dtype: str) -> Any:
            if stored == "T":
                return random(self.stack(cols, rows), seed, dtype).mT
            return random(self.stack(rows, cols), seed, dtype)

        a = matrix(self.m, self.k, self.layout[0], 1, self.dtype)
        if b is None:
            b = matrix(self.k, self.n, self.layout[1], 2, self.weight_dtype or self.dtype)
        return Operands(a, b, random((self.n,), 3, self.dtype) if self.gelu else None)

    def shrink(self, fits: Callable[["Case"], bool]) -> "Case":
        """Halve the longest axes until it fits. Squares stay square and thin shapes thin."""
        case = self
        while not fits(case) and (longest := max(case.batch, case.m, case.k, case.n)) > 16:
            sizes = (case.batch, case.m, case.k, case.n)
            batch, m, k, n = (_halve(size) if 2 * size > longest else size for size in sizes)
            case = case._replace(batch=batch, m=m, k=k, n=n, scaled=True)
        return case


def _halve(size: int) -> int:
    """Ragged sizes stay ragged and aligned ones aligned, since kernels treat them differently."""
    return size // 2 | 1 if size % 4 else size // 8 * 4


def standard() -> dict[str, Case]:
    """The suite of `fast`, and of `fixed` and `tensor` on a GPU, by name."""
    text = resources.files("anygemm").joinpath("data/shapes.json").read_text("utf-8")
    return {row["name"]: Case(**row) for row in json.loads(text)["shapes"]}


def quantised(dtype: str) -> list[Case]:
    """From one decoded token to a long prompt, times a weight of Llama 3 8B's size."""
    rows = (1, 16, 64, 512, 4096)
    return [
        Case(f"{m} row" + "s" * (m > 1), m, 4096, 14336, layout="NT", dtype=dtype) for m in rows
    ]


def reproducible(on_gpu: bool) -> list[Case]:
    """The suite of `exact`, and of `fixed` and `tensor` where there is no GPU."""
    side = 4096 if on_gpu else 2048
    ordinary = standard()
    return [
        Case(f"square {side}", side, side, side),
        Case("sharp softmax", side, side, side, softmax=True),
        Case("gemv", 4 * side, 4 * side, 1, gemv=True),
        Case("one row", 1, 4096, 14336),
        *(ordinary[name] for name in ("ragged", "GPT-2 MLP", "Llama 64 rows", "attention scores")),
    ]
