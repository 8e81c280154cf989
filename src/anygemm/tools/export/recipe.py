"""From the options of an export to its kernels. Pure: it needs no device."""

from typing import NamedTuple

from ...backends.gpu import chooser, families, planner
from ...backends.gpu.families.direct import Direct
from ...backends.gpu.families.spread import Spread
from ...backends.gpu.families.tiled import Tiled
from ...backends.gpu.family import MOST_TRIPS, Config, Limits
from ...backends.gpu.launch import Plan
from ...backends.gpu.mode import Choice, Target
from ...backends.gpu.modes.fixed import LONGEST_PART
from ...backends.wgsl import profiles
from ...core import dtypes
from ...core.formats import QUADS
from ...core.layout import round_up
from ...core.problem import ACTIVATIONS, DEFINED_ACTIVATIONS, Matrix, Numerics, Problem
from ...runtime import arguments
from .sizes import Size

#: batch, m, k, n
Sizes = tuple[int, int, int, int]

LAYOUTS = ("NN", "NT", "TN", "TT")
#: The kinds of kernel that can be asked for by name, with the sizes that they are made for.
KINDS: dict[str, Sizes] = {
    "tiled": (1, 4096, 4096, 4096),
    "batched": (65536, 8, 8, 8),
    "gemv": (1, 4096, 4096, 1),
    "direct": (1, 1024, 1024, 1024),
}
#: For large products with bounds checks on, within WebGPU's default limits.
DEFAULT = Tiled(128, 64, 8, 8, 8)
#: No adapter gives a workgroup more.
_UTMOST = Limits(1024, 65536)


class Options(NamedTuple):
    dtype: str = "float32"
    layout: str = "NN"
    mode: str = "fast"
    bias: bool = False
    activation: str | None = None
    shape: Sizes | None = None
    kernel: str | None = None
    packed_output: bool = False


class Recipe(NamedTuple):
    options: Options
    choice: Choice
    #: A small product with the alignment of the one that was asked for, and its plan, in Sizes.
    problem: Problem
    plan: Plan

    @property
    def gemv(self) -> bool:
        return self.problem.numerics.gemv

    @property
    def longest_k(self) -> int:
        """Beyond this the library takes several launches, and an export has one."""
        if self.options.mode == "fixed":
            return LONGEST_PART
        if self.options.mode == "exact":
            return MOST_TRIPS * (32 if self.gemv else 1)
        return MOST_TRIPS * self.choice.config.step

    def lies_by_rows(self, role: str) -> bool:
        return _lies_by_rows(role, self.options)

    def is_padded(self, role: str) -> bool:
        return _is_padded(self.problem.layout(role).shape[-1 if self.lies_by_rows(role) else -2])


def make(options: Options) -> Recipe:
    options = _checked(options)
    sizes = options.shape or KINDS.get(options.kernel or "", KINDS["tiled"])
    choice = _choose(options, _problem(options, sizes))
    # A large product might be cut into pieces, which all have the same kernels.
    m, k, n = (Size(min(x, 64 + x % 4), name) for x, name in zip(sizes[1:], "mkn", strict=True))
    small = _problem(options, (Size(2, "batch"), m, k, 1 if options.kernel == "gemv" else n))
    # "guarded" is right whether or not the device flushes.
    plan = planner.plan_product(small, Target(lambda _: choice, "guarded"))
    recipe = Recipe(options, choice, small, plan)
    if sizes[2] > recipe.longest_k:
        raise ValueError(f"this export takes a K of at most {recipe.longest_k}, not {sizes[2]}")
    return recipe


