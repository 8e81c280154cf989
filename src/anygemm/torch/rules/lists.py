"""The `_foreach_` ops, each of which is the op of its name on every tensor of a list."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .table import composed

#: With the op that each stands for, where that has another name.
_NAMES = dict.fromkeys(
    """
    abs add addcdiv addcmul clamp_max clamp_min div exp lerp log mul neg pow reciprocal rsqrt
    sigmoid sign sqrt sub tanh
    """.split()  # noqa: SIM905
) | {"maximum": "clamp_min", "minimum": "clamp_max", "norm": None, "max": None}


def _each(name: str, *given: Any, **options: Any) -> list[Tensor] | None:
    op = getattr(Tensor if name.endswith("_") else torch, name)
    op = torch.linalg.vector_norm if name == "norm" else op
    count = max(len(x) for x in given if isinstance(x, list))
    if any(isinstance(x, list) and len(x) != count for x in given):
        raise RuntimeError(f"the lists of _foreach_{name} must be of one length")
    scales = name.startswith("addc") and len(given) == 4
    if scales and isinstance(given[3], Tensor):
        given = *given[:3], given[3].tolist()
    results = []
    for at in range(count):
        items = [x[at] if isinstance(x, list) else x for x in given]
        results.append(op(*items[:3], value=items[3]) if scales else op(*items, **options))
    if not name.endswith("_"):
        return results
    # PyTorch leaves this to the kernel that these rules stand in for.
    torch.autograd.graph.increment_version(results)
    return None


for _name, _op in _NAMES.items():
    composed(f"_foreach_{_name}")(partial(_each, _op or _name))
    if _name not in ("norm", "max"):
        composed(f"_foreach_{_name}_")(partial(_each, f"{_op or _name}_"))
composed("_foreach_zero_")(partial(_each, "zero_"))
composed("_foreach_copy_")(partial(_each, "copy_"))
