"""Products as PyTorch ops and layers, and a block in which a model gives the same bits anywhere."""

from .block import reproducible
from .compiling import backend as _backend
from .hooks import digests
from .layer import PackedLinear
from .ops import linear, matmul

__all__ = ["PackedLinear", "digests", "linear", "matmul", "reproducible"]

_backend.register()
