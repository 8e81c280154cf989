"""Any GPU with Vulkan, Metal or DirectX 12, through wgpu."""

from .adapters import discover

__all__ = ["discover"]
