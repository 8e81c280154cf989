"""`anygemm devices`."""

import json
from typing import Any

from ...backends.gpu.device import Gpu
from ...backends.vulkan import adapters
from ...core.backend import Backend
from ...core.errors import DeviceError, OutOfMemoryError
from ...core.modes import MODES
from ...runtime import discovery
from . import options, output


def devices(as_json: options.Json = False) -> None:
    """List the devices, and say how to get those that are missing."""
    found = list(discovery.backends())
    on_request = [it for kind in discovery.ON_REQUEST for it in discovery.find(kind).backends]
    default = discovery.choose(None, None, discovery.Needs(("float32",)))
    entries = {it: _entry(it, it in found or it is default) for it in (*found, *on_request)}
    missing = discovery.reasons((*discovery.KINDS, *discovery.ON_REQUEST))
    better = _recommended()
    if as_json:
        report = {
            "devices": [entries[it] for it in found],
            "default": default.id,
            "missing": missing,
            "on_request": [entries[it] for it in on_request],
            "recommended": better and better.id,
        }
        print(json.dumps(report, indent=1))
        return

    rows = (
        (it.id, it.name, it.driver, " ".join(it.dtypes), entry["tensor"])
        for it, entry in entries.items()
    )
    output.print_table(["id", "name", "driver", "types", "tensor mode"], rows, left=5)
    print(f"\nLarge products run on {default.id} unless told otherwise.")
    software = [it for it, entry in entries.items() if entry["software"]]
    for it in software:
        print(f"{it.id} is a software adapter, so it is used only when asked for by name.")
    for it in found:
        if it.is_repeat:
            print(f"{it.id} is a card that is listed above it too, under another driver.")
    if software and not any(it.accelerated for it in entries):
        print("To use a GPU, install its Vulkan, Metal or DirectX 12 driver.")
        print("A container or a virtual machine must also be given the GPU.")
    if better and better.id != default.id:
        first = "" if on_request else "install the extra 'vulkan' and "
        print(
            f"Recommended: {better.name} has matrix units, which only Vulkan reaches here. To use "
            f'them, {first}pass device="{better.id}" or set ANYGEMM_DEVICE={better.id}.'
        )
    elif any(it.accelerated and it is not default for it in on_request):
        print("A Vulkan device is used only when asked for by name.")
    for kind, why in missing.items():
        print(f"{kind}: {why}")


def _entry(backend: Backend, may_open: bool) -> dict[str, Any]:
    return {
        "id": backend.id,
        "name": backend.name,
        "driver": backend.driver,
        "dtypes": backend.dtypes,
        "software": not backend.accelerated and backend is not discovery.HOST,
        "repeat": backend.is_repeat,
        "tensor": _tensor(backend, may_open),
    }


def _tensor(backend: Backend, may_open: bool) -> str:
    if not may_open and isinstance(backend, Gpu):
        return "unprobed" if any(it.native for it in backend.configs("tensor")) else "replayed"
    try:
        return "native" if all(map(backend.is_native, MODES["tensor"].dtypes)) else "replayed"
    except (DeviceError, OutOfMemoryError):  # A card that is full cannot run the probe.
        return "unknown"


def _recommended() -> Backend | None:
    """Without CUDA, the first card whose matrix units Vulkan reaches. It needs no SlangPy."""
    try:
        cards = [] if discovery.find("cuda").backends else adapters.candidates()
    except DeviceError:
        return None
    return next((it for it in cards if it.accelerated and it.cooperates), None)
