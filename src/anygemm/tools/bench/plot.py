"""Draws a report's ratios. Importing this module imports matplotlib."""

from pathlib import Path
from typing import IO

from matplotlib import rc_context
from matplotlib.figure import Figure

from .report import Report, ratio_text, shown, sizes

_BLUE, _AMBER, _INK, _GREY = "#3274b5", "#e08a1e", "#222222", "#777777"


# A device's name may hold a dollar sign.
@rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9})
def draw(report: Report, path: str | Path | IO[bytes], kind: str | None = None) -> None:
    """`report` is what `bench --json` prints. `kind`, or else the suffix, is the format."""
    rows = shown(report)
    figure = Figure(figsize=(8.5, 1.6 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    ratios = [row["ratio"] or 0 for row in rows]
    marks = [(x, at) for at, row in enumerate(rows) if (x := row["packed_ratio"]) is not None]

    axes.barh(places, ratios, height=0.68, color=_BLUE, label="matmul")
    if marks:
        xs, ys = zip(*marks, strict=True)
        axes.scatter(xs, ys, 22, _AMBER, marker="D", zorder=3, label="b packed beforehand")
    axes.axvline(1, color=_INK, linewidth=0.8, linestyle="--")
    # One bar far beyond the rest runs off the edge. Its figure stands beside it.
    *others, longest = sorted(
        [1, *(max(row["ratio"] or 0, row["packed_ratio"] or 0) for row in rows)]
    )
    axes.set_xlim(0, 1.05 * min(longest, 1.25 * max(others)) if len(rows) > 8 else 1.05 * longest)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    names = [(row["name"], sizes(row)) for row in rows]
    axes.set_yticks(places, [name if name == size else f"{name}  ({size})" for name, size in names])
    values = axes.secondary_yaxis("right")
    values.set_yticks(places, [ratio_text(row["ratio"]) for row in rows])
    for side in (axes, values):
        side.tick_params(axis="y", length=0)
        side.spines[["top", "left", "right"]].set_visible(False)
    axes.grid(axis="x", color="#e4e4e4")
    axes.set_axisbelow(True)

    label = f"speed as a multiple of {report['peer']} in {report['peer_dtype']}"
    if summary := report["summary"]:
        label += f" (geometric mean {ratio_text(summary['geometric_mean'])})"
    axes.set_xlabel(label)
    title = f"anygemm on {report['device_name']} ({report['device']})"
    figure.suptitle(f"{title}: {report['dtype']}, {report['mode']} mode", fontweight="bold")
    figure.legend(loc="outside lower right", ncols=2, frameon=False, labelcolor=_GREY)
    figure.savefig(path, format=kind, dpi=150)
