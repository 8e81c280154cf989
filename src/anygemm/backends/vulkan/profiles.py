"""The kernels that a card may run, and its model of their speed.

A card has the portable kernels as WebGPU does, and the cooperative ones in its own shapes. The
costs of those were fitted on a Hopper card, and the others borrow them.
"""

from collections.abc import Sequence
from typing import Any

from ..gpu import families, tables
from ..gpu.chooser import Cost, Profile
from ..gpu.families.cooperative import FAMILIES, OnUnits, Unit
from ..gpu.family import Config
from ..wgsl import profiles
from .cards import Card

_NVIDIA = 0x10DE
#: Elsewhere a thread may have as few as 128 registers, and needs some for its operands too.
_CAUTIOUS_REGISTERS = 104


def space(card: Card, units: Sequence[Unit]) -> families.Space:
    found: dict[type[Config], Any] = dict(families.space("wgsl"))
    # A software driver only imitates matrix units, and more slowly than it runs the other kernels.
    for family in FAMILIES if card.kind != "CPU" else ():
        if own := tuple(unit for unit in units if unit.dtypes[0] in family.types):
            found[family] = {**family.knobs["slang"], "unit": own}
    return found


def for_card(card: Card, units: Sequence[Unit]) -> Profile:
    info = {"adapter_type": card.kind, "device": card.name, "vendor_id": card.vendor}
    portable = profiles.for_adapter(info | {"backend_type": "Vulkan"})
    costs = {mode: dict(each) for mode, each in portable.costs.items()}
    known = space(card, units)
    offered = {family.family: knobs.get("unit", ()) for family, knobs in known.items()}
    for row in tables.read(tables.BUILT_IN / "cooperative.json")["model"]["costs"]:
        for unit in offered.get(row["kernel"].split()[0], ()):
            config = families.parse(f"{row['kernel']} unit={unit}", known)
            assert isinstance(config, OnUnits)
            roomy = card.vendor == _NVIDIA or config.registers <= _CAUTIOUS_REGISTERS
            for mode in config.modes if roomy and config.fits(card.workgroup) else ():
                rows = costs.setdefault(mode + ", quantised" * config.decodes, {})
                rows[config] = Cost(**{name: row[name] for name in Cost._fields if name in row})
    return portable._replace(costs=costs)
