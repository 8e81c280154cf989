"""The options that several commands take."""

from typing import Annotated

import typer

from ..problem import MODES

Device = Annotated[
    str | None,
    typer.Option("--device", metavar="ID", help="An id from `anygemm devices`, or just its kind."),
]
Mode = Annotated[str, typer.Option("--mode", metavar="MODE", help=f"{', '.join(MODES)}.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
