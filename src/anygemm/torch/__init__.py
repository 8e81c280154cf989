"""Products as PyTorch ops and layers, and a block in which a model gives the same bits anywhere."""

from . import compiling as _compiling
from .block import reproducible
from .hooks import digests
from .layer import PackedLinear
from .ops import linear, matmul

__all__ = ["PackedLinear", "digests", "linear", "matmul", "reproducible"]

_compiling.register()
