"""What goes into a command buffer. SlangPy does not know of it, so it has barriers of its own."""

from collections.abc import Sequence
from ctypes import byref, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from ..gpu.pool import Buffer
from .descriptors import COMPUTE_SHADER, Pipeline
from .native import Functions, struct

_COMPUTE_STAGE, _TRANSFER_STAGE, _HOST_STAGE = 1 << 11, 1 << 12, 1 << 14
_SHADER_READ, _SHADER_WRITE, _ANY_READ, _ANY_WRITE = 1 << 5, 1 << 6, 1 << 15, 1 << 16
_COMPUTE = 1

_Barrier = struct(46, after=c_uint32, before=c_uint32)
_Region = struct(source=c_uint64, target=c_uint64, size=c_uint64)


def _barrier(first: int, then: int, written: int, used: int) -> tuple[Any, ...]:
    return first, then, 0, 1, byref(_Barrier(after=written, before=used)), 0, None, 0, None


_BETWEEN_KERNELS = _barrier(
    _COMPUTE_STAGE, _COMPUTE_STAGE, _SHADER_WRITE, _SHADER_READ | _SHADER_WRITE
)
_STAGES = _COMPUTE_STAGE | _TRANSFER_STAGE
_ROUND_A_COPY = _barrier(_STAGES, _STAGES | _HOST_STAGE, _ANY_WRITE, _ANY_READ | _ANY_WRITE)


class Dispatch(NamedTuple):
    pipeline: Pipeline
    descriptors: Buffer
    parameters: bytes
    grid: tuple[int, int]


def barrier(vk: Functions, commands: Any) -> None:
    vk.CmdPipelineBarrier(c_void_p(commands.value), *_BETWEEN_KERNELS)


def dispatch(vk: Functions, dispatches: Sequence[Dispatch], fenced: bool, commands: Any) -> None:
    """Each waits for all before it. `fenced` says that the first has its barrier already."""
    handle = c_void_p(commands.value)
    for (pipeline, layout, _), descriptors, parameters, (x, y) in dispatches:
        if not fenced:
            vk.CmdPipelineBarrier(handle, *_BETWEEN_KERNELS)
        fenced = False
        vk.CmdBindPipeline(handle, _COMPUTE, pipeline)
        vk.CmdBindDescriptorSets(handle, _COMPUTE, layout, 0, 1, descriptors.raw, 0, None)
        vk.CmdPushConstants(handle, layout, COMPUTE_SHADER, 0, len(parameters), parameters)
        vk.CmdDispatch(handle, x, y, 1)


def copy(
    vk: Functions, source: int, start: int, target: int, at: int, size: int, commands: Any
) -> None:
    handle, region = c_void_p(commands.value), _Region(start, at, size)
    vk.CmdPipelineBarrier(handle, *_ROUND_A_COPY)
    vk.CmdCopyBuffer(handle, c_uint64(source), c_uint64(target), 1, byref(region))
    vk.CmdPipelineBarrier(handle, *_ROUND_A_COPY)
