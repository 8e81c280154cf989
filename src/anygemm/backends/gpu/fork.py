"""GPU drivers do not survive a fork: their threads are gone, and a call into them hangs."""

import os
import weakref
from typing import Any, NoReturn

from ...core.errors import DeviceError

_gpus: "weakref.WeakSet[Any]" = weakref.WeakSet()


class _Refusal:
    """Takes the place of a GPU's session, which every use of the device enters."""

    def __init__(self, device: str) -> None:
        self._device = device

    def __enter__(self) -> NoReturn:
        raise DeviceError(
            f"{self._device} cannot be used in a process that was forked after it was found; "
            'start workers with multiprocessing.get_context("spawn"), or pass device="cpu"'
        )

    def __exit__(self, *_: object) -> None:
        """Never reached."""


def refuse_in_children(gpu: Any) -> None:
    _gpus.add(gpu)


def _after_fork() -> None:
    for gpu in _gpus:
        # Not being accelerated also keeps it out of the automatic choice.
        gpu.session = gpu.turn = _Refusal(gpu.id)
        gpu.accelerated = False
        gpu.epoch += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
