"""The tensors of GGUF files, which llama.cpp's own package reads."""

import hashlib
import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core import dtypes, host
from ...core.layout import Shape
from ...runtime import stored
from ...runtime.stored import Blocks
from . import files, mapped

#: The values that are expanded at a time.
_SLAB = 1 << 20
_CUT = "it is cut off or damaged"


def tensors(path: Path) -> dict[str, Any]:
    """By name. They are mapped, not loaded."""
    gguf = stored.package()
    types = gguf.GGUFValueType

    class Reader(gguf.GGUFReader):  # type: ignore[name-defined, misc]
        """Stops at the file's end, and steps over the lists among its fields.

        The package would take seconds over a vocabulary, and for ever over a damaged length.
        """

        def _get(self, offset: int, dtype: Any, count: int = 1, **order: Any) -> Any:
            if offset + int(count) * np.dtype(dtype).itemsize > self.data.size:
                raise EOFError
            return super()._get(offset, dtype, count, **order)

        def _get_field_parts(self, offset: int, kind: int) -> Any:
            if kind != types.ARRAY:
                return super()._get_field_parts(offset, kind)
            item, count = self._get(offset, np.uint32)[0], self._get(offset + 4, np.uint64)
            end, length = offset + 12, struct.Struct(f"{count.dtype.byteorder}Q")
            if item == types.STRING:
                for _ in range(count[0]):
                    end += 8 + length.unpack_from(self.data, end)[0]
            elif item == types.ARRAY:
                for _ in range(count[0]):
                    end += self._get_field_parts(end, item)[0]
            else:
                end += int(count[0]) * np.dtype(self.gguf_scalar_to_np[types(item)]).itemsize
            return end - offset, [], [], [types.ARRAY]

    if not path.stat().st_size:  # It cannot be mapped.
        raise ValueError(_CUT)
    try:
        with np.errstate(over="raise"):
            return {tensor.name: tensor for tensor in Reader(path).tensors}
    except (EOFError, struct.error, ArithmeticError):
        raise ValueError(_CUT) from None
    except (ValueError, KeyError) as error:
        raise ValueError(f"it is damaged, or the gguf package does not know it: {error}") from None


class Weight(NamedTuple):
    """A tensor whose last two axes are K x N, as in `ag.pack`. Any others count its experts."""

    shape: Shape
    #: All of its columns side by side, as one matrix.
    columns: Blocks | np.ndarray

    @staticmethod
    def of(tensor: Any, expert: int | None) -> "Weight":
        sizes, data = tuple(map(int, tensor.shape)), tensor.data
        if expert is not None:
            if len(sizes) != 3 or expert >= sizes[2]:
                count = f"{sizes[2]} experts" if len(sizes) == 3 else "no experts: it is not 3-D"
                raise ValueError(f"there is no expert {expert}, since {tensor.name} has {count}")
            sizes, data = sizes[:2], data[expert]
        matrix = np.array([math.prod(sizes[:1]), math.prod(sizes[1:])], tensor.shape.dtype)
        rows = data.reshape(int(matrix[1]), math.prod(data.shape[-1:]))
        columns = stored.read(tensor._replace(shape=matrix, data=rows))
        return Weight((*sizes[:1:-1], *sizes[:2]), columns)

    def values(self, dtype: str = "float32") -> np.ndarray:
        """Blocks are expanded, to that type."""
        rows = _expand(self.columns, dtype) if isinstance(self.columns, Blocks) else self.columns.T
        stacked = rows.reshape((*self.shape[:-2], *self.shape[:-3:-1]))
        return stacked.mT if stacked.ndim > 1 else stacked


def digest(blocks: Blocks, dtype: str, transposed: bool = False) -> str:
    """`ag.digest` of the K x N values in that type, or of their transpose, a few rows at a time."""
    data, sha, axis = blocks.data, hashlib.sha256(), 0 if transposed else 1
    step = max(_SLAB // max(data.shape[1 - axis] * blocks.encoding.depth, 1), 1)
    for part in np.split(data, range(step, data.shape[axis], step), axis):
        rows = host.cast(stored.values(blocks._replace(data=part)), dtype)
        sha.update(mapped.little_endian(np.ascontiguousarray(rows.T if transposed else rows)))
    return sha.hexdigest()


def _expand(blocks: Blocks, dtype: str) -> np.ndarray:
    (n, count, nbytes), depth = blocks.data.shape, blocks.encoding.depth
    array = files.scratch((n, count * depth), dtypes.NUMPY[dtype])
    source, target = blocks.data.reshape(n * count, 1, nbytes), array.reshape(n * count, depth)
    for start in range(0, n * count, step := _SLAB // depth):
        part = source[start : start + step]
        with np.errstate(all="ignore"):
            mapped.copy_into(stored.values(blocks._replace(data=part)).T, target[start:][:step])
        mapped.release(part)
    return array
