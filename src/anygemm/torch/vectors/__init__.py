"""The bits that a block must give, on every device and with every release of PyTorch.

Each other module here is a topic, and data/torch holds its digests under the same name.
"""

import json
import pkgutil
from functools import cache
from importlib import import_module
from importlib.resources import files

from .cases import VECTORS, Vector


def topics() -> list[str]:
    return [
        it.name for it in pkgutil.iter_modules(__path__) if it.name not in ("cases", "__main__")
    ]


def load(*names: str) -> list[Vector]:
    """The vectors of those topics, or of all."""
    names = names or tuple(topics())
    for name in names:
        import_module(f"{__name__}.{name}")
    return [it for name in names for it in VECTORS if it.topic == name]


@cache
def recorded(topic: str) -> dict[str, str]:
    """The digests, by the text of their vector."""
    file = files("anygemm") / "data" / "torch" / f"{topic}.json"
    return json.loads(file.read_text()) if file.is_file() else {}
