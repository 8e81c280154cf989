"""Reads the subscripts of `einsum` as NumPy does, and fits them to two shapes."""

import re
from functools import lru_cache
from typing import NamedTuple

from .layout import Shape

#: A letter, or for an axis under "...", its negative place among those.
Label = str | int
Labels = tuple[Label, ...]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Subscripts(NamedTuple):
    """A label for each axis of the operands and of the result, whose shape is given too."""

    a: Labels
    b: Labels
    out: Labels
    shape: Shape


@lru_cache(maxsize=1024)
def parse(text: str, a: Shape, b: Shape) -> Subscripts:
    try:
        return _parse(text.replace(" ", ""), {"a": a, "b": b})
    except ValueError as error:
        raise ValueError(f"the subscripts {text!r} do not fit: {error}") from None


def _parse(text: str, shapes: dict[str, Shape]) -> Subscripts:
    inputs, arrow, output = text.partition("->")
    if len(terms := inputs.split(",")) != 2:
        raise ValueError(f"einsum takes two operands, and they name {len(terms)}")
    labels, sizes = [], dict[Label, int]()
    for term, (role, shape) in zip(terms, shapes.items(), strict=True):
        before, dots, after = _split(term)
        spare = len(shape) - len(before + after)
        if spare < 0 or (spare and not dots):
            raise ValueError(f"{role} is {shape}, but {term!r} names {len(before + after)} axes")
        labels.append((*before, *range(-spare, 0), *after))
        own = dict[Label, int]()
        for label, size in zip(labels[-1], shape, strict=True):
            if own.setdefault(label, size) != size:
                raise ValueError(f"{role} is {shape}, so its axes {label!r} have no diagonal")
        for label, size in own.items():
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = repr(label) if isinstance(label, str) else "an axis of '...'"
                raise ValueError(
                    f"a is {shapes['a']} and b is {shape}, so {name} is both "
                    f"{sizes[label]} and {size}"
                )

    spread = sorted(label for label in sizes if isinstance(label, int))
    once = sorted(x for x in sizes if isinstance(x, str) and inputs.count(x) == 1)
    before, dots, after = _split(output) if arrow else ("", "...", "".join(once))
    if spread and not dots:
        raise ValueError("the result must keep the axes of '...'; name them to sum them")
    for letter in before + after:
        if letter not in sizes:
            raise ValueError(f"the result has {letter!r}, which neither operand has")
        if output.count(letter) > 1:
            raise ValueError(f"the result has {letter!r} twice")
    out: Labels = (*before, *spread, *after)
    return Subscripts(labels[0], labels[1], out, tuple(sizes[label] for label in out))


def _split(term: str) -> tuple[str, ...]:
    if not (found := _TERM.fullmatch(term)):
        raise ValueError(f"{term!r} must be made of letters from a to z or A to Z, and one '...'")
    return found.groups("")
