"""Products as PyTorch ops, and a block in which a whole model gives the same bits everywhere."""

from .block import reproducible
from .ops import linear, matmul

__all__ = ["linear", "matmul", "reproducible"]
