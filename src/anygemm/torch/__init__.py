"""Products as PyTorch ops and layers, and a block in which a model gives the same bits anywhere."""

from .block import reproducible
from .layer import PackedLinear
from .ops import linear, matmul

__all__ = ["PackedLinear", "linear", "matmul", "reproducible"]
