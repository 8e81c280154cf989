"""Cuts a Problem into pieces that each fit a limit. Pure: it needs no device."""

from collections.abc import Callable, Iterator

from .layout import round_up
from .problem import Problem

#: Cuts fall on multiples of this where they can, which keeps tiles whole and loads aligned.
_GRAIN = 256


def pieces(problem: Problem, fits: Callable[[Problem], bool]) -> Iterator[Problem]:
    """Halve the outputs until each piece fits, or is a single row of at most one grain.

    The pieces cover each output once, with its whole sum.
    """
    halves = None if fits(problem) else _halve(problem)
    if halves is None:
        yield problem
    else:
        for half in halves:
            yield from pieces(half, fits)


def _halve(problem: Problem) -> tuple[Problem, Problem] | None:
    if problem.batch:
        size, cut = problem.batch[0], problem.entries
    elif problem.n > max(problem.m, _GRAIN):
        size, cut = problem.n, problem.columns
    elif problem.m > 1:
        size, cut = problem.m, problem.rows
    else:
        return None
    middle = round_up(size // 2, _GRAIN) if size > _GRAIN else size // 2
    return cut(0, middle), cut(middle, size)
