"""The cooperative matrices that a card's driver offers. It needs no SlangPy."""

from collections.abc import Iterable
from ctypes import addressof, byref, c_uint32, c_uint64
from typing import Any

from ..gpu.families.cooperative import Unit
from . import native
from .cards import Card

#: By VkComponentTypeKHR.
_TYPES = {0: "float16", 1: "float32", 3: "int8", 5: "int32", 1000141000: "bfloat16"}
#: The types of operand that we have kernels for, with the type of their sums.
_SUMS = {"float16": "float32", "bfloat16": "float32", "int8": "int32"}
_SUBGROUP_SCOPE = 3

Offer = native.struct(
    1000506001,
    **dict.fromkeys(("m", "n", "k", "a", "b", "c", "result", "saturates", "scope"), c_uint32),
)
_Floats = native.struct(
    1000197000,
    _zeros=c_uint32 * 5,
    keeps_subnormals=c_uint32,
    _flushing=c_uint32 * 5,
    rounds_to_even=c_uint32,
    _rest=c_uint32 * 5,
)
_Properties = native.struct(1000059001, _all=c_uint64 * 128)


def of(card: Card) -> list[Unit]:
    """None on a card that cannot round to the nearest float16, as the kernels ask it to."""
    if "VK_KHR_cooperative_matrix" not in card.extensions:
        return []
    vk, floats = native.instance(), _Floats()
    vk.GetPhysicalDeviceProperties2(card.handle, byref(_Properties(pNext=addressof(floats))))
    offered = native.listed(vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR, Offer, card.handle)
    found = units(offered, card.subgroup) if floats.rounds_to_even else []
    return [unit._replace(subnormals=bool(floats.keeps_subnormals)) for unit in found]


def units(offered: Iterable[Any], lanes: int) -> list[Unit]:
    """For each type of operand, the largest shape that the kernels can use."""
    shapes: dict[str, list[tuple[int, int, int]]] = {}
    for it in offered:
        a, b, c, result = map(_TYPES.get, (it.a, it.b, it.c, it.result))
        plain = it.scope == _SUBGROUP_SCOPE and not it.saturates
        # Slabs are made of cells of 16 bytes, and the smallest tiles have sides of 16.
        divides = {it.m, it.n} <= {8, 16} and it.k in (8, 16, 32)
        if a in _SUMS and a == b and c == result == _SUMS[a] and plain and divides:
            shapes.setdefault(a, []).append((it.m, it.n, it.k))
    # The two 16-bit types share a kernel, and so a unit if their shapes are the same.
    types: dict[tuple[tuple[int, int, int], str], list[str]] = {}
    for dtype, each in sorted(shapes.items()):
        types.setdefault((max(each), _SUMS[dtype]), []).append(dtype)
    return [Unit(*shape, lanes, tuple(dtypes)) for (shape, _), dtypes in types.items()]
