"""NVIDIA cards, through the CUDA driver. NVRTC compiles the kernels, so no toolkit is needed."""

from .cards import discover

__all__ = ["discover"]
