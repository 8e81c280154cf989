"""Arrays as the command line names them: in .npy, .npz, .safetensors and .gguf files, or seeded.

Files are mapped and never loaded, so that an array may be larger than memory.
"""

import difflib
import json
import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors
from numpy.lib import format as npy

from ...core import dtypes
from ...core.layout import Shape
from ...runtime import discovery
from ...runtime.discovery import Needs
from ...runtime.stored import Blocks
from ...spec import reference
from . import files, ggufs, mapped

FORMS = (
    "FILE.npy, FILE.npz[:ARRAY], FILE.safetensors[:TENSOR], FILE.safetensors.index.json:TENSOR, "
    "FILE.gguf[:TENSOR[:EXPERT]] or random:768x768:SEED"
)
# Splitting at the suffix leaves the colons of a drive letter and of a tensor's name alone.
_NAMED = re.compile(r"(.*?\.(npz|gguf|safetensors(?:\.index\.json)?))(?::(.*))?", re.I | re.S)
_EXPERT = re.compile(r"(.*):([0-9]+)", re.S)
_RANDOM = re.compile(r"random:(\d+(?:x\d+)*):(\d+)")
_CONVERSIONS = {
    (".csv",): 'np.save("x.npy", np.loadtxt(FILE, "float32", delimiter=","))',
    (".tsv", ".txt"): 'np.save("x.npy", np.loadtxt(FILE, "float32"))',
    (".pt", ".pth", ".bin", ".ckpt"): (
        'safetensors.torch.save_file(TENSORS, "x.safetensors"), '
        "where TENSORS is a dict of what torch.load(FILE) gives"
    ),
}


class Source(NamedTuple):
    """An array whose values wait until the command is known to be valid."""

    shape: Shape
    dtype: np.dtype[Any]
    load: Callable[[], np.ndarray]
    #: A quantised tensor, as it is stored. `load` would expand it.
    quantised: ggufs.Weight | None = None

    @staticmethod
    def of(array: np.ndarray) -> "Source":
        return Source(array.shape, array.dtype, lambda: np.asarray(array))

    def hollow(self) -> np.ndarray:
        """An array of its shape and type, which takes no memory."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def packable(self, device: str | None, needs: Needs) -> Blocks | None:
        """Its blocks, if it is one quantised matrix that the device can hold with room to spare."""
        blocks = self.quantised.columns if self.quantised and len(self.shape) == 2 else None
        if not isinstance(blocks, Blocks):
            return None
        room = discovery.choose(device, None, needs).room()
        return blocks if 4 * blocks.data.nbytes <= room else None


Tensors = Callable[[Path], dict[str, Any]]


def find(names: Mapping[str, str], dtype: str | None = None) -> dict[str, Source]:
    """Dense arrays by role, the factors first, cast to any `dtype`. Every error holds the name."""
    # A GGUF file's header takes seconds to read, so operands from one file share that.
    tensors = cache(ggufs.tensors)
    found = {role: _typed(name, dtype, tensors) for role, name in names.items()}
    a, b, *_ = names
    if found[b].quantised:
        # As in `ag.matmul`, the values of a quantised b are rounded to a's type.
        found[b] = _typed(names[b], dtypes.name_of(found[a].dtype), tensors)
    return found


def _typed(name: str, dtype: str | None, tensors: Tensors) -> Source:
    with _reading(name):
        source = _find(name, tensors)
        np.broadcast_to(0, source.shape)  # NumPy refuses a shape that no array can have.
    if dtypes.name_of(source.dtype) is None and not (dtype and source.dtype.kind in "biu"):
        raise TypeError(f"{name} holds {source.dtype}, {_cure(source.dtype)}")
    if dtype == dtypes.name_of(source.dtype):
        dtype = None

    def load() -> np.ndarray:
        with _reading(name):
            if dtype and source.quantised:
                return source.quantised.values(dtype)
            return _cast(source.load(), dtype) if dtype else source.load()

    return source._replace(dtype=dtypes.NUMPY[dtype] if dtype else source.dtype, load=load)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror or error}") from None
    except Exception as error:
        # The parsers raise many types for a damaged file, and to the user they are all one.
        reason = str(error).replace("mmap length is greater than file size", "it is cut off")
        raise ValueError(f"cannot read {name}: {reason}") from None


def _cure(dtype: np.dtype[Any]) -> str:
    if dtype == "V2":
        return (
            "which is how NumPy saves bfloat16; save it in a .safetensors file, or convert it with "
            'np.save("x.npy", np.load(FILE).view(ml_dtypes.bfloat16).astype("float32"))'
        )
    cure = "; --dtype float32 casts it" if dtype.kind in "biu" else ""
    return f"not one of {', '.join(dtypes.FLOATS)}{cure}"


def _find(name: str, tensors: Tensors) -> Source:
    if name.startswith("random:"):
        if not (match := _RANDOM.fullmatch(name)) or int(match[2]) >= 2**32:
            raise ValueError("write the sizes and then a seed below 2**32, as in random:768x768:1")
        shape = tuple(int(size) for size in match[1].split("x"))
        return Source(shape, dtypes.NUMPY["float32"], partial(_random, shape, int(match[2])))
    if match := _named(name):
        readers: dict[str, Callable[[Path, str | None], Source]]
        readers = {"npz": _npz, "safetensors": _safetensors, "gguf": partial(_gguf, tensors)}
        reader = readers.get(match[2].lower(), _sharded)
        return reader(Path(match[1]), match[3])
    return _npy(name)


def _named(name: str) -> re.Match[str] | None:
    """Its file, that file's kind and its array, unless it is a .npy file."""
    match = _NAMED.fullmatch(name)
    return None if match and os.path.isfile(name) and _is_npy(Path(name)) else match


