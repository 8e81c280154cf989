"""`anygemm matmul`."""

import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .. import api, arguments, discovery
from ..device import Device
from ..dtypes import NUMPY
from ..problem import ACTIVATIONS
from . import files, options


def matmul(
    a: Annotated[str, typer.Argument(metavar="A", help=f"{files.FORMS}.")],
    b: Annotated[str, typer.Argument(metavar="B", help="As A.")],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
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
    out_dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help=f"{', '.join(NUMPY)}.")
    ] = None,
    mode: options.Mode = "fast",
    expect: Annotated[
        str | None,
        typer.Option(metavar="DIGEST", help="Fail unless the result has it. Not in fast mode."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Compute activation(alpha * A @ B + beta * c + bias)."""
    arguments.check_mode(mode)
    reproducible = mode != "fast"
    _check_usage(reproducible, out, expect)
    given = {"a": a, "b": b, "c": c, "bias": bias}
    names = {role: name for role, name in given.items() if name is not None}
    arrays = {role: files.read(name) for role, name in names.items()}
    for role, wanted in (("a", transpose_a), ("b", transpose_b)):
        if wanted and arrays[role].ndim > 1:
            arrays[role] = arrays[role].mT
            names[role] += " transposed"

    keywords: dict[str, Any] = {
        "c": arrays.get("c"), "alpha": alpha, "beta": beta, "bias": arrays.get("bias"),
        "activation": activation, "mode": mode, "out_dtype": out_dtype,
    }  # fmt: skip
    try:
        call = arguments.check(arrays["a"], arrays["b"], gemv=gemv, **keywords)
        backend = discovery.choose(device, None, call.needs)
    except (ValueError, TypeError) as error:
        # The library knows its operands only by role.
        legend = ", ".join(f"{role}: {name}" for role, name in names.items())
        raise ValueError(f"{error} ({legend})") from None
    if out:
        files.check_writable(out, call.result.dtype)

    product = api.gemv if gemv else api.matmul
    result = np.asarray(product(arrays["a"], arrays["b"], device=Device(backend), **keywords))
    if reproducible:
        digest = _print_digests(arrays | {"result": result})["result"]
        if expect and expect.lower() != digest:
            raise ValueError(f"the result's digest is {digest}, not {expect}")
    if out:
        files.write(out, result)
        print(f"wrote {out}: {_shape(result)} {result.dtype.name}, computed on {backend.id}")


def _check_usage(reproducible: bool, out: Path | None, expect: str | None) -> None:
    if expect is not None and not reproducible:
        problem = "fast mode's bits differ between devices; add --mode exact"
        raise typer.BadParameter(problem, param_hint="--expect")
    if expect is not None and not re.fullmatch("[0-9a-fA-F]{64}", expect):
        raise typer.BadParameter(f"{expect!r} is not 64 hex digits", param_hint="--expect")
    if out is None and not reproducible:
        raise typer.BadParameter("fast mode needs a file for the result", param_hint="-o")


def _print_digests(arrays: dict[str, np.ndarray]) -> dict[str, str]:
    digests = {role: api.digest(array) for role, array in arrays.items()}
    width = max(len(_shape(array)) for array in arrays.values())
    for role, array in arrays.items():
        print(f"{role:6}  {_shape(array):{width}}  {array.dtype.name:8}  {digests[role]}")
    return digests


def _shape(array: np.ndarray) -> str:
    return "x".join(map(str, array.shape)) or "scalar"
