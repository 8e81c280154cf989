"""The back end for `torch.compile`, which gives a block's bits without its cost in Python.

It knows none of the block's rules. A graph runs once in a block, and `recording` takes down the
primitives that the rules come to. `fusion` joins the formulas among those, and `replay` runs the
result for every later call with the same layouts.
"""

from importlib.metadata import entry_points

import torch


def register() -> None:
    """Dynamo finds an installed package by its entry point, with no need to be imported here."""
    if not entry_points(group="torch_dynamo_backends", name="anygemm"):
        from .entry import backend  # late, because it imports Dynamo

        torch._dynamo.register_backend(backend, name="anygemm")
