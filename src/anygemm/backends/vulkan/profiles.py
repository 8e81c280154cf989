"""The kernels that a card may run, and its model of their speed."""

from ..gpu import families
from ..gpu.chooser import Profile
from ..wgsl import profiles
from .cards import Card


def space(card: Card) -> families.Space:
    return families.space("wgsl")


def for_card(card: Card) -> Profile:
    info = {"adapter_type": card.kind, "device": card.name, "vendor_id": card.vendor}
    return profiles.for_adapter(info | {"backend_type": "Vulkan"})
