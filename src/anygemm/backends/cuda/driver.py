"""The CUDA driver's errors, its cards, and the context in which a card is used."""

from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from ...core.errors import DeviceError

__all__ = ["Card", "Context", "checked", "cu"]


def checked(result: tuple[Any, ...]) -> Any:
    """What a call into the driver returned after its status, if anything."""
    if result[0]:
        raise DeviceError(f"CUDA failed with {_describe(result[0])}")
    return result[-1]


def _describe(status: Any) -> str:
    text = cu.cuGetErrorString(status)[1]
    return f"{status.name} ({text.decode()})" if text else str(status.name)


class Card(NamedTuple):
    handle: Any
    #: As CUDA numbers it, and so DLPack.
    ordinal: int
    name: str
    #: 90 for compute capability 9.0.
    capability: int
    multiprocessors: int
    #: The most that one block can ask for.
    shared_bytes: int
    memory_bytes: int
    #: GB/s, by the memory's clock and width.
    bandwidth: float

    @staticmethod
    def all() -> "list[Card]":
        (status,) = cu.cuInit(0)
        if status:
            raise DeviceError(f"the NVIDIA driver did not start: {_describe(status)}")
        return [Card.at(ordinal) for ordinal in range(checked(cu.cuDeviceGetCount()))]

    @staticmethod
    def at(ordinal: int) -> "Card":
        handle = checked(cu.cuDeviceGet(ordinal))

        def read(name: str) -> int:
            attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(cu.cuDeviceGetAttribute(attribute, handle)))

        return Card(
            handle,
            ordinal,
            checked(cu.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
            10 * read("COMPUTE_CAPABILITY_MAJOR") + read("COMPUTE_CAPABILITY_MINOR"),
            read("MULTIPROCESSOR_COUNT"),
            read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            checked(cu.cuDeviceTotalMem(handle)),
            2 * read("MEMORY_CLOCK_RATE") * read("GLOBAL_MEMORY_BUS_WIDTH") / 8e6,
        )


class Context:
    """Makes a card's context this thread's current one.

    It is the primary one, which PyTorch, CuPy and JAX use too. The thread gets its own back
    afterwards, so their idea of the current card does not change.
    """

    def __init__(self, card: Card) -> None:
        self._card = card
        self.handle: Any = None

    def __enter__(self) -> None:
        if self.handle is None:
            self.handle = checked(cu.cuDevicePrimaryCtxRetain(self._card.handle))
        checked(cu.cuCtxPushCurrent(self.handle))

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent()
