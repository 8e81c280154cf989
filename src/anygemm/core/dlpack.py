"""Shares memory with other libraries through DLPack.

NumPy does the work, but it has no bfloat16 there. Such data crosses as uint16, and the type code
in the capsule is corrected on the way. A GPU's memory crosses as the host's in the same way, in an
array that is never read and never leaves this module.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .layout import Layout

CPU, CUDA = 1, 2
#: The host's memory, plain or pinned by CUDA or by ROCm.
ON_HOST = (CPU, 3, 11)
_INT, _UINT, _FLOAT, _BFLOAT = 0, 1, 2, 4
#: Whether NumPy makes the capsules of DLPack 1.
_VERSIONED = not np.__version__.startswith("2.0.")
_VERSIONED_NAME = b"dltensor_versioned"
_IS_COPIED = 2


class _Header(ctypes.Structure):
    """What a versioned capsule has in front of its tensor."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("owner", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor(capsule: object) -> _Tensor:
    name = _name(capsule)
    header = ctypes.sizeof(_Header) if name == _VERSIONED_NAME else 0
    return _Tensor.from_address(_pointer(capsule, name) + header)


def mark_as_copy(capsule: object) -> None:
    """Tell the consumer that its writes will not reach the original, if the capsule can say so."""
    if _name(capsule) == _VERSIONED_NAME:
        _Header.from_address(_pointer(capsule, _VERSIONED_NAME)).flags |= _IS_COPIED


class _AsBits:
    """A producer whose bfloat16 looks like uint16. With a stream, its GPU looks like the host."""

    def __init__(self, producer: Any, **keywords: Any) -> None:
        self.producer = producer
        self.keywords = keywords
        self.bfloat16 = self.hollow = False

    def __dlpack__(self, **keywords: Any) -> Any:
        capsule = self.producer.__dlpack__(**keywords | self.keywords)
        tensor = _tensor(capsule)
        self.hollow = not tensor.data
        if "stream" in self.keywords:
            tensor.device_type = CPU
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.bfloat16 = _UINT, True
        return capsule

    def view(self) -> np.ndarray:
        array = np.from_dlpack(self)
        # For a null pointer NumPy takes new memory, whose junk would pass for the values.
        if self.hollow and array.size:
            raise BufferError("it has no memory, as when PyTorch is tracing")
        return array


def to_numpy(producer: Any) -> np.ndarray:
    """A view of another library's tensor on the host, or the copy that it makes of any other."""
    on_host = producer.__dlpack_device__()[0] in ON_HOST
    source = _AsBits(producer) if on_host else _AsBits(producer, dl_device=(CPU, 0))
    array = source.view()
    return array.view(dtypes.NUMPY["bfloat16"]) if source.bfloat16 else array


def from_numpy(array: np.ndarray, **keywords: Any) -> Any:
    """A capsule that shares the array."""
    if dtypes.name_of(array.dtype) != "bfloat16":
        return array.__dlpack__(**keywords)
    capsule = array.view(np.uint16).__dlpack__(**keywords)
    _tensor(capsule).code = _BFLOAT
    return capsule


class Loan(NamedTuple):
    """An array in a GPU's memory."""

    #: Of the element whose indices are all 0.
    address: int
    layout: Layout
    writable: bool
    #: What keeps the memory alive.
    owner: object


def borrow(producer: Any, role: str, stream: int) -> Loan:
    """Another library's tensor on a GPU. The producer makes `stream` wait until it is ready."""
    source = _AsBits(producer, stream=stream)
    array = source.view()
    kind, shape, steps, owner = array.dtype, array.shape, array.strides, array.base
    address, read_only = array.__array_interface__["data"]
    # A debugger that showed this frame would read the array.
    del array
    dtype = "bfloat16" if source.bfloat16 else dtypes.of_array(np.empty(0, kind), role)
    if address % kind.itemsize:
        raise BufferError("its address is not a multiple of the size of its elements")
    strides = tuple([step // kind.itemsize for step in steps])
    layout = Layout.dense(dtype, shape) if 0 in shape else Layout(dtype, shape, strides)
    return Loan(address, layout, not read_only, owner)


class _Lent:
    """What NumPy takes for an array of unsigned integers on the host."""

    def __init__(self, loan: Loan) -> None:
        size = dtypes.ITEMSIZE[loan.layout.dtype]
        self.owner = loan.owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"<u{size}",
            "shape": loan.layout.shape,
            "strides": tuple([stride * size for stride in loan.layout.strides]),
            "data": (loan.address, not loan.writable),
        }


def lend(loan: Loan, place: tuple[int, int], max_version: tuple[int, int] | None = None) -> Any:
    """A capsule that shares an array on the GPU at `place`."""
    versioned: dict[str, Any] = {"max_version": max_version} if _VERSIONED else {}
    capsule = np.asarray(_Lent(loan)).__dlpack__(**versioned)
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = place
    tensor.code = {"bfloat16": _BFLOAT, "int32": _INT}.get(loan.layout.dtype, _FLOAT)
    return capsule
