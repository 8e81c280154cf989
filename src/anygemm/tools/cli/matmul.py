"""`anygemm matmul`."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
import typer

from ... import api
from ...core import dtypes
from ...core.modes import MODES
from ...core.problem import ACTIVATIONS
from ...device import Device
from ...runtime import arguments, discovery
from . import arrays, files, mapped, options, output, sources
from .sources import Source


def matmul(
    a: Annotated[str, typer.Argument(metavar="A", help=f"{sources.FORMS}.")],
    b: Annotated[str, typer.Argument(metavar="B", help="As A.")],
    out: Annotated[
        Path | None,
        typer.Option(
            *options.OUT,
            metavar="FILE",
            help="A .npy or .safetensors file. Required in fast mode.",
        ),
    ] = None,
    transpose_a: Annotated[
        bool, typer.Option("--transpose-a", help="Swap A's last two axes.")
    ] = False,
    transpose_b: Annotated[
        bool, typer.Option("--transpose-b", help="Swap B's, as for a weight stored N x K.")
    ] = False,
    gemv: Annotated[bool, typer.Option("--gemv", help="Call gemv: B is a vector.")] = False,
    c: Annotated[
        str | None, typer.Option("--c", metavar="ARRAY", help="Added, times beta. As A.")
    ] = None,
    alpha: Annotated[float, typer.Option(metavar="X", help="Scales the product.")] = 1.0,
    beta: Annotated[float, typer.Option(metavar="X", help="Scales c.")] = 1.0,
    bias: Annotated[
        str | None, typer.Option(metavar="ARRAY", help="Added to each row. As A.")
    ] = None,
    activation: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{', '.join(ACTIVATIONS)}.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help=f"Cast the operands to {options.TYPES}.")
    ] = None,
    out_dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="The result's type.")
    ] = None,
    mode: options.Mode = "fast",
    expect: Annotated[
        str | None,
        typer.Option(metavar="DIGEST", help="Fail unless the result has it. Not in fast mode."),
    ] = None,
    device: options.Device = None,
    memory_limit: options.MemoryLimit = None,
    as_json: options.Json = False,
) -> None:
    """Compute activation(alpha * A @ B + beta * c + bias)."""
    arguments.check_mode(mode)
    _check_usage(mode != "fast", out, expect)
    given = {"a": a, "b": b, "c": c, "bias": bias}
    names = {role: name for role, name in given.items() if name is not None}
    transposed = {role for role, wanted in (("a", transpose_a), ("b", transpose_b)) if wanted}
    cast = None if dtype is None else dtypes.parse(dtype, "--dtype")
    keywords = {
        "alpha": alpha, "beta": beta, "activation": activation, "mode": mode,
        "out_dtype": out_dtype, "gemv": gemv,
    }  # fmt: skip
    with arrays.working(memory_limit, [out]) as (draft,):
        report = _compute(names, cast, transposed, keywords, device, out, draft)
        result = report["arrays"]["result"]
        if expect and expect.lower() != result["digest"]:
            _print(report, as_json)
            raise ValueError(f"the result's digest is {result['digest']}, not {expect}")
    _print(report | {"output": out and str(out)}, as_json)


def _compute(
    names: dict[str, str],
    cast: str | None,
    transposed: set[str],
    keywords: dict[str, Any],
    device: str | None,
    out: Path | None,
    draft: IO[bytes] | None,
) -> dict[str, Any]:
    """Fill the draft, and return the report that --json prints.

    The maps end with this call, because Windows cannot rename or replace a file that is mapped.
    """
    found = sources.find(names, cast)
    try:
        if found["b"].quantised and not MODES[keywords["mode"]].quantised:
            raise ValueError(f'{keywords["mode"]} mode takes no quantised b; use mode="exact"')
        call = _check(found, transposed, keywords)
        # With no work to weigh, this only asks whether a device that was named has the types.
        discovery.choose(device, None, call.needs._replace(flops=0))
    except (ValueError, TypeError) as error:
        # The library knows its operands only by role.
        legend = (f"{r}: {name}" + " transposed" * (r in transposed) for r, name in names.items())
        message, hint = str(error), _hint(found, transposed, keywords)
        if "has no float64" in message and all(x.dtype.itemsize < 8 for x in found.values()):
            message = f"{message.partition(';')[0]}; pass another --out-dtype, or --device cpu"
        raise ValueError(f"{message} ({', '.join(legend)}){hint}") from None
    result = files.result(draft, out, call.result)

    b, mode = found["b"], call.numerics.mode
    blocks = None if "b" in transposed else b.packable(device, call.needs)
    loaded = {role: x.load() for role, x in found.items() if not (blocks and role == "b")}
    inputs = _turned(loaded, transposed)
    keywords = keywords | {role: mapped.stand_in(array) for role, array in inputs.items()}
    needs = call.needs if blocks else arguments.check(**keywords).needs
    chosen = Device(discovery.choose(device, None, needs))
    if blocks:
        keywords["b"] = api.pack(blocks, mode=mode, device=chosen)
    with output.percent("multiplying") as progress:
        mapped.multiply(arguments.check(**keywords, out=result), inputs, result, chosen, progress)
    entries = {
        role: arrays.describe(role, x, mode) for role, x in (inputs | {"result": result}).items()
    }
    if blocks:
        entries["b"] = arrays.describe_blocks(b, blocks, mode)
    ordered = {role: entries[role] for role in (*found, "result")}
    return {"device": chosen.id, "mode": mode, "output": None, "arrays": ordered}


def _check(
    found: dict[str, Source], transposed: set[str], keywords: dict[str, Any]
) -> arguments.Call:
    """The call on arrays of the operands' shapes and types, which take no memory."""
    hollow = {role: x.hollow() for role, x in found.items()}
    return arguments.check(**keywords, **_turned(hollow, transposed))


def _turned(given: dict[str, np.ndarray], roles: set[str]) -> dict[str, Any]:
    return {role: x.mT if role in roles and x.ndim > 1 else x for role, x in given.items()}


def _hint(found: dict[str, Source], transposed: set[str], keywords: dict[str, Any]) -> str:
    """The least change of the transposes under which the shapes fit, if they do not now."""
    floats = {role: x._replace(dtype=np.dtype(np.float32)) for role, x in found.items()}
    for change in ("", "b", "a", "ab"):
        with suppress(ValueError):
            _check(floats, transposed ^ set(change), {"gemv": keywords["gemv"]})
            flags = [f"with{'out' * (role in transposed)} --transpose-{role}" for role in change]
            return f"; the shapes would fit {' and '.join(flags)}" if flags else ""
    return ""


def _check_usage(reproducible: bool, out: Path | None, expect: str | None) -> None:
    if expect is not None and not reproducible:
        problem = "fast mode's bits differ between devices; add --mode exact"
        raise typer.BadParameter(problem, param_hint="--expect")
    if expect is not None and not re.fullmatch("[0-9a-fA-F]{64}", expect):
        raise typer.BadParameter(f"{expect!r} is not 64 hex digits", param_hint="--expect")
    if out is None and not reproducible:
        raise typer.BadParameter("fast mode needs a file for the result", param_hint="-o")


def _print(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=1))
        return
    arrays.print_digests(report["arrays"])
    if report["output"]:
        arrays.print_written(report["output"], report["arrays"]["result"], report["device"])
