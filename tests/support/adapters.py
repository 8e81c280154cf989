"""Devices that a test may spoil, and WebGPU adapters that this machine lacks."""

from types import SimpleNamespace

from anygemm.runtime import discovery


def unopened(kind):
    """The first device of a kind, anew, with nothing opened or compiled."""
    first = discovery.named(kind)
    return type(first)(first.adapter if kind == "webgpu" else first.card, 0)


def disguised(**info):
    """The first adapter, which says these things of itself."""
    real = discovery.named("webgpu").adapter
    return SimpleNamespace(
        info=dict(real.info) | info,
        limits=real.limits,
        features=real.features,
        request_device_sync=real.request_device_sync,
    )