def _checked(options: Options) -> Options:
    dtype, mode = dtypes.parse(options.dtype, "dtype"), options.mode
    if dtype == "float64":
        raise TypeError("WGSL has no float64; export float32, float16 or bfloat16")
    arguments.check_mode(mode)
    if mode == "tensor":
        raise ValueError("tensor mode cannot be exported; export takes fast, exact and fixed")
    if options.layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {options.layout!r}")
    known = ACTIVATIONS if mode == "fast" else DEFINED_ACTIVATIONS
    if options.activation not in (None, *known):
        raise ValueError(
            f"in {mode} mode, activation must be one of {', '.join(known)}, "
            f"not {options.activation!r}"
        )
    if options.kernel == "gemv" and options.shape and options.shape[3] != 1:
        raise ValueError(f"gemv has a shape of MxKx1, but N is {options.shape[3]}")
    return options._replace(dtype=dtype)


def _lies_by_rows(role: str, options: Options) -> bool:
    if role == "a":
        return options.layout[0] == "N"
    # The vectors of gemv are single columns.
    return options.kernel != "gemv" and (role != "b" or options.layout[1] == "N")


def _is_padded(length: int) -> bool:
    """Whether each line starts on a multiple of four elements, so that vectors can be used."""
    return length % 4 == 0


def _problem(options: Options, sizes: Sizes) -> Problem:
    batch, m, k, n = sizes
    gemv = options.kernel == "gemv"

    def matrix(role: str, rows: int, cols: int) -> Matrix:
        by_rows = _lies_by_rows(role, options)
        lines, length = (rows, cols) if by_rows else (cols, rows)
        pitch = round_up(length, 4) if _is_padded(length) else length
        row, col = (pitch, 1) if by_rows else (1, pitch)
        return Matrix(options.dtype, 0, row, 0 if gemv and role != "a" else col, (lines * pitch,))

    out = matrix("out", m, n)
    if options.packed_output:
        out = out._replace(row=4, col=m * 4, batch=(m * round_up(n, 4),), format=QUADS)
    bias = Matrix(options.dtype, 0, int(gemv), int(not gemv), (0,)) if options.bias else None
    numerics = Numerics(options.mode, activation=options.activation, gemv=gemv)
    a, b = matrix("a", m, k), matrix("b", k, n)
    return Problem((batch,), m, k, n, a, b, out, None, bias, numerics)


def _choose(options: Options, problem: Problem) -> Choice:
    kind, mode = options.kernel, options.mode
    if kind is not None and kind not in KINDS:
        choice = _spelled(kind, problem)
    elif kind == "direct":
        choice = _spelled(str(Direct(2)), problem)
    elif kind in (None, "tiled") and mode == "fast" and not options.shape:
        choice = Choice(DEFAULT)
    else:
        profile = profiles.DISCRETE
        configs = [it for it in profile.costs[mode] if _is_of_kind(it, kind)]
        choices = chooser.suitable(configs, problem, Limits())
        choice = min(choices, key=lambda it: chooser.estimate(problem, it, profile))
    if options.packed_output and choice.config.family != "direct":
        raise ValueError("only the direct kernel packs its output; add --kernel direct")
    return choice


def _is_of_kind(config: Config, kind: str | None) -> bool:
    if kind == "gemv":
        return config.few_rows or config.family == "lanes"
    named = ("tiny", "digit_dots") if kind == "batched" else ("tiled", "residues")
    return config.family in named if kind else not isinstance(config, Spread)


def _spelled(text: str, problem: Problem) -> Choice:
    """A kernel with all its knobs, as `tune` and `explain` print it."""
    try:
        config = families.parse(text, families.space("wgsl"))
    except ValueError as error:
        raise ValueError(
            f"{error}; a kernel is one of {', '.join(KINDS)}, or one that `anygemm tune` printed"
        ) from None
    if getattr(config, "scatter", False):
        raise ValueError("scatter=True is a data race outside Vulkan; export scatter=False")
    if isinstance(config, Spread):
        raise ValueError("spread is right only for small products, and an export takes any size")
    if not config.fits(_UTMOST):
        raise ValueError(f"no workgroup can run {config}")
    transposed = chooser.is_legal(config, True, problem, _UTMOST)
    if not (transposed or config.takes(problem)):
        raise ValueError(
            f"{config.family} is not a kernel of matmul in {problem.numerics.mode} mode"
        )
    return Choice(config, 1, transposed)
