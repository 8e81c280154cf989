"""From a kernel to Slang, and from that to SPIR-V, by the compiler that comes with SlangPy.

SlangPy itself would give only a pipeline, and one that is slower to launch than ours.
"""

import ctypes
import re
import threading
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache as remembered
from pathlib import Path
from typing import Any

from ...core import cache, templates
from ..gpu.launch import Kernel
from ..wgsl import shaders
from . import library
from .native import Failure
from .respell import respell

# At the default level, sums stay in variables, and NVIDIA's driver makes slower loops of them.
_OPTIMISATION = 3
_PROFILE = b"spirv_1_6"
_SLANG_SOURCE, _SPIRV, _COMPUTE_STAGE = 1, 6, 6
#: A session of Slang serves one thread at a time.
_turn = threading.Lock()


@remembered
def _prelude() -> str:
    return templates.render("vulkan", "include/wgsl.slang")


def source(kernel: Kernel) -> str:
    """A family with knobs in "slang" has its template here, and may include the WGSL ones."""
    if "slang" in kernel.config.knobs:
        text = kernel.render("vulkan wgsl", ".slang", **shaders.options(kernel, immediates=True))
    else:
        text = shaders.source(kernel, True)
    return _prelude() + respell(text)


def roles(text: str) -> tuple[str, ...]:
    """Those of its buffers, which Slang binds in the order of their declarations."""
    return tuple(re.findall(r"^(?:RW)?StructuredBuffer<.*> (\w+);", text, re.M))


def code(text: str) -> bytes:
    """`build`, by way of the cache on disk."""
    key = _slang().spGetBuildTagString(), _OPTIMISATION, _PROFILE, text
    return cache.compiled("spirv", key, lambda: build(text))


def build(text: str) -> bytes:
    slang, size = _slang(), c_size_t()
    with _turn:
        request = c_void_p(slang.spCreateCompileRequest(_session()))
        try:
            target = slang.spAddCodeGenTarget(request, _SPIRV)
            slang.spSetTargetProfile(request, target, slang.spFindProfile(_session(), _PROFILE))
            slang.spSetOptimizationLevel(request, _OPTIMISATION)
            unit = slang.spAddTranslationUnit(request, _SLANG_SOURCE, b"kernel")
            slang.spAddTranslationUnitSourceString(request, unit, b"kernel.slang", text.encode())
            slang.spAddEntryPoint(request, unit, b"main", _COMPUTE_STAGE)
            if slang.spCompile(request) < 0:
                log = slang.spGetDiagnosticOutput(request).decode(errors="replace")
                raise Failure(f"Slang did not compile a kernel:\n{log}")
            return ctypes.string_at(slang.spGetEntryPointCode(request, 0, byref(size)), size.value)
        finally:
            slang.spDestroyCompileRequest(request)


@remembered
def _slang() -> Any:
    folder = Path(library.slangpy().__file__).parent
    slang = ctypes.CDLL(str(next(folder.glob("*slang-compiler*"))))
    for name in "spCreateSession", "spCreateCompileRequest", "spGetEntryPointCode":
        getattr(slang, name).restype = c_void_p
    for name in "spGetBuildTagString", "spGetDiagnosticOutput":
        getattr(slang, name).restype = c_char_p
    return slang


@remembered
def _session() -> c_void_p:
    return c_void_p(_slang().spCreateSession(None))
