"""Shares host memory with other libraries through DLPack.

NumPy does the work, but it has no bfloat16 there. Such data crosses as uint16, and the type code
in the capsule is corrected on the way.
"""

import ctypes
from typing import Any

import numpy as np

from . import dtypes

CPU = 1
#: The host's memory, plain or pinned by CUDA or by ROCm.
ON_HOST = (CPU, 3, 11)
_UINT, _BFLOAT = 1, 4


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
    # A versioned capsule has its version, owner, deleter and flags in front.
    header = 16 + 2 * ctypes.sizeof(ctypes.c_void_p) if name == b"dltensor_versioned" else 0
    return _Tensor.from_address(_pointer(capsule, name) + header)


class _AsBits:
    """A producer whose bfloat16 looks like uint16."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.bfloat16 = False

    def __dlpack__(self, **keywords: Any) -> Any:
        capsule = self.producer.__dlpack__(**keywords)
        tensor = _tensor(capsule)
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.bfloat16 = _UINT, True
        return capsule


def to_numpy(producer: Any) -> np.ndarray:
    """A view of another library's tensor on the host."""
    source = _AsBits(producer)
    array = np.from_dlpack(source)
    return array.view(dtypes.NUMPY["bfloat16"]) if source.bfloat16 else array


def from_numpy(array: np.ndarray, **keywords: Any) -> Any:
    """A capsule that shares the array."""
    if dtypes.name_of(array.dtype) != "bfloat16":
        return array.__dlpack__(**keywords)
    capsule = array.view(np.uint16).__dlpack__(**keywords)
    _tensor(capsule).code = _BFLOAT
    return capsule
