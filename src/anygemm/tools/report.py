"""What a bug report needs to know of the machine."""

import os
import platform
from importlib import metadata
from typing import Any

from .. import __version__
from ..core.backend import Backend
from ..runtime import discovery

#: By the starts of their names, since NVIDIA's carry a version.
_PACKAGES = (
    *("numpy", "ml-dtypes", "wgpu", "cffi", "llvmlite", "jinja2", "torch", "dask", "slangpy"),
    *("cuda-bindings", "nvidia-cuda-nvrtc"),
)
#: Likewise. NVIDIA_ and CUDA_ are not here whole, as people keep keys under such names.
_VARIABLES = (
    *("ANYGEMM_", "WGPU_", "VK_", "MESA_", "LP_", "GALLIUM_", "RADV_", "DRI_PRIME", "MTL_"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING", "CUDA_FORCE_PTX_JIT"),
    *("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "OMP_NUM_THREADS", "OPENBLAS_"),
)


def system() -> str:
    return f"anygemm {__version__}, Python {platform.python_version()}, {platform.platform()}"


def of(checked: list[Backend]) -> dict[str, Any]:
    installed = {
        (it.name or "").lower().replace("_", "-"): it.version for it in metadata.distributions()
    }
    versions = {name: installed[name] for name in sorted(installed) if name.startswith(_PACKAGES)}
    return {
        "system": system(),
        "versions": {"anygemm": __version__, "python": platform.python_version(), **versions},
        "devices": [
            {"id": it.id, "name": it.name, "driver": it.driver, "checked": it in checked}
            | {"dtypes": it.dtypes, **it.facts()}
            for it in dict.fromkeys([*discovery.backends(), *checked])
        ],
        "missing": discovery.reasons(),
        "environment": {k: v for k, v in sorted(os.environ.items()) if k.startswith(_VARIABLES)},
    }
