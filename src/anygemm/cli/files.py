"""Arrays as the command line names them: .npy, .safetensors and seeded random ones."""

import re
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from .. import dtypes, reference
from . import output

FORMS = "FILE.npy, FILE.safetensors[:TENSOR] or random:768x768:SEED"
# Splitting at the suffix leaves the colons of a drive letter and of a tensor's name alone.
_SAFETENSORS = re.compile(r"(.*?\.safetensors)(?::(.*))?", re.IGNORECASE | re.DOTALL)
_RANDOM = re.compile(r"random:(\d+(?:x\d+)*):(\d+)")


def read(name: str) -> np.ndarray:
    """The array in memory, so that its file may be replaced. Every error holds the name."""
    try:
        array = _read(name)
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror or error}") from None
    except Exception as error:
        # The parsers raise many types for a damaged file, and to the user they are all one.
        raise ValueError(f"cannot read {name}: {error}") from None
    if array.dtype.newbyteorder("=") not in dtypes.NUMPY.values():
        raise TypeError(f"{name} holds {array.dtype}, not one of {', '.join(dtypes.NUMPY)}")
    return array


def _read(name: str) -> np.ndarray:
    if name.startswith("random:"):
        if not (match := _RANDOM.fullmatch(name)):
            raise ValueError("write the sizes and then the seed, as in random:768x768:1")
        return reference.random([int(size) for size in match[1].split("x")], int(match[2]))
    if match := _SAFETENSORS.fullmatch(name):
        return _read_tensor(match[1], match[2])
    with open(name, "rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_tensor(path: str, tensor: str | None) -> np.ndarray:
    with safetensors.safe_open(path, framework="numpy") as file:
        names = file.keys()
        if tensor is None and len(names) == 1:
            (tensor,) = names
        if tensor not in names:
            listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" * (len(names) > 8))
            raise ValueError(f"name one of its tensors after a colon; it has {listed or 'none'}")
        return np.asarray(file.get_tensor(tensor))


def check_writable(path: Path, dtype: str) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".safetensors"):
        raise ValueError(f"cannot write {path}: the name must end in .npy or .safetensors")
    if suffix == ".npy" and dtype == "bfloat16":
        raise ValueError(
            f"cannot write {path}: .npy has no bfloat16; use .safetensors, or --out-dtype float32"
        )
    output.check_destination(path)


def write(path: Path, array: np.ndarray) -> None:
    """Replace the file in one step. In .safetensors the tensor is named "result"."""
    with output.replacing(path) as draft:
        if draft.suffix == ".npy":
            np.save(draft, array, allow_pickle=False)
        else:
            # safetensors writes an array's memory as it lies, whatever the strides.
            draft.write_bytes(safetensors.numpy.save({"result": np.asarray(array, order="C")}))
