"""What the driver says of each card. It needs no SlangPy, and opens no device."""

from ctypes import addressof, byref, c_char, c_uint8, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from ..gpu.family import Limits
from ..wgsl.drivers import quiet_start
from . import native
from .native import struct

#: By VkPhysicalDeviceType, in WebGPU's words.
_KINDS = {1: "IntegratedGPU", 2: "DiscreteGPU", 4: "CPU"}
_DEVICE_LOCAL = 1

_Limits = struct(
    _images=c_uint32 * 7,
    maxStorageBufferRange=c_uint32,
    maxPushConstantsSize=c_uint32,
    maxMemoryAllocationCount=c_uint32,
    _sparse=c_uint64 * 3,
    _sets=c_uint32 * 3,
    maxPerStageDescriptorStorageBuffers=c_uint32,
    _graphics=c_uint32 * 34,
    maxComputeSharedMemorySize=c_uint32,
    maxComputeWorkGroupCount=c_uint32 * 3,
    maxComputeWorkGroupInvocations=c_uint32,
    maxComputeWorkGroupSize=c_uint32 * 3,
    _rest=c_uint64 * 32,
)
_Properties = struct(
    1000059001,
    apiVersion=c_uint32,
    driverVersion=c_uint32,
    vendorID=c_uint32,
    deviceID=c_uint32,
    deviceType=c_uint32,
    deviceName=c_char * 256,
    pipelineCacheUUID=c_uint8 * 16,
    limits=_Limits,
    _sparse=c_uint32 * 5,
)
_Properties11 = struct(
    50,
    deviceUUID=c_uint8 * 16,
    driverUUID=c_uint8 * 16,
    deviceLUID=c_uint8 * 8,
    deviceNodeMask=c_uint32,
    deviceLUIDValid=c_uint32,
    subgroupSize=c_uint32,
    _rest=c_uint32 * 8,
    maxMemoryAllocationSize=c_uint64,
)
_Driver = struct(1000196000, id=c_uint32, name=c_char * 256, info=c_char * 256, _tests=c_uint32)
_Subgroups = struct(1000225000, least=c_uint32, most=c_uint32, _rest=c_uint32 * 2)
_Extension = struct(name=c_char * 256, version=c_uint32)
_Memory = struct(
    type_count=c_uint32,
    types=struct(flags=c_uint32, heap=c_uint32) * 32,
    heap_count=c_uint32,
    heaps=struct(size=c_uint64, flags=c_uint32) * 16,
)


class Card(NamedTuple):
    #: The VkPhysicalDevice of `native.instance()`.
    handle: c_void_p
    name: str
    driver: str
    #: "DiscreteGPU", "IntegratedGPU", "CPU" or "Unknown".
    kind: str
    vendor: int
    #: The same for every driver of one card. SlangPy picks an adapter by it.
    identity: bytes
    version: int
    extensions: frozenset[str]
    #: The usual threads in a subgroup, and the fewest and the most that a kernel may get.
    subgroup: int
    subgroup_range: tuple[int, int]
    workgroup: Limits
    #: The most buffers of one kernel, and the most that may exist at once.
    bindings: int
    allocations: int
    largest_buffer: int
    #: The bytes of the heap that arrays come from.
    memory: int
    #: The property flags of each type of memory.
    memory_types: tuple[int, ...]


def cards() -> list[Card]:
    with quiet_start():
        vk = native.instance()
        handles = native.listed(vk.EnumeratePhysicalDevices, c_void_p, vk.handle)
    return [_describe(vk, c_void_p(handle)) for handle in handles]


def _describe(vk: native.Functions, handle: c_void_p) -> Card:
    subgroups, memory = _Subgroups(), _Memory()
    driver = _Driver(pNext=addressof(subgroups))
    more = _Properties11(pNext=addressof(driver))
    said = _Properties(pNext=addressof(more))
    vk.GetPhysicalDeviceProperties2(handle, byref(said))
    vk.GetPhysicalDeviceMemoryProperties(handle, byref(memory))
    extensions = native.listed(vk.EnumerateDeviceExtensionProperties, _Extension, handle, None)
    limits, types = said.limits, memory.types[: memory.type_count]
    threads = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
    return Card(
        handle,
        name=said.deviceName.decode(errors="replace"),
        driver=(driver.info or driver.name).decode(errors="replace"),
        kind=_KINDS.get(said.deviceType, "Unknown"),
        vendor=said.vendorID,
        identity=bytes(more.deviceLUID if more.deviceLUIDValid else more.deviceUUID).ljust(
            16, b"\0"
        ),
        version=said.apiVersion,
        extensions=frozenset(it.name.decode() for it in extensions),
        subgroup=more.subgroupSize,
        subgroup_range=(subgroups.least, subgroups.most),
        workgroup=Limits(threads, limits.maxComputeSharedMemorySize, component_stores=True),
        bindings=limits.maxPerStageDescriptorStorageBuffers,
        allocations=limits.maxMemoryAllocationCount,
        largest_buffer=min(limits.maxStorageBufferRange, more.maxMemoryAllocationSize),
        memory=next(memory.heaps[it.heap].size for it in types if it.flags & _DEVICE_LOCAL),
        memory_types=tuple(it.flags for it in types),
    )
