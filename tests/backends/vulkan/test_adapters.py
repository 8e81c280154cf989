"""Finding cards, and saying what is missing. Only one test here needs a Vulkan driver."""

import json
import subprocess
import sys

import pytest

import anygemm as ag
from anygemm.backends.gpu.family import Limits
from anygemm.backends.vulkan import adapters, native
from anygemm.backends.vulkan.cards import Card
from anygemm.backends.vulkan.device import Vulkan
from anygemm.dask import _own_device
from anygemm.runtime import discovery
from anygemm.tools.cli import main

RADEON = Card(
    None,
    name="Radeon",
    driver="Mesa 26",
    kind="DiscreteGPU",
    vendor=0x1002,
    identity=b"1",
    version=native.VERSION,
    extensions=frozenset({"VK_KHR_shader_non_semantic_info"}),
    subgroup=64,
    subgroup_range=(32, 64),
    workgroup=Limits(1024, 65536, True),
    bindings=1 << 20,
    allocations=4096,
    largest_buffer=(1 << 32) - 1,
    memory=16 << 30,
    memory_types=(1, 6, 14),
)


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine these cards, with SlangPy or without it, and no CUDA."""

    def equip(*cards, installed=True):
        monkeypatch.setattr(adapters, "cards", lambda: list(cards))
        monkeypatch.setattr(adapters, "find_spec", lambda name: installed)
        monkeypatch.setitem(discovery._found, "vulkan", discovery._discover("vulkan"))
        monkeypatch.setitem(discovery._found, "cuda", discovery.Found((), "no driver"))

    return equip


def test_it_is_used_only_when_named(machine, monkeypatch):
    machine(RADEON)
    needs = discovery.Needs(["float32"])
    assert not any("vulkan" in device.id for device in ag.devices())
    assert "vulkan" not in discovery.choose(None, None, needs).id
    monkeypatch.setenv("ANYGEMM_DEVICE", "vulkan")
    assert discovery.choose(None, None, needs).name == "Radeon"


def test_a_card_with_two_drivers_counts_once_among_dasks_workers(machine, monkeypatch):
    software = RADEON._replace(name="llvmpipe", kind="CPU", identity=b"0")
    machine(software, RADEON, RADEON._replace(driver="AMDVLK"), RADEON._replace(identity=b"2"))
    assert [it.name for it in discovery.find("vulkan").backends] == ["Radeon", "Radeon", "llvmpipe"]
    seats = iter(range(3))
    monkeypatch.setattr("anygemm.dask._seat", lambda: next(seats))
    used = [_own_device("vulkan", discovery.Needs(["float32"])).id for _ in range(3)]
    assert used == ["vulkan:0", "vulkan:1", "vulkan:0"]


@pytest.mark.parametrize(
    ("cards", "installed", "words"),
    [
        ([], True, "no Vulkan device was found"),
        ([RADEON], False, r'pip install "\.\[vulkan\]"'),
        ([RADEON._replace(version=native.VERSION - 1)], True, "Radeon .* lacks Vulkan 1.3"),
        ([RADEON._replace(extensions=frozenset())], True, "lacks VK_KHR_shader_non_semantic_info"),
        ([RADEON._replace(bindings=4)], True, "lacks room for . buffers"),
    ],
)
def test_what_is_missing_is_named(machine, cards, installed, words):
    machine(*cards, installed=installed)
    with pytest.raises(ag.DeviceError, match=words):
        ag.asarray([1.0], device="vulkan")


@pytest.mark.parametrize("installed", [True, False])
@pytest.mark.parametrize("cooperates", [True, False])
@pytest.mark.parametrize("has_cuda", [True, False])
def test_devices_recommends_matrix_units_where_there_is_no_cuda(
    machine, installed, cooperates, has_cuda, monkeypatch, capsys
):
    machine(RADEON, installed=installed)
    monkeypatch.setattr(Vulkan, "cooperates", cooperates)
    if has_cuda:
        monkeypatch.setitem(discovery._found, "cuda", discovery.Found((discovery.HOST,)))
    assert main(["devices", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert main(["devices"]) == 0
    table = capsys.readouterr().out

    recommended = cooperates and not has_cuda
    assert report["recommended"] == ("vulkan:0" if recommended else None)
    assert ("ANYGEMM_DEVICE=vulkan:0" in table) == recommended
    assert [it["id"] for it in report["on_request"]] == ["vulkan:0"] * installed
    assert not any("vulkan" in it["id"] for it in report["devices"])
    assert ("Mesa 26" in table) >= installed
    assert (".[vulkan]" in table) == ("vulkan" in report["missing"]) == (not installed)


def test_a_program_that_does_not_name_vulkan_never_imports_slangpy(tmp_path):
    """Where SlangPy is not installed, a stand-in for it is found."""
    (tmp_path / "slangpy.py").write_text("raise SystemExit('it was imported')")
    text = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import anygemm as ag
ag.devices(), ag.random(4, 1)
assert "anygemm.backends.vulkan" not in sys.modules
from anygemm.tools.cli import main
sys.exit(main(["devices"]))
"""
    subprocess.run([sys.executable, "-c", text], check=True, stdout=subprocess.DEVNULL)


def test_the_limits_are_those_that_wgpu_reads(vulkan):
    card = vulkan._backend.card
    adapters = (it.adapter for it in discovery.find("webgpu").backends)
    adapter = next(it for it in adapters if it.info["device"] == card.name)
    limits = adapter.limits
    assert card.vendor == adapter.info["vendor_id"]
    assert card.kind == adapter.info["adapter_type"]
    assert card.workgroup.threads == limits["max-compute-invocations-per-workgroup"]
    assert card.workgroup.shared_bytes == limits["max-compute-workgroup-storage-size"]
    assert card.bindings >= limits["max-storage-buffers-per-shader-stage"]
    assert card.memory >= card.largest_buffer >= limits["max-storage-buffer-binding-size"]
    assert card.subgroup_range[0] <= card.subgroup <= card.subgroup_range[1] <= 128
