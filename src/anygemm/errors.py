"""The exceptions that anygemm adds to ValueError and TypeError."""


class DeviceError(RuntimeError):
    """A device is missing, was lost, or cannot do what was asked."""

    __module__ = "anygemm"


class OutOfMemoryError(MemoryError):
    """An array or a workspace does not fit on the device."""

    __module__ = "anygemm"
