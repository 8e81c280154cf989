"""Which tests are `long`, and the devices that the suite runs on.

A missing device or tool fails its tests, unless it takes hardware.
"""

import functools
import re

import pytest

import anygemm as ag
from anygemm.backends.cuda import cards
from anygemm.runtime import discovery, shortcuts

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--adapter", help="stop unless the first WebGPU adapter has this in its name")


@functools.cache
def _imports_pytorch(path):
    pattern = r"^from tests\.support\.torch_"
    return path.match("test_*.py") and bool(re.search(pattern, path.read_text("utf-8"), re.M))


def pytest_ignore_collect(collection_path, config):
    """The quick suite and Vulkan's run without PyTorch, so cannot even import those modules."""
    chosen = config.option.markexpr
    return (
        ("not long" in chosen or chosen == "vulkan") and _imports_pytorch(collection_path)
    ) or None


def pytest_itemcollected(item):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    on_vulkan = any(chosen.get(it) == "vulkan" for it in ("device", "gpu", "native", "native_gpu"))
    if on_vulkan or "vulkan" in item.fixturenames:
        item.add_marker("vulkan")
    if _imports_pytorch(item.path) or "torch" in item.fixturenames:
        item.add_marker("long")


#: These repeat what other cases show of Vulkan, and a software driver takes minutes over them.
_ONLY_ON_A_CARD = re.compile(
    r"test_storm.*1500|test_any_product.*-([6-9]|\d\d)\]"
    r"|test_streaming.*(past_a_binding|rounded_once|memory_maps).*(fixed|tensor)"
    r"|test_any_search.*-([3-9]|\d\d)\]|neither_batch_nor_packing.*(dot|l2)"
    r"|test_vectors\[vulkan-short|rounded_once.*exact|test_fast.py::test_config.*-(NN|TN, odd)"
)


def pytest_collection_modifyitems(config, items):
    """Vulkan's cases run only when `-m` names them, since SlangPy cannot open Debian 12's Mesa."""
    left_out = [it for it in items if it.get_closest_marker("vulkan")]
    if "vulkan" in config.option.markexpr:
        on_a_card = any(it.accelerated for it in discovery.find("vulkan").backends)
        left_out = [it for it in left_out if not on_a_card and _ONLY_ON_A_CARD.search(it.nodeid)]
    config.hook.pytest_deselected(items=left_out)
    unwanted = set(left_out)
    items[:] = [it for it in items if it not in unwanted]


def pytest_sessionstart(session):
    wanted = session.config.getoption("adapter")
    if wanted and wanted not in (name := _open("webgpu").name):
        raise pytest.UsageError(f"the first WebGPU adapter is {name}, and not {wanted}")


def _named(name):
    return ag.Device(discovery.named(name))


def _minimal():
    """The first adapter with only what WebGPU promises: default limits and no feature."""
    from anygemm.backends.webgpu.device import WebGpu

    return ag.Device(WebGpu(discovery.named("webgpu").adapter, 0, minimal=True))


def _cuda():
    """Only a machine with no NVIDIA driver is excused. A missing extra or an old driver fails."""
    try:
        cards.driver_version()
    except ag.DeviceError as error:
        pytest.skip(str(error))
    return _named("cuda")


#: Every device under test, by the id that it has in a test's name.
DEVICES = {
    "cpu": lambda: _named("cpu"),
    "webgpu": lambda: _named("webgpu"),
    "minimal": _minimal,
    "cuda": _cuda,
    "vulkan": lambda: _named("vulkan"),
}
GPUS = [name for name in DEVICES if name != "cpu"]


@functools.cache
def _open(name):
    return DEVICES[name]()


@pytest.fixture(params=DEVICES)
def device(request):
    return _open(request.param)


@pytest.fixture(params=GPUS)
def gpu(request):
    return _open(request.param)


@pytest.fixture(params=[name for name in DEVICES if name != "minimal"])
def native(request):
    """`device` without the minimal adapter, for tests that a device's limits cannot affect."""
    return _open(request.param)


@pytest.fixture(params=[name for name in GPUS if name != "minimal"])
def native_gpu(request):
    """`gpu` without the minimal adapter."""
    return _open(request.param)


@pytest.fixture
def cuda():
    return _open("cuda")


@pytest.fixture
def vulkan():
    return _open("vulkan")


@pytest.fixture
def minimal():
    return _open("minimal")


@pytest.fixture(autouse=True, scope="session")
def _no_tuning(tmp_path_factory):
    """What the developer has tuned must not choose the suite's kernels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYGEMM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _no_device_setting(monkeypatch):
    monkeypatch.delenv("ANYGEMM_DEVICE", raising=False)


@pytest.fixture(autouse=True)
def _no_shortcuts():
    """A repeated call would pass by what a test patches, and keep an earlier test's device open."""
    shortcuts.known.clear()
