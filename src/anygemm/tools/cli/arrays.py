"""What `matmul` and `search` share: the life of their output files, and their report on arrays."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import typer

from ...core import memory
from ...runtime.stored import Blocks
from . import drafts, files, ggufs, mapped, output
from .sources import Source

Entry = dict[str, Any]


@contextmanager
def working(limit: str | None, paths: Sequence[Path | None]) -> Iterator[list[IO[bytes] | None]]:
    """Under --memory-limit, with a draft for each path. They replace those if all goes well."""
    with output.stoppable(), ExitStack() as stack:
        if limit is not None:
            stack.enter_context(memory.limited(_size(limit)))
        for path in filter(None, paths):
            drafts.check_destination(path)
            files.check_not_a_checkpoint(path)
        yield [stack.enter_context(drafts.replacing(path)) if path else None for path in paths]


def _size(text: str) -> int:
    try:
        return memory.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--memory-limit") from None


def describe(role: str, array: np.ndarray, mode: str) -> Entry:
    digest = None
    if mode != "fast":
        with output.percent(f"hashing {role}") as progress:
            digest = mapped.digest(array, progress)
    return {"shape": array.shape, "dtype": array.dtype.name, "digest": digest}


def describe_blocks(source: Source, blocks: Blocks, mode: str, transposed: bool = False) -> Entry:
    digest = None if mode == "fast" else ggufs.digest(blocks, source.dtype.name, transposed)
    return {"shape": source.shape, "dtype": source.dtype.name, "digest": digest}


def print_digests(entries: dict[str, Entry]) -> None:
    first, second = max(map(len, entries)), max(len(_shape(x)) for x in entries.values())
    for role, x in entries.items():
        if x["digest"]:
            print(f"{role:{first}}  {_shape(x):{second}}  {x['dtype']:8}  {x['digest']}")


def print_written(path: str, entry: Entry, device: str) -> None:
    print(f"wrote {path}: {_shape(entry)} {entry['dtype']}, computed on {device}")


def _shape(entry: Entry) -> str:
    return "x".join(map(str, entry["shape"])) or "scalar"
