"""`anygemm verify`."""

import json
import os
import warnings
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import groupby
from typing import Annotated, Any

import typer

from ...core.backend import Backend
from ...core.modes import MODES
from ...runtime import arguments, discovery
from .. import report, verification
from . import options, output

_Mode = Annotated[str | None, typer.Option("--mode", metavar="MODE", help="Check only this mode.")]
_Everything = Annotated[
    bool,
    typer.Option("--all", help="Every config with every type, layout and vector. It takes long."),
]
_Torch = Annotated[
    bool, typer.Option("--torch/--no-torch", help="Check reproducible() if PyTorch is installed.")
]
#: The name, among the families of kernels, of the vectors of a PyTorch block.
_BLOCK = "torch"


def verify(
    device: options.Device = None,
    mode: _Mode = None,
    everything: _Everything = False,
    as_json: options.Json = False,
    with_torch: _Torch = True,
) -> None:
    """Check each device's kernels: `fast` against float64, and every bit of the other modes."""
    if mode is not None:
        arguments.check_mode(mode)
    backends = [discovery.named(device)] if device else _every_device()
    jobs = [(it, *family) for it in backends for family in verification.families(it)]
    modes = [it for it in MODES if MODES[it].reproducible and mode in (None, it) and with_torch]
    jobs += [
        (it, each, _BLOCK) for it in backends for each in modes if verification.torch_device(it)
    ]
    jobs = [job for job in jobs if mode in (None, job[1])]
    rows = []
    with output.progress() as show:
        for done, job in enumerate(jobs):
            rows.append(_row(*job, everything, partial(show, done, len(jobs))))
    passed = not any(row["failures"] for row in rows)
    if as_json:
        verdict = {"all": everything, "mode": mode, "passed": passed, "results": rows}
        print(json.dumps(report.of(backends) | verdict, indent=1))
    else:
        _print(rows, passed, mode)
    if not passed:
        raise typer.Exit(1)


def _every_device() -> list[Backend]:
    """A kind that is used only on request counts if ANYGEMM_DEVICE names it."""
    setting = os.environ.get("ANYGEMM_DEVICE", "")
    on_request = setting.partition(":")[0] in discovery.ON_REQUEST
    more = [discovery.named(setting, "ANYGEMM_DEVICE")] if on_request else []
    return [*discovery.backends(), *more]


def _row(
    backend: Backend, mode: str, family: str, everything: bool, show: Callable[[str], None]
) -> dict[str, Any]:
    outcome = verification.Outcome()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if family == _BLOCK and (place := verification.torch_device(backend)):
            name = f"{backend.id} {mode} {family}"
            verification.run_blocks(place, mode, outcome, lambda topic: show(f"{name} {topic}"))
        if family == verification.SEARCH:
            show(f"{backend.id} {mode} {family}")
            verification.run_searches(backend, mode, outcome)
        if family == verification.ARRAYS:
            show(f"{backend.id} {family}")
            verification.run_arrays(backend, outcome)
        apart = family in (_BLOCK, verification.SEARCH, verification.ARRAYS)
        checks = [] if apart else verification.checks(backend, mode, family, everything)
        for config, group in groupby(checks, lambda check: check.config):
            # If the driver takes the process down, the last line of a log names the kernel.
            show(f"{backend.id} {mode} {config or family}")
            for check in group:
                verification.run(backend, check, outcome)
    return {
        "device": backend.id,
        "adapter": backend.name,
        "driver": backend.driver,
        "mode": mode,
        "kernel": family,
        **asdict(outcome),
        "warnings": list(dict.fromkeys(str(warning.message) for warning in caught)),
    }


def _print(rows: list[dict[str, Any]], passed: bool, mode: str | None) -> None:
    print(report.system(), end="\n\n")
    text = ["device", "adapter", "driver", "mode", "kernel"]
    cells = (
        [
            *(row[key] for key in text),
            str(row["right"]),
            "error" if row["error"] else str(len(row["wrong"])),
        ]
        for row in rows
    )
    output.print_table([*text, "right", "wrong"], cells, left=len(text))
    print()
    for row in rows:
        for note in (*map(_describe, row["failures"]), *row["warnings"]):
            print(f"{row['device']} {row['mode']} {row['kernel']}: {note}")
    if not passed:
        print("FAILED. Please report the output of `anygemm verify --json`.")
    elif mode is None:
        print("fast is within its bound. Every bit of the other modes is right.")
    else:
        print("fast is within its bound." if mode == "fast" else f"Every bit of {mode} is right.")


def _describe(failure: dict[str, Any]) -> str:
    case = failure["case"] + (f", in '{failure['config']}'" if failure["config"] else "")
    if "error" in failure:
        return f"{failure['error']} ({case})"
    if "index" not in failure:
        return f"wrong: {case}"
    return (
        f"wrong: {case}: element {list(failure['index'])} is {failure['found']}, "
        f"not {failure['expected']}"
    )