def file_of(name: str) -> Path | None:
    """That which holds the values."""
    with _reading(name):
        if not (match := _named(name)):
            return None if name.startswith("random:") else Path(name)
        path = Path(match[1])
        return _shard(path, match[3])[0] if path.suffix.lower() == ".json" else path


def is_gguf(name: str) -> bool:
    return bool((match := _named(name)) and match[2].lower() == "gguf")


def _is_npy(path: Path) -> bool:
    """`np.save` writes to an open file of any name."""
    with path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def _npy(name: str) -> Source:
    # In `model.pt:weight` the fault is the format, and not that there is no file of that name.
    named = None if os.path.lexists(name) else re.match(r"(.+?\.\w+):", name)
    path = Path(named[1] if named else name)
    if not _is_npy(path):
        ways = (way for suffixes, way in _CONVERSIONS.items() if path.suffix.lower() in suffixes)
        raise ValueError(
            f"it is not in NumPy's format, and the command takes {FORMS}; "
            f"convert it in Python with {next(ways, 'np.save')}"
        )
    if named:
        raise ValueError("a .npy file holds one array, so it takes no name after a colon")
    return Source.of(npy.open_memmap(path, "r"))


def _npz(path: Path, wanted: str | None) -> Source:
    with zipfile.ZipFile(path) as archive:
        members = {it.removesuffix(".npy"): it for it in archive.namelist()}
        member = members[_choose(members, wanted, "array")]
        with archive.open(member) as stream:
            shape, by_columns, dtype = _npy_header(stream)

    def unpack() -> np.ndarray:
        """A member may be compressed, so it cannot be mapped where it lies."""
        array = files.scratch(shape[::-1] if by_columns else shape, dtype)
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            _npy_header(stream)
            for window in mapped.windows(array):
                if len(data := stream.read(window.nbytes)) < window.nbytes:
                    raise ValueError("it is cut off")
                window[:] = np.frombuffer(data, dtype)
        return array.T if by_columns else array

    return Source(shape, dtype, unpack)


def _npy_header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    first = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)


def _shard(index: Path, wanted: str | None) -> tuple[Path, str]:
    """A tensor's file and its name."""
    shards = json.loads(index.read_bytes()).get("weight_map")
    if not isinstance(shards, dict):
        raise ValueError("it has no weight_map")
    tensor = _choose(shards, wanted, "tensor")
    return index.parent / shards[tensor], tensor


def _sharded(index: Path, wanted: str | None) -> Source:
    path, tensor = _shard(index, wanted)
    with _reading(f"its shard {path.name}"):
        return _safetensors(path, tensor)


def _safetensors(path: Path, wanted: str | None) -> Source:
    # The library checks the header against the file, but its tensors are copies.
    with path.open("rb") as file, safetensors.safe_open(path, framework="numpy") as checked:
        entry = files.tensors(file)[_choose(checked.keys(), wanted, "tensor")]
        if entry["dtype"] not in files.TENSOR_TYPES:
            raise ValueError(f"it holds {entry['dtype']}, not one of F16, BF16, F32, F64")
        dtype = dtypes.NUMPY[files.TENSOR_TYPES[entry["dtype"]]]
        start = file.tell() + entry["data_offsets"][0]
        return Source.of(files.map_array(file, start, tuple(entry["shape"]), dtype))


def _gguf(tensors: Tensors, path: Path, wanted: str | None) -> Source:
    held, expert = tensors(path), None
    if wanted not in held and (match := _EXPERT.fullmatch(wanted or "")):
        wanted, expert = match[1], int(match[2])
    weight = ggufs.Weight.of(held[_choose(held, wanted, "tensor")], expert)
    if isinstance(weight.columns, Blocks):
        return Source(weight.shape, dtypes.NUMPY["float32"], weight.values, weight)
    return Source.of(weight.values())


def _choose(names: Collection[str], wanted: str | None, noun: str) -> str:
    if wanted in names or (wanted is None and len(names) == 1):
        return next(iter(names)) if wanted is None else wanted
    listed = ", ".join(list(names)[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
    known = f"it has {listed or 'none'}"
    if not wanted:
        raise ValueError(f"name one of its {noun}s after a colon; {known}")
    if nearest := difflib.get_close_matches(wanted, names, cutoff=0):
        known = f"the nearest {'are' if nearest[1:] else 'is'} {', '.join(nearest)}"
    raise ValueError(f"it has no {noun} named {wanted!r}; {known}")


def _random(shape: Shape, seed: int) -> np.ndarray:
    array, start = files.scratch(shape, dtypes.NUMPY["float32"]), 0
    for window in mapped.windows(array):
        window[:] = reference.random(window.size, seed, start)
        start += window.size
    return array


@np.errstate(all="ignore")
def _cast(array: np.ndarray, dtype: str) -> np.ndarray:
    """A copy in the same order, so that each file is walked once from start to end."""
    order = np.argsort(np.negative(array.strides), stable=True)
    source = array.transpose(order)
    copy = files.scratch(source.shape, dtypes.NUMPY[dtype])
    mapped.copy_into(source, copy)
    return copy.transpose(np.argsort(order))
