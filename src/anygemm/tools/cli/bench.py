"""`anygemm bench`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from ...core.quantised import ENCODINGS
from ..bench.report import Report, Row, Summary, Timing, ratio, ratio_text, shown, sizes
from . import drafts, options, output

#: Below this many operations for each byte, memory sets a product's speed on most devices.
_MEMORY_BOUND = 10
_OWN = {"expanded": "with the weight's values in a's type", "fast": "in fast mode"}


def bench(
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="[Bx]MxKxN", help="Time this instead of the suite. Repeatable."),
    ] = None,
    random: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Time N random shapes instead.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="S", help="What --random draws from; 0 by default.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format", metavar="NAME", help=f"Quantise b: {', '.join(ENCODINGS)}. Repeatable."
        ),
    ] = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    mode: options.Mode = "fast",
    layout: options.Storage = None,
    classic: Annotated[
        bool, typer.Option("--classic", help="Also time the classic, untuned GPU kernels.")
    ] = False,
    as_json: options.Json = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw the ratios. Needs matplotlib.")
    ] = None,
) -> None:
    """Time anygemm beside cuBLAS or NumPy, and check every result."""
    from ..bench import runner

    shapes = [options.parse_stack(text) for text in shape or ()]
    if random and shapes:
        raise typer.BadParameter("it cannot go with --shape", param_hint="--random")
    if seed is not None and not random:
        raise typer.BadParameter("it needs --random N", param_hint="--seed")
    if formats and (random or layout or classic):
        other = "--random" if random else "--layout" if layout else "--classic"
        raise typer.BadParameter(f"it cannot go with {other}", param_hint="--format")
    draw = _plotter(plot) if plot else None
    with output.progress() as progress:
        report = runner.run(
            shapes,
            device=device,
            dtype=dtype,
            mode=mode,
            layout=layout,
            classic=classic,
            random=random or 0,
            seed=seed or 0,
            formats=formats or (),
            progress=progress,
        )
    if as_json:
        print(json.dumps(report, indent=1))
    else:
        show(report)
    if draw:
        draw(report)
    if report["wrong"]:
        raise ValueError(f"wrong results: {'; '.join(report['wrong'])}")


def _plotter(path: Path) -> Callable[[Report], None]:
    try:
        from ..bench import plot
    except ImportError as error:
        raise ValueError(f"--plot needs matplotlib (pip install matplotlib): {error}") from None
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"cannot draw {path}: the name must end in .png, .svg or .pdf")
    drafts.check_destination(path)

    def draw(report: Report) -> None:
        with drafts.replacing(path) as draft:
            plot.draw(report, draft, path.suffix[1:].lower())

    return draw


def show(report: Report) -> None:
    """Print a report as tables."""
    rows, peer, drawn = shown(report), report["peer"], report["seed"] is not None
    cache = "cold" if report["cold_cache"] else "warm"
    print(f"device: {report['device']}, {report['device_name']} ({report['driver']})")
    print(f"peer:   {report['peer_detail']}, in {report['peer_dtype']}")
    print(f"work:   {report['dtype']}, {report['mode']} mode; medians with a {cache} cache")
    if drawn:
        count = len(report["rows"])
        print(f"shapes: {count} from the seed {report['seed']}; these are the {len(rows)} worst")
    print()

    columns: dict[str, Callable[[Row], str]] = {
        "shape": lambda row: row["name"],
        "MxKxN": lambda row: sizes(row) + " *" * row["scaled"],
        "time": lambda row: _time(row["ours"]),
        "anygemm": lambda row: _speed(row, row["ours"]),
        peer: lambda row: _speed(row, row["peer"]),
        "ratio": lambda row: ratio_text(row["ratio"]),
        "loop time": lambda row: _time(row["ours"], "loop_seconds"),
        "loop": lambda row: ratio_text(row["loop_ratio"]),
    }
    legend = [
        f"ratio: speed as a multiple of {peer}'s, one call at a time",
        "loop: the same for many calls in a row, by the wall clock and with a warm cache",
    ]
    if drawn:
        del columns["shape"]
    if packed := any(row["packed"] for row in rows):
        columns["packed"] = lambda row: ratio_text(row["packed_ratio"]) if row["packed"] else ""
        legend.append("packed: the ratio with b packed beforehand")
    for name in rows[0]["own"]:
        # The peer reads more bytes than we do, so GB/s would not compare.
        columns[peer] = lambda row: _time(row["peer"])
        columns[name] = partial(_against_own, name)
        legend.append(f"{name}: speed as a multiple of anygemm's own {_OWN[name]}")
    if any(row["numpy"] for row in rows):
        columns["NumPy"] = lambda row: _speed(row, row["numpy"]) if row["numpy"] else ""
    classic = dict.fromkeys(name for row in rows for name in row["classic"])
    cells = (
        [cell(row) for cell in columns.values()]
        + [ratio_text(ratio(timing, row["peer"])) for timing in row["classic"].values()]
        for row in rows
    )
    output.print_table([*columns, *classic], cells, left=1 if drawn else 2)

    print("", *legend, sep="\n")
    if any(row["scaled"] for row in rows):
        print("*: scaled down to suit this device")
    if summary := report["summary"]:
        _show_summary(summary, packed, drawn)
    if report["figures"]:
        print()
        figures = (
            (
                *(it["name"], f"{it['m']}x{it['k']}x{it['n']}", it["against"]),
                *(_time(it["ours"]), _time(it["other"]), ratio_text(it["ratio"])),
            )
            for it in report["figures"]
        )
        output.print_table(["figure", "MxKxN", "against", "anygemm", "other", "ratio"], figures, 3)


def _show_summary(summary: Summary, packed: bool, drawn: bool) -> None:
    means = f"{ratio_text(summary['packed_mean'])} packed, " * packed
    print(
        f"geometric mean {ratio_text(summary['geometric_mean'])} "
        f"({means}{ratio_text(summary['loop_mean'])} in a loop), "
        f"minimum {ratio_text(summary['minimum'])} ({summary['slowest']})"
    )
    if drawn:
        print()
        spreads = {"ratio": summary["percentiles"], "loop": summary["loop_percentiles"]}
        cells = ([name, *map(ratio_text, spread.values())] for name, spread in spreads.items())
        output.print_table(["percentile", *summary["percentiles"]], cells, left=1)


def _against_own(name: str, row: Row) -> str:
    return ratio_text(ratio(row["ours"], row["own"][name]))


def _time(timing: Timing, clock: Literal["seconds", "loop_seconds"] = "seconds") -> str:
    seconds = timing[clock]
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_digits(seconds * scale)} {unit}" if timing["correct"] else "WRONG"


def _speed(row: Row, timing: Timing) -> str:
    if not timing["correct"]:
        return "WRONG"
    if row["flops"] < _MEMORY_BOUND * row["bytes"]:
        return f"{_digits(row['bytes'] / timing['seconds'] / 1e9)} GB/s"
    giga = row["flops"] / timing["seconds"] / 1e9
    return f"{_digits(giga / 1e3)} TFLOP/s" if giga >= 1e3 else f"{_digits(giga)} GFLOP/s"


def _digits(value: float) -> str:
    """Three significant digits, or all of those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"
