"""The options that several commands take."""

import re
from typing import Annotated

import typer

from ...core.dtypes import FLOATS
from ...core.modes import MODES

TYPES = ", ".join(FLOATS)
Device = Annotated[
    str | None,
    typer.Option("--device", metavar="ID", help="An id from `anygemm devices`, or just its kind."),
]
Mode = Annotated[str, typer.Option("--mode", metavar="MODE", help=f"{', '.join(MODES)}.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
#: The names of the option that says where to write.
OUT = ("--out", "--output", "-o")
Dtype = Annotated[
    str | None, typer.Option("--dtype", metavar="TYPE", help=f"The operands' type: {TYPES}.")
]
MemoryLimit = Annotated[
    str | None,
    typer.Option(
        "--memory-limit", metavar="SIZE", help="Work in blocks that fit, such as 2GiB or 500MB."
    ),
]
Storage = Annotated[
    str | None,
    typer.Option("--layout", metavar="NN", help="For a and b: N lies by rows, T by columns."),
]


def parse_stack(text: str) -> tuple[int, int, int, int]:
    """The (batch, m, k, n) of a --shape whose batch is optional."""
    if not re.fullmatch(r"([1-9][0-9]{0,9}x){2,3}[1-9][0-9]{0,9}", text):
        raise typer.BadParameter(
            f"{text!r} is not MxKxN or BxMxKxN in positive sizes, as in 512x768x3072",
            param_hint="--shape",
        )
    batch, m, k, n = [1, *map(int, text.split("x"))][-4:]
    return batch, m, k, n
