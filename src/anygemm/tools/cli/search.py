"""`anygemm search`."""

import json
import math
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
import typer

from ... import api
from ...core import dtypes
from ...core.layout import Layout
from ...core.modes import MODES
from ...device import Device
from ...runtime import arguments, discovery
from ...runtime.search import METRICS, needs_of
from . import arrays, files, mapped, options, output, sources
from .sources import Source

_RESULTS = {"indices": "int32", "scores": "float32"}


def search(
    queries: Annotated[
        str, typer.Argument(metavar="QUERIES", help=f"One vector in each row: {sources.FORMS}.")
    ],
    corpus: Annotated[str, typer.Argument(metavar="CORPUS", help="As QUERIES.")],
    k: Annotated[int, typer.Option("-k", metavar="K", help="The rows to find for each.")] = 10,
    metric: Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(METRICS)}.")] = "dot",
    out: Annotated[
        Path | None,
        typer.Option(
            *options.OUT, metavar="FILE", help="A .npy or .safetensors file for the rows' numbers."
        ),
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another, for their scores.")
    ] = None,
    dtype: options.Dtype = None,
    mode: options.Mode = "fast",
    device: options.Device = None,
    memory_limit: options.MemoryLimit = None,
    as_json: options.Json = False,
) -> None:
    """Find the best K rows of CORPUS for each query. With no file to write, print them."""
    arguments.check_mode(mode)
    arguments.check_choice(metric, "--metric", METRICS)
    cast = None if dtype is None else dtypes.parse(dtype, "--dtype")
    names, paths = {"queries": queries, "corpus": corpus}, [out, scores]
    _check_apart(names, paths)
    with arrays.working(memory_limit, paths) as drafts:
        places = list(zip(drafts, paths, strict=True))
        report = _compute(names, cast, k, metric, mode, device, places, as_json)
    written = {"output": out and str(out), "scores_output": scores and str(scores)}
    if as_json:
        print(json.dumps(report | written))
    elif any(paths):
        arrays.print_digests(report["arrays"])
        for role, path in zip(_RESULTS, paths, strict=True):
            if path:
                arrays.print_written(str(path), report["arrays"][role], report["device"])


def _compute(
    names: dict[str, str],
    cast: str | None,
    k: int,
    metric: str,
    mode: str,
    device: str | None,
    places: list[tuple[IO[bytes] | None, Path | None]],
    as_json: bool,
) -> dict[str, Any]:
    """Fill the drafts or print the table, and return the report. The maps end with this call."""
    found = sources.find(names, cast)
    queries, corpus = (_in_rows(found[role], name) for role, name in names.items())
    try:
        if corpus.quantised and not MODES[mode].quantised:
            raise ValueError(f'{mode} mode takes no quantised corpus; use mode="exact"')
        if len(corpus.shape) == 2 and k > (count := corpus.shape[0]):
            raise ValueError(f"-k is {k}, but the corpus has only {count} to choose from")
        needs = needs_of(queries.hollow(), corpus.hollow(), k, metric, mode)
        chosen = Device(discovery.choose(device, None, needs))
    except (ValueError, TypeError) as error:
        legend = ", ".join(f"{role}: {name}" for role, name in names.items())
        raise ValueError(f"{error} ({legend})") from None
    results = {
        role: files.result(*place, Layout.dense(dtype, (*queries.shape[:-1], k)))
        for (role, dtype), place in zip(_RESULTS.items(), places, strict=True)
    }

    blocks = corpus.packable(chosen.id, needs)
    inputs = {"queries": queries.load()} | ({} if blocks else {"corpus": corpus.load()})
    vectors = api.pack(blocks, mode=mode, device=chosen) if blocks else inputs["corpus"]
    rows = math.prod(queries.shape[:-1])
    asked, *lists = (x.reshape(rows, x.shape[-1]) for x in (inputs["queries"], *results.values()))
    with output.percent("searching") as progress:
        mapped.search(asked, vectors, lists, metric, mode, chosen, progress)

    report: dict[str, Any] = {"device": chosen.id, "mode": mode, "metric": metric, "k": k}
    is_printed = not any(path for _, path in places)
    if is_printed and not as_json:
        _print_table(*lists)
        return report
    entries = {role: arrays.describe(role, x, mode) for role, x in (inputs | results).items()}
    if blocks:
        entries["corpus"] = arrays.describe_blocks(corpus, blocks, mode, transposed=True)
    report["arrays"] = {role: entries[role] for role in (*names, *results)}
    report |= dict.fromkeys(results)
    if is_printed:
        finite = np.ma.masked_invalid(results["scores"])  # JSON has no NaN and no Inf.
        report |= {"indices": results["indices"].tolist(), "scores": finite.tolist()}
    return report


def _in_rows(source: Source, name: str) -> Source:
    """A GGUF tensor's vectors are its columns, as a packed corpus's are."""
    if not sources.is_gguf(name) or len(source.shape) < 2:
        return source
    *experts, depth, count = source.shape
    return source._replace(shape=(*experts, count, depth), load=lambda: source.load().mT)


def _check_apart(names: dict[str, str], paths: list[Path | None]) -> None:
    """Unlike a product, the results can never stand in for an input."""
    taken = {f"the {role}": sources.file_of(name) for role, name in names.items()}
    for role, path in zip(_RESULTS, paths, strict=True):
        for owner, other in taken.items():
            if path and other and files.are_one(path, other):
                raise ValueError(f"cannot write the {role} to {path}, the file of {owner}")
        taken[f"the {role}"] = path


def _print_table(indices: np.ndarray, scores: np.ndarray) -> None:
    print("query\trank\trow\tscore")
    for query, pairs in enumerate(map(zip, indices, scores)):
        for rank, (row, score) in enumerate(pairs):
            print(f"{query}\t{rank}\t{row}\t{score!s}")
