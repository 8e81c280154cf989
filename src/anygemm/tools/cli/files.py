"""Arrays that lie in files: results in .npy and .safetensors, and temporary ones."""

import errno
import json
import math
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...core import dtypes
from ...core.layout import Layout, Shape

TENSOR_TYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
#: An array that has no file of its own gets a temporary one above this many bytes.
_IN_MEMORY = 8 << 20
#: The longest header that the safetensors format allows.
_LONGEST_HEADER = 100_000_000
#: The other files that hold many arrays, by their first bytes.
_COLLECTIONS = {b"PK\3\4": "an archive, as .npz and .pt files are", b"GGUF": "a GGUF file"}


def tensors(file: IO[bytes]) -> dict[str, Any]:
    """The entries of a .safetensors header, by name. The file is left at the first value."""
    if (size := int.from_bytes(file.read(8), "little")) > _LONGEST_HEADER:
        raise ValueError("it is not a .safetensors file")
    entries = dict(json.loads(file.read(size)))
    entries.pop("__metadata__", None)
    return entries


def check_format(path: Path, dtype: str) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".safetensors"):
        raise ValueError(f"cannot write {path}: the name must end in .npy or .safetensors")
    if suffix == ".npy" and dtype == "bfloat16":
        raise ValueError(
            f"cannot write {path}: .npy has no bfloat16; use .safetensors, or --out-dtype float32"
        )


def are_one(first: Path, second: Path) -> bool:
    """Whether they name one file, which need not exist yet."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def check_not_a_checkpoint(path: Path) -> None:
    """By its header alone, so that a link of another name or a half-copied file is spared too."""
    count, kind = 0, None
    with suppress(FileNotFoundError, ValueError, TypeError), path.open("rb") as file:
        if not (kind := _COLLECTIONS.get(file.peek(4)[:4])):
            count = len(tensors(file))
    if kind:
        raise ValueError(
            f"cannot write {path}: it is {kind}, and the result would replace all that it holds; "
            "name another file"
        )
    if count > 1:
        raise ValueError(
            f"cannot write {path}: it holds {count} tensors, and the result would replace them "
            "all; name another file"
        )


def result(draft: IO[bytes] | None, path: Path | None, layout: Layout) -> np.ndarray:
    """An array to be filled, which lies in the draft of `path` if there is one."""
    if not (draft and path):
        return scratch(layout.shape, dtypes.NUMPY[layout.dtype])
    check_format(path, layout.dtype)
    return create(draft, path, layout)


def create(file: IO[bytes], path: Path, layout: Layout) -> np.ndarray:
    """An array to be filled, in an empty file that is to become `path`."""
    dtype = dtypes.NUMPY[layout.dtype]
    if path.suffix.lower() == ".npy":
        descr = dtype.newbyteorder("<").str
        fields = {"descr": descr, "fortran_order": False, "shape": layout.shape}
        np.lib.format.write_array_header_1_0(file, fields)
    else:
        file.write(_tensor_header(layout))
    return _reserve(file, Path(file.name).parent, layout.shape, dtype)


def scratch(shape: Shape, dtype: np.dtype[Any]) -> np.ndarray:
    """An array to be filled, of which nothing is left however the program ends."""
    if math.prod(shape) * dtype.itemsize <= _IN_MEMORY:
        return np.empty(shape, dtype.newbyteorder("="))
    folder = Path(tempfile.gettempdir())
    try:
        with tempfile.TemporaryFile() as file:
            return _reserve(file, folder, shape, dtype)
    except OSError as error:
        raise ValueError(
            f"cannot make a temporary file in {folder}: {error.strerror}; TMPDIR names the folder"
        ) from None


def _tensor_header(layout: Layout) -> bytes:
    codes = {name: code for code, name in TENSOR_TYPES.items()} | {"int32": "I32"}
    entry = {
        "dtype": codes[layout.dtype],
        "shape": layout.shape,
        "data_offsets": (0, layout.nbytes),
    }
    text = json.dumps({"result": entry}).encode()
    text += b" " * (-len(text) % 8)  # so that the values are aligned
    return len(text).to_bytes(8, "little") + text


def _reserve(file: IO[bytes], folder: Path, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray:
    """Append an array. A disk that fills up under a map would kill the program with SIGBUS."""
    start, nbytes = file.tell(), math.prod(shape) * dtype.itemsize
    file.flush()
    if nbytes > (free := shutil.disk_usage(folder).free):
        raise OSError(errno.ENOSPC, f"it takes {nbytes:,} bytes, and {free:,} are free")
    file.truncate(start + nbytes)
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, start + nbytes)
    return map_array(file, start, shape, dtype)


def map_array(file: IO[bytes], start: int, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray:
    """The little-endian values from byte `start`, which can be written if the file can."""
    dtype = dtype.newbyteorder("<")
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r+" if file.writable() else "r", start, shape))
