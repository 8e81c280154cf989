"""From a kernel to Slang, and from that to a pipeline on an open device."""

import hashlib
from functools import cache
from typing import Any

from ...core import templates
from ..gpu.launch import Kernel
from ..wgsl import shaders
from .respell import respell


@cache
def _prelude() -> str:
    return templates.render("vulkan", "include/wgsl.slang")


def source(kernel: Kernel) -> str:
    """A family with knobs in "slang" has its template here, and may include the WGSL ones."""
    if "slang" in kernel.config.knobs:
        text = kernel.render("vulkan wgsl", ".slang", **shaders.options(kernel, immediates=True))
    else:
        text = shaders.source(kernel, True)
    return _prelude() + respell(text)


def build(session: Any, text: str) -> Any:
    """A linked program. Its code is made, or found in the cache on disk, with its pipeline."""
    name = f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:32]}"
    module = session.load_module_from_source(name, text)
    return session.link_program([module], [module.entry_point("main")])
