"""Cuts a Problem into pieces that each fit a limit. Pure: it needs no device."""

from collections.abc import Callable, Iterator

from . import interrupts
from .layout import ceil_div, round_up
from .modes import MODES
from .problem import Problem

#: Cuts fall on multiples of these where they can. The first keeps tiles whole. The second keeps
#: loads aligned and packed blocks whole.
_GRAINS = (256, 32)


def pieces(problem: Problem, fits: Callable[[Problem], bool]) -> Iterator[Problem]:
    """Halve the outputs until each piece fits or cannot be cut. Every sum stays whole."""
    for piece, _ in blocks(problem, lambda piece, _: fits(piece), cut_k=False):
        yield piece


def strips(problem: Problem, fits: Callable[[Problem], bool]) -> Iterator[Problem]:
    """The same with only the columns halved, down to 32."""
    if problem.n <= _GRAINS[-1] or fits(problem):
        yield problem
    else:
        yield from strips(problem.columns(0, _middle(problem.n)), fits)
        yield from strips(problem.columns(_middle(problem.n), problem.n), fits)


def blocks(
    problem: Problem, fits: Callable[[Problem, int], bool], cut_k: bool = True, step: int = 0
) -> Iterator[tuple[Problem, int]]:
    """Blocks that cover each output once, each with the length of the parts of its sums.

    `fits` is asked about a block and such a length. A block that cannot be cut further is given
    even if it does not fit. Blocks that follow each other tend to share an operand.
    """
    interrupts.checkpoint()  # A huge product takes seconds to cut up.
    step = step or problem.k
    if fits(problem, step):
        yield problem, step
        return
    halves, cut = _halve(problem), MODES[problem.numerics.mode].cut
    if cut_k and step > cut and (halves is None or _k_is_next(problem, step)):
        yield from blocks(problem, fits, cut_k, round_up(_middle(step), cut))
    elif halves is None:
        yield problem, step
    else:
        for half in halves:
            yield from blocks(half, fits, cut_k, step)


def _k_is_next(problem: Problem, step: int) -> bool:
    """Shorter parts cost no traffic on the bus, as smaller blocks do, but more passes over out."""
    side = max(problem.m, problem.n)
    if problem.batch:
        return False
    if not MODES[problem.numerics.mode].whole_lines:
        return 8 * step > max(side, 2048)
    # Here they take a second pass over the operands, and each part keeps its own sums.
    sums = problem.m * problem.n * ceil_div(2 * problem.k, step)
    return side <= 512 and step * (problem.m + problem.n) > sums


def _halve(problem: Problem) -> tuple[Problem, Problem] | None:
    # Where K is not cut freely, a block may have to be a single column to fit.
    mode = MODES[problem.numerics.mode]
    single = (mode.whole_lines or mode.cut > _GRAINS[-1]) and not problem.b.format.encoding
    narrowest = 1 if single else _GRAINS[-1]
    if problem.batch:
        size, cut = problem.batch[0], problem.entries
    elif problem.n > max(problem.m, narrowest):
        size, cut = problem.n, problem.columns
    elif problem.m > 1:
        size, cut = problem.m, problem.rows
    else:
        return None
    return cut(0, _middle(size)), cut(_middle(size), size)


def _middle(size: int) -> int:
    grain = next((grain for grain in _GRAINS if size > grain), 1)
    return round_up(ceil_div(size, 2), grain)
