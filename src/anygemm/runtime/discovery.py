"""Finds the devices, and chooses one for a call."""

import importlib
import os
import sys
import threading
import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..backends.cpu.device import Cpu
from ..core import interrupts
from ..core.backend import Backend
from ..core.errors import DeviceError

HOST = Cpu()

#: The kinds of GPU, best first. Each is a package in `backends` whose `discover()` returns its
#: devices, best first, or raises a DeviceError that says why there are none and how to get one.
KINDS = ("cuda", "webgpu")
#: More kinds, which are looked for only when one is named.
ON_REQUEST = ("vulkan",)

# A rough model of a round trip to a GPU against the work on the host.
_ROUND_TRIP_SECONDS = 5e-4
_BUS_BYTES_PER_SECOND = 4e9
_HOST_FLOPS = 3e10 * (os.cpu_count() or 1)


class Handle:
    """The base of the public `Device`."""

    __slots__ = ("_backend",)
    _backend: Backend


class Found(NamedTuple):
    backends: tuple[Backend, ...]
    #: Why there are none.
    reason: str = ""


class Needs(NamedTuple):
    """What the automatic choice must know of a piece of work."""

    dtypes: Collection[str]
    largest_array: int = 0
    #: For work on host arrays: the bytes that would cross the bus, and the arithmetic.
    transfer: int | None = None
    flops: int = 0


_found: dict[str, Found] = {"cpu": Found((HOST,))}
_lock = threading.Lock()
_warned_of_float64 = False


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def find(kind: str) -> Found:
    if kind not in _found:
        # A driver that is left half started cannot be started again.
        with interrupts.shield, _lock:
            if kind not in _found:
                _found[kind] = _discover(kind)
    return _found[kind]


def _discover(kind: str) -> Found:
    try:
        return Found(tuple(importlib.import_module(f"anygemm.backends.{kind}").discover()))
    except DeviceError as error:
        return Found((), str(error))
    except (ImportError, OSError, RuntimeError) as error:
        # A broken installation for one kind of device must not take the others with it.
        return Found((), f"its library did not load: {' '.join(str(error).split())}")


def backends() -> Iterator[Backend]:
    """Every device, in the order of preference among those that are accelerated."""
    for kind in (*KINDS, "cpu"):
        yield from find(kind).backends


def reasons(kinds: Collection[str] = KINDS) -> dict[str, str]:
    """Why each kind that has no device has none."""
    return {kind: why for kind in kinds if (why := find(kind).reason)}


def named(device: str | Handle, source: str = "device") -> Backend:
    """The device that was asked for, or an error: never another one."""
    if isinstance(device, Handle):
        return device._backend
    if not isinstance(device, str):
        raise TypeError(f"device must be a str or an ag.Device, not {type(device).__name__}")
    kind, colon, number = device.partition(":")
    if kind not in (*KINDS, *ON_REQUEST, "cpu") or (colon and not number.isdecimal()):
        known = ", ".join(f'"{kind}", "{kind}:N"' for kind in (*KINDS, *ON_REQUEST))
        raise ValueError(f'{source} is {device!r}, which is none of {known} and "cpu"')
    found = find(kind)
    if not found.backends:
        raise DeviceError(f"{source} is {device!r}, but {found.reason}")
    if int(number or 0) >= len(found.backends):
        ids = ", ".join(backend.id for backend in found.backends)
        raise DeviceError(f"{source} is {device!r}, but this machine has only {ids}")
    return found.backends[int(number or 0)]


def sharing(place: tuple[int, int], role: str) -> Backend:
    """The device that can use memory which DLPack says is there."""
    for backend in backends():
        if backend.dlpack_device == place:
            return backend
    missing = "".join(f" ({kind}: {why})" for kind, why in reasons().items())
    raise TypeError(f"{role} is on a device that anygemm cannot share; move it to the CPU{missing}")


def choose(device: str | Handle | None, home: Backend | None, needs: Needs) -> Backend:
    """The argument, else the operands' device, else ANYGEMM_DEVICE, else the best that fits."""
    if device is not None:
        backend = named(device)
    elif home is not None:
        backend = home
    elif setting := os.environ.get("ANYGEMM_DEVICE"):
        backend = named(setting, "ANYGEMM_DEVICE")
    else:
        return _automatic(needs)
    for dtype in needs.dtypes:
        if not backend.holds(dtype):
            raise TypeError(
                f"{backend.id} has no {dtype}; use float32, casting arrays with "
                '.astype(np.float32), or pass device="cpu"'
            )
    return backend


def _automatic(needs: Needs) -> Backend:
    global _warned_of_float64
    if needs.transfer is not None:
        moving = _ROUND_TRIP_SECONDS + needs.transfer / _BUS_BYTES_PER_SECOND
        if needs.flops / _HOST_FLOPS < moving:
            return HOST
    lacking = None
    for backend in backends():
        if backend.accelerated:
            if all(map(backend.holds, needs.dtypes)):
                return backend
            lacking = lacking or backend
    if lacking and needs.flops and not _warned_of_float64:
        _warned_of_float64 = True
        warnings.warn(
            f"this product runs on the CPU because {lacking.id} has no float64; "
            'cast with .astype(np.float32) to use the GPU, or pass device="cpu"',
            stacklevel=_caller_level(),
        )
    return HOST


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "anygemm":
        level, frame = level + 1, frame.f_back
    return level
