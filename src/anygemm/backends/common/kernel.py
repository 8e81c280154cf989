"""All that a kernel's source depends on. Sizes and strides are not here: they come at run time."""

from typing import NamedTuple

from ...problem import Matrix, Problem
from .configs import Config, Tiled


class Access(NamedTuple):
    """How a kernel reaches one operand, four elements at a time."""

    dtype: str
    #: The four are neighbours in a row, or else in a column.
    by_rows: bool
    #: They are adjacent and aligned, so that one instruction moves them.
    vector: bool
    form: str


class Kernel(NamedTuple):
    config: Config
    #: The operands that it uses, by role.
    operands: tuple[tuple[str, Access], ...]
    mode: str
    activation: str | None
    in_place: bool

    def __str__(self) -> str:
        scalar = [role for role, access in self.operands if not access.vector]
        return str(self.config) + (f" (scalar access to {', '.join(scalar)})" if scalar else "")


def kernel_for(config: Config, problem: Problem, roles: tuple[str, ...]) -> Kernel:
    a_by_rows, b_by_rows = config.reads_by_rows(problem)
    # The tiled kernel takes the odd part of K first, which would shift every later load.
    odd_k = isinstance(config, Tiled) and (problem.k % 4 != 0 or config.stage == "block1")
    whole_quads = config.stores_quads and (problem.n % 4 == 0 or problem.out.form != "strided")
    wishes = {
        "a": (a_by_rows, not (odd_k and a_by_rows)),
        "b": (b_by_rows, not odd_k or b_by_rows),
        "out": (True, whole_quads),
        "c": (True, whole_quads if problem.in_place else config.stores_quads),
        "bias": (True, config.stores_quads),
    }
    operands = tuple((role, _access(getattr(problem, role), *wishes[role])) for role in roles)
    numerics = problem.numerics
    return Kernel(config, operands, numerics.mode, numerics.activation, problem.in_place)


def _access(matrix: Matrix, by_rows: bool, may_vectorise: bool) -> Access:
    along, across = (matrix.col, matrix.row) if by_rows else (matrix.row, matrix.col)
    aligned = along == 1 and not any(x % 4 for x in (matrix.offset, across, *matrix.batch))
    vector = may_vectorise and (aligned or matrix.form != "strided")
    return Access(matrix.dtype, by_rows, vector, matrix.form)
