"""Any GPU with Vulkan 1.3, through SlangPy, which is imported only when a device is opened."""

from .adapters import discover

__all__ = ["discover"]
