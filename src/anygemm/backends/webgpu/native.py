"""The calls of wgpu-native that wgpu-py ships but has no method for. Nothing else goes below it."""

import re
from typing import Any

from cffi import model
from wgpu import GPUError
from wgpu.backends.wgpu_native import _api

_ffi, _lib = _api.ffi, _api.libf

_parse_type = _ffi._parser.parse_type


def _look_up_type(text: str) -> Any:
    """cffi parses all of wgpu's typedefs again for each new type name, which adds up to a second
    before the first product. Nearly all are a known name, or a pointer to one or array of them."""
    name, suffix = re.findall(r"(.*?) ?(\*|\[\])? ?$", text)[0]
    base = _ffi._parser._declarations.get(f"typedef {name}", [None])[0]
    if name in model.PrimitiveType.ALL_PRIMITIVE_TYPES:
        base = model.PrimitiveType(name)
    if base is None or isinstance(base, model.RawFunctionType):
        return _parse_type(text)
    return {"*": model.PointerType(base), "[]": model.ArrayType(base, None), "": base}[suffix]


_ffi._parser.parse_type = _look_up_type


def trusted_module(device: Any, source: str) -> Any | None:
    """A shader without wgpu's bounds checks and loop counters, or None if this build has none.

    They slow the large tiles, and the kernels clamp their own indices.
    """
    create = getattr(_lib, "wgpuDeviceCreateShaderModuleTrusted", None)
    if create is None:
        return None
    code = _api.new_struct_p("WGPUShaderSourceWGSL *", code=_api.to_c_string_view(source))
    code.chain.sType = _api.lib.WGPUSType_ShaderSourceWGSL
    descriptor = _api.new_struct_p(
        "WGPUShaderModuleDescriptor *",
        nextInChain=_ffi.cast("WGPUChainedStruct *", code),
        label=_api.to_c_string_view(""),
    )
    return _api.GPUShaderModule("", create(device._internal, descriptor, 0), device)


def submit(device: Any, commands: Any) -> int:
    """Submit a command buffer, and return a ticket for `wait`."""
    return int(_lib.wgpuQueueSubmitForIndex(device.queue._internal, 1, [commands._internal]))


def wait(device: Any, ticket: int) -> None:
    """Block until one submission is done, while later ones keep the device busy."""
    _lib.wgpuDevicePoll(device._internal, True, _ffi.new("WGPUSubmissionIndex *", ticket))


def is_lost(device: Any) -> bool:
    """A lost device refuses even the simplest request."""
    try:
        device.create_bind_group_layout(entries=[])
    except GPUError:
        return True
    return False


def is_idle(device: Any) -> bool:
    return bool(_lib.wgpuDevicePoll(device._internal, False, _ffi.NULL))


def seconds_per_tick(device: Any) -> float:
    return float(_lib.wgpuQueueGetTimestampPeriod(device.queue._internal)) * 1e-9
