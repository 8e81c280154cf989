"""What the commands share to write: tables, progress, and files that appear whole or not at all."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> None:
    """The first `left` columns are text and the others numbers. No cell is ever cut short."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, title in enumerate(header):
        table.add_column(title, justify="left" if at < left else "right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    Console(width=1000, markup=False, emoji=False, highlight=False).print(table)


@contextmanager
def progress() -> Iterator[Callable[[int, int, str], None]]:
    """A function of (done, total, text) that shows a bar on a terminal and lines in a log."""
    if not sys.stderr.isatty():
        yield lambda done, total, text: print(f"[{done}/{total}] {text}", file=sys.stderr)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    # A thread that redraws by itself would disturb what is being timed.
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda done, total, text: bar.update(
            task, completed=done, total=total, description=text, refresh=True
        )


def check_destination(path: Path) -> None:
    """Fail before the work if its result has nowhere to go."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file with `path`'s suffix, which takes its place if the block ends without error."""
    target = path.resolve()  # A link stays a link.
    draft = target.with_name(f".anygemm-{secrets.token_hex(8)}{path.suffix.lower()}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)
