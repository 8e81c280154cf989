"""A launch with all encoded but its addresses, so that queueing it costs the host little."""

from array import array
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from ..gpu.launch import Boxes, Kernel, Launch
from ..gpu.pool import Buffer
from . import source
from .driver import checked, cu


def function_of(image: bytes, name: str) -> Any:
    """In the current context. It stays for the life of the process."""
    return checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(image)), name.encode()))


def load(image: bytes, kernel: Kernel) -> Any:
    function = function_of(image, kernel.config.family)
    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(cu.cuFuncSetAttribute(function, limit, source.shared_bytes(kernel)))
    return function


class Step:
    def __init__(self, launch: Launch, function: Any, multiprocessors: int) -> None:
        kernel, (encoded, gaps) = launch.kernel, source.parameters(launch)
        self.work = launch.work
        #: Of its buffers.
        self.names = tuple(launch.buffers[role] for role in gaps)
        self._gaps = list(gaps.values())
        self._maps = [
            (gaps[role][0], _tensor_map(launch.parameters[f"{role}_map"])) for role in kernel.mapped
        ]
        # The parameters, and behind them the driver's list of the kernel's arguments.
        self._words = array("Q", encoded + bytes(8 + 8 * len(self._maps)))
        self._list = len(encoded) // 8
        grid, block = kernel.config.groups(launch.tasks, multiprocessors), kernel.config.threads
        self._shape = (function, grid, 1, block, source.shared_bytes(kernel))

    def queue(self, buffers: Mapping[str, Buffer], stream: Any) -> None:
        addresses = [buffers[name].raw.address for name in self.names]
        [(_, function, x, y, block, shared, arguments, _held)] = bind(
            (self,), self.names, *addresses
        )
        checked(cu.cuLaunchKernel(function, x, y, 1, block, 1, 1, shared, stream, arguments, 0))

    def bound(self, addresses: Mapping[str, int]) -> "Bound":
        words, maps = self._words[:], []
        for (word, offset), name in zip(self._gaps, self.names, strict=True):
            words[word] = addresses[name] + offset
        words[self._list] = start = words.buffer_info()[0]
        for at, (word, encode) in enumerate(self._maps, self._list + 1):
            maps.append(encode(words[word]))
            words[at] = maps[-1].getPtr()
        return self, *self._shape, start + 8 * self._list, (words, maps)


#: A step, its function, grid in x and y, block and shared bytes, the address of its list of
#: arguments, and the memory of those, which must be held until the launch.
Bound = tuple[Step, Any, int, int, int, int, int, object]


@lru_cache(4096)
def bind(steps: tuple[Step, ...], names: tuple[str, ...], *addresses: int) -> list[Bound]:
    """Pools hand out the same few addresses again and again."""
    named = dict(zip(names, addresses, strict=True))
    return [step.bound(named) for step in steps]


def _tensor_map(boxes: Boxes) -> Callable[[int], Any]:
    """From an address to its map."""
    types, ahead = cu.CUtensorMapDataType, cu.CUtensorMapL2promotion
    start = partial(
        cu.cuTensorMapEncodeTiled,
        getattr(types, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * boxes.itemsize}"),
        len(boxes.sizes),
    )
    rest = (
        [cu.cuuint64_t(size) for size in boxes.sizes],
        [cu.cuuint64_t(stride) for stride in boxes.strides],
        [cu.cuuint32_t(size) for size in boxes.box],
        [cu.cuuint32_t(1) for _ in boxes.box],
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        # Reading ahead pays only where a box's rows are whole lines of the cache.
        ahead.CU_TENSOR_MAP_L2_PROMOTION_L2_128B
        if boxes.strides[0] % 128
        else ahead.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return lru_cache(256)(lambda address: checked(start(address + boxes.skip, *rest)))
