"""The families that tables may name, and the configs that each has in a language."""

from collections.abc import Iterator, Mapping
from itertools import product

from ..family import Config, Knobs
from .axpy import Axpy
from .decode import Decode
from .decode_cores import DecodeMma, DecodeWgmma
from .digit_dots import DigitDots
from .digit_mma import DigitMma
from .digit_wgmma import DigitWgmma
from .direct import Direct
from .dmma import Dmma
from .dots import Dots
from .lanes import Lanes
from .mma import Mma
from .replay import Replay
from .residues import Residues
from .row import Row
from .skinny import Skinny
from .spread import Spread
from .tiled import Staged, Tiled
from .tiny import Tiny
from .wgmma import Wgmma

Space = Mapping[type[Config], Knobs]
_ALL: tuple[type[Config], ...] = (
    *(Tiled, Staged, Direct, Tiny, Dots, Axpy, Row, Lanes, Dmma, Spread),
    *(Residues, DigitDots, DigitMma, DigitWgmma, Mma, Wgmma, Skinny, Replay),
    *(Decode, DecodeMma, DecodeWgmma),
)


def space(language: str, capability: int = 0) -> Space:
    """A config is legal on a device if it lies in this space and `fits` the device's limits."""
    able = (family for family in _ALL if not capability or capability in family.capabilities)
    return {family: family.knobs[language] for family in able if language in family.knobs}


def configs(space: Space) -> Iterator[Config]:
    for family, knobs in space.items():
        for values in product(*knobs.values()):
            yield family(**dict(zip(knobs, values, strict=True)))


def parse(text: str, space: Space) -> Config:
    """The inverse of `str(config)`. The values come from the space, so no text reaches a shader."""
    name, *settings = text.split() or [""]
    family = next((family for family in space if family.family == name), None)
    if family is None:
        raise ValueError(f"there is no kernel family {name!r}")
    knobs, chosen = space[family], {}
    for setting in settings:
        knob, _, value = setting.partition("=")
        if knob not in knobs or knob in chosen:
            raise ValueError(f"{name} takes each of {', '.join(knobs)} once, but got {setting!r}")
        allowed = {str(each): each for each in knobs[knob]}
        if value not in allowed:
            raise ValueError(f"{knob} of {name} is one of {', '.join(allowed)}, not {value!r}")
        chosen[knob] = allowed[value]
    try:
        return family(**chosen)
    except TypeError:
        raise ValueError(f"{name} needs values for its knobs: {', '.join(knobs)}") from None
