"""A search through each config's epilogue, forced."""

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu import selecting
from anygemm.backends.gpu.families.lanes import Lanes
from anygemm.core.modes import MODES
from anygemm.runtime import discovery
from tests.support.forcing import configs, force
from tests.support.helpers import F16, F32, F64, surrounded
from tests.support.search import METRICS, check_whole, whole_numbers


def check(gpu, config, mode, metric, splits=1):
    """Ragged tiles each way, in a first block and then two with the sieve."""
    m, dtype = max(config.task[0] + 3, selecting.SIEVED_ROWS), F16 if config.native else F32
    dtype = F16 if mode == "tensor" else dtype
    if config.family == "dmma":  # Its cosines are rounded once, and so have other bits.
        dtype, metric = F64, "l2"
    depth = 64 if config.decodes else 40 if splits == 1 else 2 * config.step + 8
    queries, corpus = whole_numbers((m, depth), 1, dtype), whole_numbers((1317, depth), 2, dtype)
    # A quantised block that holds 127 has a scale of 1, and keeps its values.
    corpus[-1] = queries[-1]
    corpus[:, ::32], corpus[700, 1] = 127, 0 if config.decodes else np.nan
    given, backend = [surrounded(x, gpu).view for x in (queries, corpus)], gpu._backend
    if config.decodes:
        given[1] = ag.pack(corpus.T, format="q8_0", mode=mode, device=gpu)
    with force(gpu, config, splits), pytest.MonkeyPatch.context() as patch:
        patch.setattr(selecting, "_SAMPLE", 256)
        launched, prepare = [], backend.prepare
        patch.setattr(backend, "prepare", lambda it: launched.append(it.kernel) or prepare(it))
        check_whole(ag.search(*given, 5, metric=metric, mode=mode), queries, corpus, 5, metric)
    assert any(kernel.sieve for kernel in launched)
    assert config in {kernel.config for kernel in launched}


def decoders(name, mode):
    for backend in discovery.find(name).backends[:1]:
        yield from backend.profile.costs.get(f"{mode}, quantised", ())


def cases():
    """Every config on a card. A software driver gets the first of each family."""
    for name in "cuda", "webgpu", "vulkan":
        for mode in MODES:
            seen, card = set(), any(it.accelerated for it in discovery.find(name).backends)
            for at, config in enumerate([*configs(name, mode), *decoders(name, mode)]):
                if not isinstance(config, Lanes) and (card or config.family not in seen):
                    seen.add(config.family)
                    text = f"{name}-{mode}-{config}".replace(" ", ",")
                    yield pytest.param(name, mode, config, METRICS[at % 3], id=text)


@pytest.mark.long
@pytest.mark.parametrize(("gpu", "mode", "config", "metric"), [*cases()], indirect=["gpu"])
def test_config(gpu, mode, config, metric):
    check(gpu, config, mode, metric)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["fast", "fixed"])
def test_a_split_k(native_gpu, mode):
    family = "tiled" if mode == "fast" else "digit_dots"
    fitting = [it for it in native_gpu._backend.configs(mode) if it.family in (family, "axpy")]
    check(native_gpu, min(fitting, key=lambda it: it.step), mode, "cosine", splits=2)
