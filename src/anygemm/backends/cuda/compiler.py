"""From source to an image that the driver loads, through NVRTC and a cache on disk."""

import re
from functools import cache as remembered
from typing import Any

from cuda.bindings import nvrtc

from ...core import cache
from ...core.errors import DeviceError

#: Float instructions that are fused, or that the assembler may fuse as they name no rounding.
#: Those that decode a quantised weight are written out in full, and say so.
_FUSED = re.compile(
    r"\b(?:fma|mad|(?:mul|add|sub)(?!\.rn\.ftz\.))(?:\.\w+)*\.b?f\d+\w*(?!.*// decodes)"
)


@remembered
def version() -> tuple[int, int]:
    major, minor = _checked(nvrtc.nvrtcVersion())
    return major, minor


def target(capability: int) -> str:
    """Machine code for a card that NVRTC knows, or else PTX for the driver to finish."""
    (known,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    if capability not in known:
        return f"compute_{max(each for each in known if each < capability)}"
    return "sm_90a" if capability == 90 else f"sm_{capability}"


def image(source: str, architecture: str, unfused: bool = False) -> bytes:
    """`build`, by way of the cache."""
    key = version(), _options(architecture), unfused, source
    return cache.built("cuda", key, lambda: build(source, architecture, unfused))


def build(source: str, architecture: str, unfused: bool = False) -> bytes:
    """If `unfused`, refuses code in which a multiply and an add could be rounded as one."""
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        options = _options(architecture)
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"NVRTC did not compile a kernel for {architecture}:\n{log}")
        ptx = _output(program, "PTX")
        if unfused and (found := _FUSED.search(ptx.decode())):
            raise DeviceError(
                f"NVRTC {'.'.join(map(str, version()))} put {found[0]} in a kernel that promises "
                'its bits; please report this, and use device="webgpu" or "cpu" for that mode'
            )
        return _output(program, "CUBIN") if architecture.startswith("sm_") else ptx
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _options(architecture: str) -> list[bytes]:
    # Without the last, NVRTC 13.0 takes a generic lambda for a function of the host.
    return [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"-default-device"]


def _output(program: Any, kind: str) -> bytes:
    (size,) = _checked(getattr(nvrtc, f"nvrtcGet{kind}Size")(program))
    data = bytearray(size)
    _checked(getattr(nvrtc, f"nvrtcGet{kind}")(program, data))
    return bytes(data)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise DeviceError(f"NVRTC failed with {result[0].name}")
    return result[1:]
