"""`digests`: what each module of a model returned, to find where two machines part."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from .. import api


@contextmanager
def digests(model: torch.nn.Module) -> Iterator[dict[str, list[str]]]:
    """Gives a dict from each module's name to a digest for each of its calls in the `with` block.

    Names stand in the order in which their modules first return, so the first name at which two
    machines differ is where they part. The model itself has the name "".
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}")
    found: dict[str, list[str]] = {}

    @torch.compiler.disable(reason="digests() needs a reproducible() block")  # type: ignore[untyped-decorator]
    def note(name: str, module: Any, inputs: Any, output: Any) -> None:
        # No block is to take this reading for a loan of the tensor's memory.
        with torch._C._DisableTorchDispatch():
            parts = [*map(_digest, _tensors(output))]
        whole = parts[0] if len(parts) == 1 else hashlib.sha256("".join(parts).encode()).hexdigest()
        found.setdefault(name, []).append(whole)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        yield found
    if not found:  # Two machines would seem to agree.
        raise RuntimeError("no module was seen to run; call a compiled model inside a block")


def _tensors(output: Any) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, list | tuple | Mapping):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(item)
    elif dataclasses.is_dataclass(output):
        yield from _tensors([getattr(output, x.name) for x in dataclasses.fields(output)])


def _digest(x: torch.Tensor) -> str:
    """The bits of a NaN are not portable, so all count as one."""
    x = x.detach().cpu().to_dense()
    if x.is_floating_point():
        x = x.float() if x.itemsize == 1 else x
        x = x.masked_fill(x.isnan(), torch.nan)
    return api.digest(x)
