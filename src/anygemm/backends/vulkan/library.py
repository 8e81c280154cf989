"""Imports SlangPy, at the last moment, and opens a card with it."""

import importlib
import sys
import threading
from contextlib import suppress
from functools import cache as remembered
from typing import Any

from ...core import cache
from ..wgsl.drivers import quiet_start
from .cards import Card


class _NoTorch:
    """Hides PyTorch from one thread. SlangPy would spend seconds importing it, to no use here."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name)


@remembered
def slangpy() -> Any:
    """If the program has imported it first, it stays as the program set it up."""
    if "slangpy" in sys.modules:
        return sys.modules["slangpy"]
    sys.meta_path.insert(0, finder := _NoTorch())
    try:
        library = importlib.import_module("slangpy")
    finally:
        sys.meta_path.remove(finder)
    # It would print to stdout what it raises, such as a failed allocation that is tried again.
    library.Logger.get().level = library.LogLevel.fatal
    return library


def open_card(card: Card) -> Any:
    """A SlangPy device, which keeps the code and the pipelines that it compiles on disk."""
    library = slangpy()
    settings = {
        "type": library.DeviceType.vulkan,
        "adapter_luid": list(card.identity),
        "enable_rhi_validation": False,
        "enable_hot_reload": False,
    }
    with quiet_start():
        # A cache that is damaged or cannot be written only costs time.
        with suppress(RuntimeError):
            return library.Device(
                **settings, shader_cache_path=cache.folder().absolute() / "vulkan"
            )
        return library.Device(**settings)
