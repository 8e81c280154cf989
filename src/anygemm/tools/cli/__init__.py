"""The command line. Each command has a file, and reports a failure by raising."""

import io
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from ... import __version__
from ...core.errors import DeviceError
from . import drafts
from .bench import bench
from .devices import devices
from .export import export
from .matmul import matmul
from .search import search
from .tune import tune
from .verify import verify

app = typer.Typer(
    help="Fast, reproducible matrix multiplication on any GPU and on the CPU.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (devices, matmul, search, bench, verify, tune, export):
    app.command()(_command)

# Typer does not export click's UsageError, and only some releases take it from click itself.
(_UsageError,) = typer.BadParameter.__bases__

#: The library gives its advice in Python. This says the same in options.
_ADVICE = {
    r"use float32, casting arrays with \.astype\(np\.float32\)|"
    r"(?:use|cast with|cast it with) \w*\.astype\(np\.float32\)": "cast with --dtype float32",
    r"use one of those types": "pass --dtype bfloat16 or --dtype float16",
    r'\b(mode|device)="(\w+)"': r"--\1 \2",
    r"(scale with|other term as) (alpha|c)=": r"\1 --\2",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"anygemm {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version",
    callback=_print_version,
    is_eager=True,
    expose_value=False,
    help="Show the version and exit.",
)


@app.callback()
def _common(version: Annotated[bool, _VERSION] = False) -> None:
    """Declares the options that stand before a command or after any."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status. A user's mistake gets one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr. Redirected on Windows, its encoding lacks most of the world's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            return _run(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
    finally:
        drafts.sweep()


def _run(words: list[str]) -> int:
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        command.params += group.params
    try:
        return int(group.main(words, "anygemm", standalone_mode=False) or 0)
    except _UsageError as error:  # type: ignore[misc]
        _say(error.format_message())
        return 2
    except (ValueError, TypeError, OSError, MemoryError, ImportError, DeviceError) as error:
        _say(str(error) or type(error).__name__)
        return 1


def _say(message: str) -> None:
    for python, options in _ADVICE.items():
        message = re.sub(python, options, message)
    print("anygemm:", *map(str.strip, message.splitlines()), file=sys.stderr)
