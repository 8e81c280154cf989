"""GGUF's side of a weight: tensors as they are stored, and the gguf package's quantisers."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes, interrupts
from ..core.quantised import ENCODINGS, Encoding

#: The formats that the gguf package can quantise to.
QUANTISERS = ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "mxfp4")
#: GGUF's names for the types of ordinary weights.
_ORDINARY = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
#: The values that are converted at a time.
_SLAB = 1 << 20


class Blocks(NamedTuple):
    """A weight as GGUF stores it."""

    #: uint8 [N, K / depth, bytes of a block]
    data: np.ndarray
    encoding: Encoding


def is_stored(value: Any) -> bool:
    """Whether it is a tensor of a GGUFReader."""
    return hasattr(value, "tensor_type") and isinstance(value, package().ReaderTensor)


def read(tensor: Any, index: Any = None) -> Blocks | np.ndarray:
    """A GGUF tensor, or one expert of it, where it lies. An array is K x N."""
    name, kind = repr(tensor.name), tensor.tensor_type.name.lower()
    if kind not in ENCODINGS and kind not in _ORDINARY:
        known = ", ".join(each.upper() for each in (*ENCODINGS, *_ORDINARY))
        raise ValueError(f"{name} is stored as {kind.upper()}, but anygemm takes {known}")
    data, shape = np.asarray(tensor.data), tuple(map(int, tensor.shape))
    if index is not None:
        if len(shape) != 3:
            raise ValueError(f"index takes one expert of a 3-D tensor, but {name} is {shape}")
        data = data[_expert(index, shape[2], name)]
    elif len(shape) != 2:
        hint = f"; take one of its {shape[2]} experts with index=" if len(shape) == 3 else ""
        raise ValueError(f"pack takes one K x N matrix, but {name} is {shape}{hint}")
    # The reader gives blocks and bfloat16 as bytes, in whichever order the file has.
    order = tensor.shape.dtype.byteorder
    if kind in _ORDINARY:
        words = data.view(np.dtype(f"{order}u{dtypes.ITEMSIZE[_ORDINARY[kind]]}"))
        native = words.astype(words.dtype.newbyteorder("="), copy=False)
        return native.view(dtypes.NUMPY[_ORDINARY[kind]]).T
    encoding = ENCODINGS[kind]
    blocks = data.reshape(shape[1], shape[0] // encoding.depth, encoding.nbytes)
    return Blocks(blocks if tensor.shape.dtype.isnative else _swapped(blocks, encoding), encoding)


def vector(tensor: Any) -> np.ndarray:
    """The values of a GGUF tensor with one axis, such as a bias."""
    if len(tensor.shape) != 1:
        raise ValueError(f"{tensor.name!r} is {tuple(map(int, tensor.shape))}, and not a vector")
    shape = np.array([tensor.shape[0], 1], tensor.shape.dtype)
    column = read(tensor._replace(shape=shape, data=tensor.data[None]))
    return (values(column) if isinstance(column, Blocks) else column)[:, 0]


def name_of(format: Any) -> str:
    """Of a format that is given by name in either case, or as gguf's enumeration."""
    return str(getattr(format, "name", format)).lower()


def parse_format(format: Any) -> Encoding:
    if (name := name_of(format)) in QUANTISERS:
        return ENCODINGS[name]
    known = ", ".join(map(repr, QUANTISERS))
    hint = "; llama.cpp's llama-quantize writes that one to a file" * (name in ENCODINGS)
    raise ValueError(f"format must be one of {known}, not {format!r}{hint}")


@interrupts.ignoring_float_errors
def quantise(weight: np.ndarray, encoding: Encoding) -> Blocks:
    (k, n), gguf = weight.shape, package()
    if k % encoding.depth:
        raise ValueError(
            f"b is {weight.shape}, but {encoding.name} needs a K that is a multiple of "
            f"{encoding.depth}; fill up the rows of b and the columns of a with zeros"
        )
    kind = gguf.GGMLQuantizationType[encoding.name.upper()]
    blocks = np.empty((n, k // encoding.depth, encoding.nbytes), np.uint8)
    step = max(_SLAB // max(k, 1), 1)
    for start in range(0, n if k else 0, step):
        columns = weight[:, start : start + step].T
        values = np.array(columns, np.float32, order="C")
        if not (finite := np.isfinite(values)).all():
            col, row = np.argwhere(~finite)[0]
            raise ValueError(
                f"b[{row}, {start + col}] is {float(columns[col, row])}, but only weights that are "
                "finite in float32 can be quantised"
            )
        made = blocks[start : start + step]
        made[...] = gguf.quantize(values, kind).reshape(made.shape)
        _settle_scales(made, values.reshape(*made.shape[:2], -1), encoding)
    return Blocks(blocks, encoding)


@interrupts.ignoring_float_errors
def values(blocks: Blocks) -> np.ndarray:
    """The K x N values, in float32."""
    (n, count, nbytes), gguf = blocks.data.shape, package()
    if not blocks.data.size:
        return np.zeros((count * blocks.encoding.depth, n), np.float32)
    kind = gguf.GGMLQuantizationType[blocks.encoding.name.upper()]
    return np.asarray(gguf.dequantize(blocks.data.reshape(n, count * nbytes), kind)).T


def _settle_scales(blocks: np.ndarray, values: np.ndarray, encoding: Encoding) -> None:
    """The quantiser lets a scale leave its range in silence."""
    peaks = np.abs(values).max(axis=-1)
    if encoding.scaling == "power":
        # Its exponent wraps round below 2^-125, and all but the nearest code then fit badly.
        blocks[peaks < 2.0**-125] = 0
        return
    halves = [blocks[..., at : at + 2].copy().view("<f2")[..., 0] for at in encoding.halves]
    if not (finite := np.isfinite(halves).all(axis=0)).all():
        raise ValueError(
            f"b has values as large as {peaks[~finite].max():g}, which overflow the float16 scales "
            f"of {encoding.name}; divide b by a power of two, and pass that as alpha"
        )


def _swapped(blocks: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The blocks of a big-endian file, in which only the float16 fields are turned round."""
    order = np.arange(encoding.nbytes)
    for at in encoding.halves:
        order[at : at + 2] = at + 1, at
    return blocks[..., order]


def _expert(index: Any, count: int, name: str) -> int:
    try:
        position = operator.index(index)
    except TypeError:
        raise TypeError(f"index must be an integer, not {type(index).__name__}") from None
    if not -count <= position < count:
        raise IndexError(f"index is {position}, but {name} has {count} experts")
    return position


def package() -> Any:
    """gguf, which is imported only when it is needed."""
    try:
        import gguf
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs the extra 'gguf', which is not installed ({error}); "
            "add it with pip install gguf"
        ) from None
    return gguf
