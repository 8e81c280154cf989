"""From a Problem and a choice of kernel to a Plan. Pure: it needs no device."""

from functools import cache

from ...core.partition import pieces
from ...core.problem import Problem
from . import copies
from .launch import Plan
from .mode import Target
from .modes import MODES
from .tiles import BATCH_AXES


def plan_product(problem: Problem, target: Target) -> Plan:
    """The outputs are cut until each piece has room for its temporaries, and is brief enough."""
    # With no terms there is only the epilogue, which the reproducible modes share.
    name = problem.numerics.mode
    mode = MODES[name if problem.k or name == "fast" else "exact"]

    @cache
    def plan(piece: Problem) -> Plan:
        choice = target.choose(piece)
        names = {role: role for role, _ in piece.matrices()}
        before = Plan(())
        if piece.b.format.encoding and piece.k and not choice.config.decodes:
            before = copies.plan_expansion(piece, names)
        if choice.transposed:
            names["a"], names["b"] = names["b"], names["a"]
        return Plan.join([before, mode.plan(choice, choice.view(piece), names, target)])

    def fits(piece: Problem) -> bool:
        brief = len(piece.batch) <= BATCH_AXES and piece.flops <= target.most_flops
        return piece.is_chained or (brief and mode.has_room(plan(piece), problem, target))

    return Plan.join(map(plan, pieces(problem.short_axes_first(), fits)))
