"""From a Problem and a choice of kernel to a Plan. Pure: it needs no device."""

from functools import cache

from ...core.partition import pieces, strips
from ...core.problem import Problem
from . import copies
from . import mode as gpu_mode
from .launch import Plan
from .mode import Target
from .modes import MODES
from .tiles import BATCH_AXES

#: A quantised weight whose values take more bytes is never expanded all at once.
_EXPANDED_WHOLE = 4 << 20


def plan_product(problem: Problem, target: Target) -> Plan:
    """The outputs are cut until each piece has room for its temporaries, and is brief enough."""
    # With no terms there is only the epilogue, which the reproducible modes share.
    name = problem.numerics.mode
    mode = MODES[name if problem.k or name == "fast" else "exact"]
    choose = cache(target.choose)

    @cache
    def plan(piece: Problem) -> Plan:
        choice = choose(piece)
        names = {role: role for role, _ in piece.matrices()}
        before = Plan(())
        if piece.b.format.encoding and piece.k and not choice.config.decodes:
            before = copies.plan_expansion(piece, names)
        if choice.transposed:
            names["a"], names["b"] = names["b"], names["a"]
        return Plan.join([before, mode.plan(choice, choice.view(piece), names, target)])

    def expands_little(piece: Problem) -> bool:
        """Only narrower strips make that less, so they are cut before anything else is."""
        if not piece.b.format.encoding or not piece.k or choose(piece).config.decodes:
            return True
        size = copies.expanded_bytes(piece)
        return size <= gpu_mode.WORKSPACE and (piece.n < problem.n or size <= _EXPANDED_WHOLE)

    def has_room(piece: Problem) -> bool:
        others = tuple(it for it in plan(piece).temporaries if it[0] != copies.EXPANDED)
        within = piece.n <= 32 or expands_little(piece)
        return within and mode.has_room(plan(piece)._replace(temporaries=others), problem, target)

    def fits(piece: Problem) -> bool:
        brief = len(piece.batch) <= BATCH_AXES and piece.flops <= target.most_flops
        return piece.is_chained or (brief and has_room(piece))

    wide = strips(problem.short_axes_first(), expands_little)
    return Plan.join(plan(piece) for strip in wide for piece in pieces(strip, fits))
