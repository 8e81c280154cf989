"""A card's memory: our own from a stream-ordered pool, and that of other libraries on loan."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from ..gpu.pool import Buffer, Pool
from .driver import Card, checked, cu
from .graphs import Keeper
from .streams import Timeline, new_event

#: Repeated calls settle their loans only after so many bytes of them, or after 128 calls.
_UNSETTLED = 128 << 20


@dataclass(eq=False, slots=True)
class Block:
    address: int
    size: int
    writable: bool = True
    #: What keeps another library's memory alive.
    owner: object = None
    #: Another library has had it for a stream that our work does not wait for.
    lent: bool = False

    @property
    def raw(self) -> "Block":
        """Memory that goes back to no pool is its own buffer."""
        return self

    def reclaim(self) -> None:
        """DLPack does not say when a consumer's work is done, and its stream may be gone."""
        if self.lent:
            checked(cu.cuCtxSynchronize())
            self.lent = False


class Blocks(Pool):
    """Blocks are made and freed in the order of the stream, so neither waits for the card."""

    def __init__(self, card: Card, timeline: Timeline) -> None:
        super().__init__(card.memory_bytes)
        self._timeline = timeline
        self.keeper = Keeper()
        # A pool of our own, so that trimming it takes nothing from other libraries.
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = card.ordinal
        status, pool = cu.cuMemPoolCreate(properties)
        # Some virtual cards, and Windows' TCC mode, have no pools.
        unsupported = status == cu.CUresult.CUDA_ERROR_NOT_SUPPORTED
        self._pool = None if unsupported else checked((status, pool))

    def take(self, nbytes: int) -> Buffer:
        buffer = super().take(nbytes)
        buffer.raw.reclaim()
        return buffer

    def trim(self, keep: int) -> None:
        self.keeper.settle()
        super().trim(keep)
        if not keep and self._pool is not None:
            self._timeline.wait()
            checked(cu.cuMemPoolTrimTo(self._pool, 0))

    def _create(self, size: int) -> Block | None:
        if self._pool is None:
            result = cu.cuMemAlloc(size)
        else:
            result = cu.cuMemAllocFromPoolAsync(size, self._pool, self._timeline.stream())
        if result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return None
        return Block(int(checked(result)), size)

    def _destroy(self, raw: Block) -> None:
        raw.reclaim()
        if self._pool is None:
            self._timeline.wait()
            checked(cu.cuMemFree(raw.address))
        else:
            checked(cu.cuMemFreeAsync(raw.address, self._timeline.stream()))


class Loans:
    """Holds other libraries' memory until our work on it is done.

    Their allocators know nothing of our stream, and would hand a dropped tensor out again at once.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._dropped: deque[Block] = deque()
        self._waiting: deque[tuple[Any, list[Block]]] = deque()
        self._spare_events: list[Any] = []
        self._unsettled = 0

    def take(self, block: Block) -> Buffer:
        self._unsettled += block.size
        return Buffer(block, self._dropped)

    def are_due(self) -> bool:
        """Counts a call that would rather not `settle`, and says whether it must."""
        if not (self._dropped or self._waiting):
            return False
        self._unsettled += _UNSETTLED // 128
        return self._unsettled > _UNSETTLED

    def settle(self) -> None:
        """Give back what is no longer in use, without waiting."""
        self._unsettled = 0
        if self._dropped:
            blocks = [self._dropped.popleft() for _ in range(len(self._dropped))]
            event = self._spare_events.pop() if self._spare_events else new_event()
            checked(cu.cuEventRecord(event, self._timeline.stream()))
            self._waiting.append((event, blocks))
        while self._waiting and not cu.cuEventQuery(self._waiting[0][0])[0]:
            event, blocks = self._waiting.popleft()
            self._spare_events.append(event)
            for block in blocks:
                block.reclaim()
