"""Vulkan's own C interface, for the little that SlangPy does not offer."""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from ..wgsl.drivers import quiet_start

_LOADERS = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}
DEVICE_LOST = -4
_FAILURES = {-1: "OUT_OF_HOST_MEMORY", -2: "OUT_OF_DEVICE_MEMORY", DEVICE_LOST: "DEVICE_LOST"}
#: Vulkan 1.3, as its structures write a version.
VERSION = 1 << 22 | 3 << 12


class Failure(RuntimeError):
    """The driver or SlangPy refused a call, perhaps because the device is lost."""


class _Failures:
    """Marks what SlangPy raises, which has no type of its own."""

    def __enter__(self) -> None:
        """There is nothing to enter."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, MemoryError):
            raise Failure(str(error)) from error


failures = _Failures()


def struct(kind: int | None = None, /, **fields: Any) -> Any:
    """Makes a C structure. With a `kind`, it starts with that `sType` and a `pNext`."""
    head: dict[str, Any] = {} if kind is None else {"sType": c_uint32, "pNext": c_void_p}

    class Struct(ctypes.Structure):
        _fields_ = tuple((head | fields).items())

        def __init__(self, *first: Any, **named: Any) -> None:
            super().__init__(*first, **named, **({"sType": kind} if head else {}))

    return Struct


class Functions:
    """The functions of an instance, by their names less `vk`. Those that may wait let other
    threads run.

    A Python integer is passed in 32 bits, so a handle or a size must come in a ctypes type.
    """

    def __init__(self, instance: int | None) -> None:
        self.handle = c_void_p(instance)

    def __getattr__(self, name: str) -> Any:
        address = _look_up()(self.handle, f"vk{name}".encode())
        if not address:
            raise AttributeError(f"the Vulkan driver has no vk{name}")
        kind = ctypes.PYFUNCTYPE if name.startswith("Cmd") else ctypes.CFUNCTYPE
        function = vars(self)[name] = kind(c_int32)(address)
        return function


def check(result: int) -> int:
    if result < 0:
        raise Failure(f"VK_ERROR_{_FAILURES[result]}" if result in _FAILURES else f"error {result}")
    return result


def listed(function: Any, item: Any, *arguments: Any) -> list[Any]:
    """What one of Vulkan's enumerating functions gives: it is asked for a count, then for items."""
    count = c_uint32()
    check(function(*arguments, byref(count), None))
    items = (item * count.value)(*(item() for _ in range(count.value)))
    check(function(*arguments, byref(count), items))
    return list(items[: count.value])


@cache
def _look_up() -> Any:
    function = ctypes.CDLL(_LOADERS.get(sys.platform, "libvulkan.so.1")).vkGetInstanceProcAddr
    function.restype = c_void_p
    return function


_Application = struct(
    0, name=c_char_p, version=c_uint32, engine=c_char_p, engines=c_uint32, api=c_uint32
)
_Instance = struct(
    1, flags=c_uint32, application=POINTER(_Application), layers_and_extensions=c_uint64 * 4
)


@cache
def instance() -> Functions:
    """Our own, which only answers questions. Raises OSError if the machine has no loader."""
    handle = c_void_p()
    request = _Instance(application=ctypes.pointer(_Application(name=b"anygemm", api=VERSION)))
    with quiet_start():
        check(Functions(None).CreateInstance(byref(request), None, byref(handle)))
    return Functions(handle.value)
