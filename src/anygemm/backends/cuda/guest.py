"""Runs a Plan on another library's stream and in its memory, so that it needs no session."""

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Any

from ...core.layout import round_up
from ..gpu.launch import Plan
from .device import Cuda
from .driver import checked, cu
from .graphs import Workspace
from .launches import bind


def prepare(
    gpu: Cuda,
    plan: Callable[[], Plan],
    names: tuple[str, ...],
    stream: Callable[[], int],
    workspace: Workspace,
    overlaps: bool = False,
) -> Callable[..., None]:
    """A function of the addresses of the buffers with those names.

    `plan` is called on the stream, since it may probe the card. If its kernels wait for their
    inputs themselves, `overlaps` lets each start before the last has ended.
    """
    with gpu.on_stream(stream(), workspace):
        steps, temporaries = gpu.build(plan())
        context = checked(cu.cuCtxGetCurrent())
    names = (*names, *(name for name, _ in temporaries))
    *offsets, nbytes = accumulate((round_up(size, 256) for _, size in temporaries), initial=0)
    push, pop, launch = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent, cu.cuLaunchKernelEx
    early = overlaps and gpu.card.capability >= 90

    def run(*addresses: int) -> None:
        start, _owner = workspace(nbytes) if nbytes else (0, None)
        try:
            push(context)
            bound, handle = bind(steps, names, *addresses, *[start + x for x in offsets]), stream()
            for _, function, grid, _, block, shared, arguments, _ in bound:
                checked(launch(_shape(grid, block, shared, handle, early), function, arguments, 0))
        finally:
            pop()

    return run


@lru_cache(1024)
def _shape(grid: int, block: int, shared: int, stream: int, early: bool) -> Any:
    """If `early`, the kernel may start before the last has ended."""
    shape, overlap = cu.CUlaunchConfig(), cu.CUlaunchAttribute()
    shape.gridDimX, shape.blockDimX, shape.sharedMemBytes = grid, block, shared
    shape.gridDimY = shape.gridDimZ = shape.blockDimY = shape.blockDimZ = 1
    overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    overlap.value.programmaticStreamSerializationAllowed = 1
    shape.hStream, shape.attrs, shape.numAttrs = cu.CUstream(stream), [overlap], int(early)
    return shape
