"""What the Vulkan drivers need, whether wgpu or the Vulkan back end starts them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

LINUX_ADVICE = (
    "install the Vulkan loader and your GPU's driver "
    "(on Debian or Ubuntu: apt install libvulkan1 mesa-vulkan-drivers)"
)


@contextmanager
def quiet_start() -> Iterator[None]:
    """Mesa looks for a Wayland display, and prints an error if it has no folder to look in."""
    quieten = sys.platform == "linux" and {"XDG_RUNTIME_DIR", "WAYLAND_DISPLAY"}.isdisjoint(
        os.environ
    )
    if quieten:
        os.environ["WAYLAND_DISPLAY"] = os.devnull
    try:
        yield
    finally:
        if quieten:
            del os.environ["WAYLAND_DISPLAY"]
