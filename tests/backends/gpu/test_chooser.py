"""The choice of kernel by the model of costs, on random shapes. It needs no device."""

import pytest

from anygemm.backends.cuda import profiles as cuda
from anygemm.backends.gpu import chooser
from anygemm.backends.gpu.family import Limits
from anygemm.backends.wgsl import profiles as wgsl
from anygemm.tools.bench import drawing
from tests.backends.gpu.test_tables import problem

ROOMY = Limits(1024, 227 << 10, component_stores=True)
DEVICES = {
    "H100": (cuda.for_card(90, 132, 3350), ROOMY),
    "sm_75": (cuda.for_card(75, 40, 320), ROOMY._replace(shared_bytes=64 << 10)),
    "WebGPU on an H100": (wgsl.H100, ROOMY._replace(shared_bytes=48 << 10)),
    "default limits": (wgsl.INTEGRATED, Limits()),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("device", DEVICES)
def test_what_the_chooser_passes_over_could_not_win(device, dtype):
    profile, limits = DEVICES[device]
    for case in drawing.draw(20, 5, dtype):
        it = problem(case.m, case.k, case.n, case.batch, case.layout, dtype)
        least = min(
            chooser.estimate(it, choice._replace(splits=splits), profile)
            for choice in chooser.suitable(profile.costs["fast"], it, limits)
            for splits in chooser.splits_to_try(choice.view(it), choice.config, profile)
        )
        chosen = chooser.choose(it, profile, limits)
        assert chooser.is_legal(chosen.config, chosen.transposed, it, limits)
        assert chooser.estimate(it, chosen, profile) == pytest.approx(least), case


@pytest.mark.parametrize("device", list(DEVICES)[:3])
def test_a_long_thin_product_reads_its_large_operand_once(device):
    profile, limits = DEVICES[device]
    it = problem(512, 500_000, 16)
    choice = chooser.choose(it, profile, limits)
    narrow_side = choice.config.tile[0 if choice.transposed else 1]
    assert 16 <= narrow_side <= 32
    assert choice.splits > 1


@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])
def test_float64_gets_tensor_cores_only_where_they_are_faster(capability, layout):
    it = problem(4096, 4096, 4096, layout=layout, dtype="float64")
    config = chooser.choose(it, cuda.for_card(capability, 100, 1000), ROOMY).config
    assert config.family == ("dmma" if capability in (80, 90, 100) else "tiled")


@pytest.mark.parametrize(("m", "n"), [(1, 16384), (4, 16384), (16, 16384), (16384, 16), (96, 96)])
def test_a_card_with_weak_float64_multiplies_no_padding(m, n):
    it = problem(m, 4096, n, dtype="float64")
    choice = chooser.choose(it, cuda.for_card(89, 128, 1000), ROOMY)
    sizes = choice.view(it)[1:4:2]
    assert all(size % side == 0 for size, side in zip(sizes, choice.config.tile, strict=True))
