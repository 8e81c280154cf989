"""Pipelines and descriptor sets of our own.

SlangPy's dispatch writes a new set each time, behind a barrier for every graphics stage, and pushes
its constants to all of those stages too. That costs the host and the device microseconds each. A
layout here has one set of storage buffers from binding 0 on, and one range of push constants.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p, pointer
from functools import cache
from typing import Any, NamedTuple

from ..gpu.pool import Buffer
from ..wgsl.shaders import PARAMETER_BYTES
from .native import Functions, check, struct

COMPUTE_SHADER = 1 << 5
_STORAGE_BUFFER = 7
_WHOLE = (1 << 64) - 1
#: Sets are made so many at a time.
_SETS = 256

_Binding = struct(at=c_uint32, type=c_uint32, count=c_uint32, stages=c_uint32, _samplers=c_void_p)
_SetLayout = struct(32, flags=c_uint32, count=c_uint32, bindings=POINTER(_Binding))
_Range = struct(stages=c_uint32, offset=c_uint32, size=c_uint32)
_Layout = struct(
    30, flags=c_uint32, sets=c_uint32, set=POINTER(c_uint64), ranges=c_uint32, range=POINTER(_Range)
)
_Module = struct(16, flags=c_uint32, size=c_size_t, code=c_char_p)
_Stage = struct(18, flags=c_uint32, stage=c_uint32, module=c_uint64, name=c_char_p, _rest=c_void_p)
_Pipeline = struct(29, flags=c_uint32, stage=_Stage, layout=c_uint64, _base=c_uint64 * 2)
_Size = struct(type=c_uint32, count=c_uint32)
_Pool = struct(33, flags=c_uint32, sets=c_uint32, sizes=c_uint32, size=POINTER(_Size))
_Sets = struct(34, pool=c_uint64, count=c_uint32, layouts=POINTER(c_uint64))
_View = struct(buffer=c_uint64, offset=c_uint64, size=c_uint64)
_Write = struct(
    35,
    set=c_uint64,
    _first=c_uint32 * 2,
    count=c_uint32,
    type=c_uint32,
    _images=c_void_p,
    views=POINTER(_View),
    _texels=c_void_p,
)


class Pipeline(NamedTuple):
    handle: c_uint64
    layout: c_uint64
    #: The role of the buffer at each binding.
    roles: tuple[str, ...]


class Descriptors:
    def __init__(self, vk: Functions, device: c_void_p) -> None:
        self._vk, self._device = vk, device
        #: By their number of buffers, the sets that nothing uses.
        self._idle: defaultdict[int, deque[Any]] = defaultdict(deque)
        self._made: list[tuple[str, c_uint64]] = []
        self._set_layout = cache(self._make_set_layout)
        self._layout = cache(self._make_layout)

    def pipeline(self, code: bytes, roles: tuple[str, ...]) -> Pipeline:
        """It lasts as long as the device. Several threads may make theirs at once."""
        module = self._create("ShaderModule", _Module(size=len(code), code=code))
        stage = _Stage(stage=COMPUTE_SHADER, module=module, name=b"main")
        made = Pipeline(c_uint64(), self._layout(len(roles)), roles)
        request = c_uint64(), 1, byref(_Pipeline(stage=stage, layout=made.layout))
        check(self._vk.CreateComputePipelines(self._device, *request, None, byref(made.handle)))
        self._made.append(("Pipeline", made.handle))
        return made

    def bind(self, buffers: Sequence[int]) -> Buffer:
        """The use of a set, whose `raw` points to its handle. Keep it until its work is done."""
        count = len(buffers)
        idle = self._idle[count]
        if not idle:
            idle += self._make_sets(count)
        lease = Buffer(idle.pop(), idle)
        views = (_View * count)(*(_View(buffer, 0, _WHOLE) for buffer in buffers))
        write = _Write(set=lease.raw[0], count=count, type=_STORAGE_BUFFER, views=views)
        self._vk.UpdateDescriptorSets(self._device, 1, byref(write), 0, None)
        return lease

    def free(self) -> None:
        while self._made:
            kind, handle = self._made.pop()
            getattr(self._vk, f"Destroy{kind}")(self._device, handle, None)

    def _make_sets(self, count: int) -> list[Any]:
        size = pointer(_Size(_STORAGE_BUFFER, count * _SETS))
        pool = self._create("DescriptorPool", _Pool(sets=_SETS, sizes=1, size=size))
        layouts, sets = (c_uint64 * _SETS)(*[self._set_layout(count)] * _SETS), (c_uint64 * _SETS)()
        request = _Sets(pool=pool, count=_SETS, layouts=layouts)
        check(self._vk.AllocateDescriptorSets(self._device, byref(request), sets))
        return [pointer(c_uint64(handle)) for handle in sets]

    def _make_set_layout(self, count: int) -> c_uint64:
        each = (_Binding(at, _STORAGE_BUFFER, 1, COMPUTE_SHADER) for at in range(count))
        request = _SetLayout(count=count, bindings=(_Binding * count)(*each))
        return self._create("DescriptorSetLayout", request)

    def _make_layout(self, count: int) -> c_uint64:
        layout = pointer(self._set_layout(count))
        constants = pointer(_Range(COMPUTE_SHADER, 0, PARAMETER_BYTES))
        return self._create(
            "PipelineLayout", _Layout(sets=1, set=layout, ranges=1, range=constants)
        )

    def _create(self, kind: str, request: Any) -> c_uint64:
        handle = c_uint64()
        check(getattr(self._vk, f"Create{kind}")(self._device, byref(request), None, byref(handle)))
        self._made.append((kind, handle))
        return handle
