"""Finds WebGPU's adapters, or says how to get one."""

import sys
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from ...core.errors import DeviceError
from ..wgsl.drivers import LINUX_ADVICE, quiet_start
from .device import WebGpu

#: OpenGL is left out: it lists the same cards again, with weaker compute support.
_INTERFACES = ("Vulkan", "Metal", "D3D12")
_KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_ADVICE = {
    "linux": LINUX_ADVICE,
    "darwin": "it needs a Mac with Metal, which a virtual machine may lack",
    "win32": "install a GPU driver with DirectX 12 or Vulkan",
}


def discover() -> list[WebGpu]:
    adapters = [a for a in _enumerate() if a.info["backend_type"] in _INTERFACES]
    if not adapters:
        advice = _ADVICE.get(sys.platform, _ADVICE["linux"])
        raise DeviceError(f"no WebGPU adapter was found; {advice}")
    adapters.sort(key=_rank)
    found = [WebGpu(adapter, number) for number, adapter in enumerate(adapters)]
    _mark_repeats(found)
    return found


def _mark_repeats(found: list[WebGpu]) -> None:
    """Windows lists a card under both Vulkan and DirectX 12, and Linux under each of its drivers.

    WebGPU tells only a card's model. There are as many of one as any one driver lists.
    """
    listed: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for gpu in found:
        drivers = listed[gpu.adapter.info["vendor_id"], gpu.adapter.info["device_id"]]
        gpu.is_repeat = drivers[gpu.driver] < max(drivers.values(), default=0)
        drivers[gpu.driver] += 1


def _rank(adapter: Any) -> tuple[int, int]:
    kind = adapter.info["adapter_type"]
    return (
        _KINDS.index(kind if kind in _KINDS else "Unknown"),
        _INTERFACES.index(adapter.info["backend_type"]),
    )


def _enumerate() -> list[Any]:
    # Starting OpenGL takes longer than all the rest. If the program has started wgpu, so be it.
    with suppress(RuntimeError):
        set_instance_extras(backends=["Primary"])
    with quiet_start():
        return list(wgpu.gpu.enumerate_adapters_sync())
