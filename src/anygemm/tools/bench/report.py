"""What a run of the benchmark found. It is plain data: `anygemm bench --json` prints it as is."""

import statistics
from typing import NotRequired, TypedDict

import numpy as np

PERCENTILES = (5, 25, 50, 75, 95)
_WORST = 12


class Timing(TypedDict):
    #: One call, by the device's own timer where it has one.
    seconds: float
    #: Each of many calls in a row, by the wall clock. Every timing of a row has it.
    loop_seconds: NotRequired[float]
    correct: bool


class Row(TypedDict):
    name: str
    batch: int
    m: int
    k: int
    n: int
    layout: str
    #: The sizes are smaller than the suite's.
    scaled: bool
    #: How b is quantised, if it is. `ours` is then the time with that weight, packed.
    format: str | None
    flops: int
    bytes: int
    ours: Timing
    #: With b packed beforehand, where it is one matrix.
    packed: Timing | None
    peer: Timing
    #: Where the peer is another library, and NumPy is quick.
    numpy: Timing | None
    classic: dict[str, Timing]
    #: For a quantised b. "expanded" is anygemm with b's values packed in a's type, and "fast" is
    #: anygemm's `fast` with the quantised weight, if the mode is another.
    own: dict[str, Timing]
    ratio: float | None
    packed_ratio: float | None
    #: Of the times in a loop.
    loop_ratio: float | None


class Figure(TypedDict):
    """A comparison of its own, outside the suite's mean."""

    name: str
    m: int
    k: int
    n: int
    ours: Timing
    #: What `other` is.
    against: str
    other: Timing
    ratio: float | None


class Summary(TypedDict):
    geometric_mean: float
    #: The same with b packed, in the rows where it can be.
    packed_mean: float
    minimum: float
    #: The row with the minimum.
    slowest: str
    #: The geometric mean of `loop_ratio`.
    loop_mean: float
    #: Of `ratio` and of `loop_ratio`, with the keys "5", "25", "50", "75" and "95".
    percentiles: dict[str, float]
    loop_percentiles: dict[str, float]


class Report(TypedDict):
    version: str
    device: str
    device_name: str
    driver: str
    mode: str
    dtype: str
    peer: str
    peer_detail: str
    peer_dtype: str
    cold_cache: bool
    #: What the shapes were drawn from, if they are random.
    seed: int | None
    rows: list[Row]
    figures: list[Figure]
    #: Of the rows that have a ratio, if any has.
    summary: Summary | None
    #: The results that failed their check.
    wrong: list[str]


def ratio(ours: Timing | None, other: Timing) -> float | None:
    """Our speed as a multiple of the other's. A wrong result has no speed."""
    if ours and ours["correct"] and other["correct"]:
        return other["seconds"] / ours["seconds"]
    return None


def loop_ratio(ours: Timing, other: Timing) -> float | None:
    return ratio(ours, other) and other["loop_seconds"] / ours["loop_seconds"]


def shown(report: Report) -> list[Row]:
    """The rows for people to look at: all, or the worst of random ones, with wrong ones first."""
    # A report that an earlier release saved has no seed.
    if report.get("seed") is None:
        return report["rows"]
    return sorted(report["rows"], key=lambda row: row["ratio"] or 0)[:_WORST]


def summarise(rows: list[Row]) -> Summary | None:
    ratios = [(row["ratio"], row["name"]) for row in rows if row["ratio"] is not None]
    if not ratios:
        return None
    minimum, slowest = min(ratios)
    mean = statistics.geometric_mean(value for value, _ in ratios)
    best = (row["packed_ratio"] or row["ratio"] for row in rows)
    packed = statistics.geometric_mean(filter(None, best))
    loops = [row["loop_ratio"] for row in rows if row["loop_ratio"] is not None]
    return Summary(
        geometric_mean=mean,
        packed_mean=packed,
        minimum=minimum,
        slowest=slowest,
        loop_mean=statistics.geometric_mean(loops),
        percentiles=_percentiles([value for value, _ in ratios]),
        loop_percentiles=_percentiles(loops),
    )


def _percentiles(values: list[float]) -> dict[str, float]:
    return {str(rank): float(np.percentile(values, rank)) for rank in PERCENTILES}


def wrong(rows: list[Row], figures: list[Figure]) -> list[str]:
    results: list[tuple[str, str, Timing | None]] = []
    for row in rows:
        timings = {"anygemm": row["ours"], "packed": row["packed"], "peer": row["peer"]}
        timings |= {"NumPy": row["numpy"], **row["classic"], **row["own"]}
        results += [(row["name"], who, timing) for who, timing in timings.items()]
    for figure in figures:
        results.append((figure["name"], "anygemm", figure["ours"]))
        results.append((figure["name"], figure["against"], figure["other"]))
    return [f"{name} ({who})" for name, who, timing in results if timing and not timing["correct"]]


def sizes(row: Row) -> str:
    """As in "96 of 1024x64x1024 NT"."""
    batch = f"{row['batch']} of " if row["batch"] > 1 else ""
    layout = f" {row['layout']}" if row["layout"] != "NN" else ""
    return f"{batch}{row['m']}x{row['k']}x{row['n']}{layout}"


def ratio_text(value: float | None) -> str:
    return "WRONG" if value is None else f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"
