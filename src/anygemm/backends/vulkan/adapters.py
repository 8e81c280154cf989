"""Finds the cards that this back end can use, or says what is missing."""

import sys
from importlib.util import find_spec

from ...core.errors import DeviceError
from ..wgsl import shaders
from ..wgsl.drivers import LINUX_ADVICE
from . import native
from .cards import Card, cards
from .device import Vulkan

_KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
#: SlangPy asks every driver for it, and fails without a word of why.
_EXTENSION = "VK_KHR_shader_non_semantic_info"


def discover() -> list[Vulkan]:
    found = candidates()
    if not find_spec("slangpy"):
        raise DeviceError(
            "the extra 'vulkan' is not installed; "
            'run pip install ".[vulkan]" in a clone of anygemm'
        )
    return found


def candidates() -> list[Vulkan]:
    """Those that SlangPy could open, whether or not it is installed."""
    return [Vulkan(card, number) for number, card in enumerate(_usable())]


def _usable() -> list[Card]:
    """The best first, and each once, however many drivers list it."""
    try:
        listed = cards()
    except (OSError, native.Failure):
        listed = []
    usable: dict[bytes, Card] = {}
    for card in listed:
        if not _lack(card):
            usable.setdefault(card.identity, card)
    if usable:
        return sorted(usable.values(), key=lambda card: _KINDS.index(card.kind))
    if listed:
        raise DeviceError(
            f"the driver of {listed[0].name} ({listed[0].driver}) lacks {_lack(listed[0])}; "
            'update it, or pass device="webgpu"'
        )
    advice = LINUX_ADVICE if sys.platform == "linux" else 'pass device="webgpu"'
    raise DeviceError(f"no Vulkan device was found; {advice}")


def _lack(card: Card) -> str | None:
    needs = {
        "Vulkan 1.3": card.version >= native.VERSION,
        _EXTENSION: _EXTENSION in card.extensions,
        f"room for {shaders.MOST_BUFFERS} buffers a kernel": card.bindings >= shaders.MOST_BUFFERS,
    }
    return next((need for need, is_met in needs.items() if not is_met), None)
