"""Imports SlangPy, at the last moment, and opens a card with it."""

import atexit
import ctypes
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..wgsl.drivers import quiet_start
from .cards import Card


class _NoTorch:
    """Hides PyTorch from one thread. SlangPy would spend seconds importing it, to no use here."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name)


@contextmanager
def _tamed() -> Iterator[None]:
    """What SlangPy's import runs in. Its exit hook waits for the devices, so it would hang a child
    of `fork`, and there is no later way to reach that hook."""
    register, finder, process = atexit.register, _NoTorch(), os.getpid()

    def only_here(hook: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if type(hook).__module__ != "nanobind":
            return register(hook, *arguments, **keywords)
        return register(lambda: os.getpid() == process and hook())

    sys.meta_path.insert(0, finder)
    atexit.register = only_here
    try:
        yield
    finally:
        atexit.register = register
        sys.meta_path.remove(finder)


def keep_in_children(owner: object) -> None:
    """A child of `fork` never frees it, even at exit, since that would call the driver and hang."""
    weak = weakref.ref(owner)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(weak()))
        )


@cache
def slangpy() -> Any:
    """If the program has imported it first, it stays as the program set it up."""
    if "slangpy" in sys.modules:
        return importlib.import_module("slangpy")
    with _tamed():
        library = importlib.import_module("slangpy")
    keep_in_children(sys.modules["slangpy.slangpy_ext"])
    if sys.platform == "linux":
        # Its static destructors would then crash, so a child ends where Python's own exit does.
        libc = ctypes.CDLL(None)
        os.register_at_fork(after_in_child=lambda: libc.on_exit(libc._exit, None))
    # It would print to stdout what it raises, such as a failed allocation that is tried again.
    library.Logger.get().level = library.LogLevel.fatal
    return library


def open_card(card: Card) -> Any:
    library = slangpy()
    with quiet_start():
        return library.Device(
            type=library.DeviceType.vulkan,
            adapter_luid=list(card.identity),
            enable_rhi_validation=False,
            enable_hot_reload=False,
        )
