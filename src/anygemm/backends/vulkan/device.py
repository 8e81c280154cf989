"""One Vulkan card as a back end: opens it, and holds each kernel to its limits."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from ...core.errors import DeviceError
from ...core.problem import Problem
from ..gpu.families.cooperative import OnUnits
from ..gpu.family import Config
from ..gpu.launch import Kernel, Plan
from ..wgsl.device import PortableGpu
from ..wgsl.host_bytes import HostBytes
from . import library, matrices, native, profiles, proofs
from .cards import Card
from .descriptors import Pipeline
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
        self.units = matrices.of(card)
        self._proven: set[Kernel] = set()
        #: The cooperative configs that got a product wrong. No mode uses them.
        self._broken: frozenset[Config] = frozenset()
        profile, space = profiles.for_card(card, self.units), profiles.space(card, self.units)
        super().__init__(profile, card.workgroup, space, native.Failure)

    @cached_property
    def _device(self) -> Any:
        library.keep_in_children(self)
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

    def unproven(self, plan: Plan) -> Kernel | None:
        cooperative = (it.kernel for it in plan.launches if isinstance(it.kernel.config, OnUnits))
        return super().unproven(plan) or next((it for it in cooperative if self._fails(it)), None)

    def give_up(self, kernel: Kernel) -> None:
        if kernel.config not in self._broken:
            super().give_up(kernel)
            return
        fault = f"the driver of {self.id} ({self.name}; {self.driver}) gets '{kernel.config}' wrong"
        if self._forced:
            raise DeviceError(fault)
        self._forget_products()
        if len(self._broken) == 1:
            warnings.warn(
                f"{fault}, so products do without it and any other kernel that fails: right, but "
                "slower. Please report the output of `anygemm verify`.",
                RuntimeWarning,
                stacklevel=2,
            )

    def is_native(self, dtype: str) -> bool:
        return any(dtype in unit.dtypes for unit in self.units) and super().is_native(dtype)

    def facts(self) -> dict[str, Any]:
        card = self.card._asdict()
        told = ("kind", "vendor", "subgroup", "subgroup_range", "allocations", "memory")
        facts = super().facts() | {name: card[name] for name in told}
        facts["given_up"] = sorted({*facts["given_up"], *map(str, self._broken)})
        return facts | {"matrices": {it: str(unit) for unit in self.units for it in unit.dtypes}}

    def measure(
        self, work: Callable[[], object], repeats: int, before: Callable[[], object] | None = None
    ) -> list[float]:
        with self.session:
            if self._device.has_feature(library.slangpy().Feature.timestamp_query):
                return self._queue.measure(work, repeats, before)
        return super().measure(work, repeats, before)

    def _avoided(self, problem: Problem) -> frozenset[Config]:
        return super()._avoided(problem) | self._broken

    def _fails(self, kernel: Kernel) -> bool:
        if (bare := proofs.bare(kernel)) not in self._proven:
            if not self._shows(lambda: proofs.holds(self, bare)):
                self._broken |= {kernel.config}
                return True
            self._proven.add(bare)
        return False

    def _probe(self, config: Config, dtype: str) -> bool:
        return self._shows(partial(super()._probe, config, dtype))

    def _shows(self, test: Callable[[], bool]) -> bool:
        """A kernel that the driver will not compile has failed too."""
        try:
            return test()
        except native.Failure:
            if self._is_lost():
                raise
            return False

    def _close(self) -> None:
        # SlangPy keeps every device until it is closed, and a lost one still holds memory.
        self._dispatcher.unbind()
        self._pool.abandon()
        with suppress(RuntimeError):
            self._device.close()
        super()._close()

    def _is_lost(self) -> bool:
        return self._queue.is_lost()
