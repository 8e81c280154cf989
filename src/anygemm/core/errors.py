"""The exceptions that anygemm adds to ValueError and TypeError."""

from .layout import Layout


def too_large(layout: Layout, reason: str, nbytes: int = 0) -> "OutOfMemoryError":
    size = nbytes or layout.footprint()
    article = "an" if layout.dtype == "int32" else "a"
    return OutOfMemoryError(
        f"{article} {layout.dtype} array of shape {layout.shape} takes {size:,} bytes, but {reason}"
    )


class DeviceError(RuntimeError):
    """A device is missing, was lost, or cannot do what was asked."""

    __module__ = "anygemm"


class OutOfMemoryError(MemoryError):
    """An array or a workspace does not fit on the device."""

    __module__ = "anygemm"
