"""One WebGPU adapter as a back end: opens it, compiles kernels and records dispatches."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import wgpu

from ...core import memory
from ...core.errors import DeviceError
from ..gpu import families
from ..gpu.family import Limits
from ..gpu.launch import Kernel
from ..wgsl import profiles, shaders
from ..wgsl.device import PortableGpu
from ..wgsl.host_bytes import HostBytes
from . import native
from .dispatches import Dispatcher
from .pool import Pool, check_alive
from .queue import Queue

_OPTIONAL_FEATURES = ("immediates", "timestamp-query")
#: The limits that the kernels depend on, at the values that every adapter must reach.
DEFAULT_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-immediate-size": 0,
}


class WebGpu(PortableGpu):
    def __init__(self, adapter: Any, number: int, *, minimal: bool = False) -> None:
        """`minimal` takes only what WebGPU promises: default limits, no features, checks on."""
        info = adapter.info
        self.adapter = adapter
        self.id = f"webgpu:{number}"
        self.name = info["device"]
        self.driver = f"{info['backend_type']}, {info['description'] or info['vendor']}"
        self.accelerated = info["adapter_type"] != "CPU"
        self._minimal = minimal
        self._limits = limits = dict(adapter.limits) | (DEFAULT_LIMITS if minimal else {})
        self._features = [] if minimal else [f for f in _OPTIONAL_FEATURES if f in adapter.features]
        self._immediates = (
            "immediates" in self._features
            and limits["max-immediate-size"] >= shaders.PARAMETER_BYTES
        )
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 32)
        self.largest_array = largest // 256 * 256
        # WebGPU does not tell its memory. This bound only serves to refuse the absurd at once.
        self._capacity = 1 << 40 if info["adapter_type"] == "DiscreteGPU" else memory.of_host()
        threads = min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
        )
        # Metal's faults, which wgpu does not report. A dispatch is skipped if it has more threads
        # than its pipeline's registers allow. Work that lacks memory leaves zeros, and Metal lets
        # a process use about two thirds of the host's. The wait for work that macOS killed hangs.
        self._metal = info["backend_type"] == "Metal"
        self._cap = memory.of_host() // 2 if self._metal else None
        threads = min(threads, 256) if self._metal else threads
        shared_bytes = limits["max-compute-workgroup-storage-size"]
        component_stores = info["backend_type"] == "Vulkan" and not minimal
        workgroup, space = Limits(threads, shared_bytes, component_stores), families.space("wgsl")
        super().__init__(profiles.for_adapter(info), workgroup, space, wgpu.GPUError)

    @cached_property
    def _device(self) -> Any:
        try:
            return self.adapter.request_device_sync(
                required_features=self._features, required_limits=self._limits
            )
        except (RuntimeError, wgpu.GPUError) as error:
            reason = " ".join(str(error).split())
            raise DeviceError(f"{self.id} ({self.name}) did not open: {reason}") from error

    @cached_property
    def _queue(self) -> Queue:
        return Queue(self._device, polls=self._metal)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._device, self.largest_array, self._forget_buffers, self._cap)

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self._device, self._queue, self.pace, self._immediates)

    def _write(self, raw: Any, data: HostBytes) -> None:
        self._queue.staging.write(raw, data)

    def _read(self, raw: Any, start: int, data: HostBytes) -> None:
        check_alive(raw, self._device)
        self._queue.staging.read(raw, start, data)

    def compile(self, kernel: Kernel) -> Any:
        return self._dispatcher.compile(kernel, checked=self._minimal)

    def facts(self) -> dict[str, Any]:
        adapter = self.adapter
        return super().facts() | {
            "info": dict(adapter.info),
            "limits": dict(adapter.limits),
            "features": sorted(adapter.features),
            "wgpu_native": native.version(),
        }

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None = None
    ) -> list[float]:
        if "timestamp-query" not in self._features:
            return super().measure(work, repeats, before)
        with self.session:
            return self._queue.measure(work, repeats, before)

    def _forget_buffers(self) -> None:
        self._queue.submit(0)
        self._dispatcher.unbind()

    def _is_lost(self) -> bool:
        return native.is_lost(self._device)
