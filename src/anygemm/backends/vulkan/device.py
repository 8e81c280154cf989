"""One Vulkan card as a back end: opens it, and holds each kernel to its limits."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from ...core.errors import DeviceError
from ..gpu.launch import Kernel
from ..wgsl.device import PortableGpu
from ..wgsl.host_bytes import HostBytes
from . import library, native, profiles
from .cards import Card
from .commands import Pipeline
from .dispatches import Dispatcher
from .pool import Pool, Raw
from .queue import Queue


class Vulkan(PortableGpu):
    def __init__(self, card: Card, number: int) -> None:
        self.card = card
        self.id = f"vulkan:{number}"
        self.name = card.name
        self.driver = f"Vulkan, {card.driver}"
        self.accelerated = card.kind != "CPU"
        self.largest_array = card.largest_buffer // 256 * 256
        self._capacity = self._cap = card.memory
        super().__init__(
            profiles.for_card(card), card.workgroup, profiles.space(card), native.Failure
        )

    @cached_property
    def _device(self) -> Any:
        try:
            return library.open_card(self.card)
        except (ImportError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise DeviceError(f"{self.id} ({self.name}) did not open: {reason}") from error

    @cached_property
    def _queue(self) -> Queue:
        return Queue(self._device, self.card.memory_types)

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self._device, self._queue, self.pace)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(
            self._device, self.card, self.largest_array, self._queue, self._dispatcher.unbind
        )

    @property
    def cooperates(self) -> bool:
        """Whether the driver has cooperative matrices that our kernels can use."""
        return any("slang" in it.knobs for costs in self.profile.costs.values() for it in costs)

    def _write(self, raw: Raw, data: HostBytes) -> None:
        self._queue.write(raw.on(self._device), data)

    def _read(self, raw: Raw, start: int, data: HostBytes) -> None:
        self._queue.read(raw.on(self._device), start, data)

    def compile(self, kernel: Kernel) -> Pipeline:
        # Vulkan would take it, and lose the device.
        if not kernel.config.fits(self.limits):
            raise DeviceError(f"{kernel.config} is beyond the limits of {self.id} ({self.name})")
        return self._dispatcher.compile(kernel)

    def facts(self) -> dict[str, Any]:
        card = self.card._asdict()
        told = ("kind", "vendor", "subgroup", "subgroup_range", "allocations", "memory")
        return super().facts() | {name: card[name] for name in told}

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None = None
    ) -> list[float]:
        with self.session:
            if self._device.has_feature(library.slangpy().Feature.timestamp_query):
                return self._queue.measure(work, repeats, before)
        return super().measure(work, repeats, before)

    def _close(self) -> None:
        # SlangPy keeps every device until it is closed, and a lost one still holds memory.
        self._dispatcher.unbind()
        self._pool.abandon()
        with suppress(RuntimeError):
            self._device.close()
        super()._close()

    def _is_lost(self) -> bool:
        return self._queue.is_lost()
