"""The calls of wgpu-native for which wgpu-py has no method, or a slow one. Only this goes there."""

import importlib
import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from wgpu import GPUError, MapMode
from wgpu.backends import wgpu_native
from wgpu.backends.wgpu_native import _api

_ffi, _lib = _api.ffi, _api.libf


def _quicken(ffi: Any) -> None:
    """cffi parses all of wgpu's typedefs again for each new type name, which adds up to a second
    before the first product. Nearly all are a known name, or a pointer to one or array of them.

    This uses cffi's insides. Wherever they are not as expected, cffi's own way is kept.
    """
    with suppress(Exception):
        parser, model = ffi._parser, importlib.import_module("cffi.model")
        parse = parser.parse_type

        def look_up(text: str) -> Any:
            name, suffix = re.findall(r"(.*?) ?(\*|\[\])? ?$", text)[0]
            primitive = name in model.PrimitiveType.ALL_PRIMITIVE_TYPES
            x = (
                model.PrimitiveType(name)
                if primitive
                else parser._declarations[f"typedef {name}"][0]
            )
            if isinstance(x, model.RawFunctionType):
                raise LookupError(name)
            return {"*": model.PointerType(x), "[]": model.ArrayType(x, None), "": x}[suffix]

        def quickly(text: str, *more: Any, **keywords: Any) -> Any:
            with suppress(Exception):
                return look_up(text, *more, **keywords)
            return parse(text, *more, **keywords)

        if look_up("WGPUBuffer *") == parse("WGPUBuffer *"):
            parser.parse_type = quickly


_quicken(_ffi)


def version() -> str:
    return ".".join(map(str, wgpu_native.lib_version_info))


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


#: A pipeline, a bind group, the immediates if there are any, and the grid.
Dispatch = tuple[Any, Any, bytes | None, int, int]


def record(compute: Any, dispatches: Iterable[Dispatch]) -> None:
    """Record dispatches in a pass, in a fraction of the time that wgpu-py's methods take.

    These calls only note their arguments. wgpu checks them, and reports, when the pass has ended.
    """
    handle, bare, null, last = compute._internal, _api.lib, _ffi.NULL, None
    for pipeline, group, immediates, across, down in dispatches:
        if pipeline is not last:
            bare.wgpuComputePassEncoderSetPipeline(handle, (last := pipeline)._internal)
        bare.wgpuComputePassEncoderSetBindGroup(handle, 0, group._internal, 0, null)
        if immediates:
            bare.wgpuComputePassEncoderSetImmediates(handle, 0, immediates, len(immediates))
        bare.wgpuComputePassEncoderDispatchWorkgroups(handle, across, down, 1)


def submit(device: Any, commands: Any) -> int:
    """Submit a command buffer, and return a ticket for `wait`."""
    return int(_lib.wgpuQueueSubmitForIndex(device.queue._internal, 1, [commands._internal]))


def wait(device: Any, ticket: int) -> None:
    """Block until one submission is done, while later ones keep the device busy."""
    _lib.wgpuDevicePoll(device._internal, True, _ffi.new("WGPUSubmissionIndex *", ticket))


#: By the number of a request to map a buffer, what came of it.
_answers: dict[int, int] = {}
_requests = itertools.count(1)


@_ffi.callback("WGPUBufferMapCallback")  # type: ignore[untyped-decorator]
def _answer(status: int, message: Any, number: Any, _: Any) -> None:
    _answers[int(_ffi.cast("uintptr_t", number))] = status


def map_idle(device: Any, buffer: Any, size: int, writable: bool) -> Any:
    """The first bytes of a buffer that the device has finished with.

    wgpu-py's way would wait for all other work too, and gives no memory to write in place.
    """
    bare, number = _api.lib, next(_requests)
    request = _ffi.new("WGPUBufferMapCallbackInfo *")
    request.mode, request.callback = bare.WGPUCallbackMode_AllowProcessEvents, _answer
    request.userdata1 = _ffi.cast("void *", number)
    mode = MapMode.WRITE if writable else MapMode.READ
    _lib.wgpuBufferMapAsync(buffer._internal, mode, 0, size, request[0])
    while number not in _answers:
        _lib.wgpuDevicePoll(device._internal, False, _ffi.NULL)
    if (status := _answers.pop(number)) != bare.WGPUMapAsyncStatus_Success:
        raise GPUError(f"a buffer could not be mapped (status {status})")
    return _ffi.buffer(_lib.wgpuBufferGetMappedRange(buffer._internal, 0, size), size)


def unmap(buffer: Any) -> None:
    _lib.wgpuBufferUnmap(buffer._internal)


def is_lost(device: Any) -> bool:
    """A lost device refuses even the simplest request."""
    try:
        device.create_bind_group_layout(entries=[])
    except GPUError:
        return True
    return False


def is_idle(device: Any) -> bool:
    # The header says 32 bits, but the function returns Rust's bool, with junk above its one byte.
    return bool(_lib.wgpuDevicePoll(device._internal, False, _ffi.NULL) & 0xFF)


def seconds_per_tick(device: Any) -> float:
    return float(_lib.wgpuQueueGetTimestampPeriod(device.queue._internal)) * 1e-9
