"""Each kernel of fused attention against the CPU, which is tested against the reference."""

import sys

import numpy as np
import pytest

from tests.backends.cpu.test_attention import replay
from tests.support import attention as cases
from tests.support.attention import KINDS, assert_same

if sys.platform == "darwin":
    pytest.skip("there is no NVRTC for macOS", allow_module_level=True)

from anygemm.backends.cuda import attention, compiler, source
from anygemm.backends.cuda.driver import Card

H100 = Card(None, 0, "H100", 90, 132, 227 << 10, 80 << 30, 3350)
RTX_5090 = Card(None, 0, "RTX 5090", 120, 170, 99 << 10, 32 << 30, 1790)
#: By name: the operands' type, the heads, their sizes, and the card whose choice is forced.
SETUPS = {
    "llama": ("bfloat16", (4, 1), (128, 128), H100),
    "small": ("float16", (6, 2), (64, 64), H100),
    "gemma": ("bfloat16", (2, 2), (256, 256), H100),
    "odd": ("float16", (7, 1), (72, 136), H100),
    "mma": ("float16", (4, 2), (128, 128), RTX_5090),
    "deep": ("bfloat16", (2, 1), (320, 40), H100),
    "replay": ("bfloat16", (2, 1), (21, 133), H100),
}


def on_card(gpu, case):
    def run(p, *arrays):
        owners = [None if x is None else cases.owner(x) for x in arrays]
        copies = [x is not None and gpu.upload(_words(x)) for x in owners]
        addresses = [
            copy and copy.buffer.raw.address + x.ctypes.data - owner.ctypes.data
            for x, owner, copy in zip(arrays, owners, copies, strict=True)
        ]

        def workspace(nbytes):
            copies.insert(0, gpu.upload(np.full(nbytes // 4 + 1, np.nan, np.float32)))
            return copies[0].buffer.raw.address, None

        attention.prepare(gpu, p, lambda: 0, workspace)(*map(int, addresses))
        owners[-1][...] = gpu.download(copies[-1]).view(np.uint16)

    return cases.compute(case, run)


def _words(x):
    return np.frombuffer(x.tobytes("A") + bytes(-x.nbytes % 4), np.float32)


@pytest.mark.parametrize("many", [False, True], ids=["few", "many"])
@pytest.mark.parametrize("setup", SETUPS)
def test_each_kernel_gives_the_cpus_bits(cuda, monkeypatch, setup, many):
    (dtype, heads, sizes, card), gpu = SETUPS[setup], cuda._backend
    if gpu.card.capability == 90:
        assert gpu.is_native(dtype)
        choose = attention.choose
        monkeypatch.setattr(attention, "choose", lambda p, _: choose(p, card))
    for queries, keys in [(150, 1200), (70, 45)] if many else [(1, 4700), (3, 300)]:
        for kind in KINDS:
            case = cases.case(kind, dtype, queries, keys, heads=heads, sizes=sizes)
            assert_same(on_card(gpu, case), replay(case), f"{kind}, {queries} x {keys}")


@pytest.mark.parametrize(
    ("kind", "queries", "keys"),
    [("causal", 1700, 4100), ("plain", 200, 4100), ("padded", 1700, 1700), ("sliding", 1700, 1700)],
)
def test_a_long_prompt(cuda, kind, queries, keys):
    case = cases.case(kind, "bfloat16", queries, keys, heads=(4, 1), sizes=(128, 128))
    assert_same(on_card(cuda._backend, case), replay(case, cores=4))


def test_vectors(cuda):
    assert not cases.wrong_vectors(lambda case: on_card(cuda._backend, case))


def test_a_card_that_fails_the_probe_replays(cuda, monkeypatch):
    monkeypatch.setattr(cuda._backend, "is_native", lambda _: False)
    monkeypatch.delattr(attention, "choose")
    case = cases.case("extreme", "float16", 40, 600, sizes=(64, 64))
    assert_same(on_card(cuda._backend, case), replay(case))


@pytest.mark.parametrize(
    ("card", "queries"),
    [
        pytest.param(H100, 99, marks=pytest.mark.long),
        pytest.param(RTX_5090, 1, marks=pytest.mark.long),
        (H100._replace(name="T4", capability=75), 1),
    ],
    ids=lambda it: getattr(it, "name", None),
)
def test_its_kernels_compile(card, queries):
    p = cases.case("biased", "float16", queries, 600).problem()
    for kernel, *_ in attention.plan(p, attention.choose(p, card)).launches:
        text = source.render(kernel, card.capability)
        assert compiler.build(text, compiler.target(card.capability))


def test_memory_grows_with_the_length():
    def workspace(queries, keys):
        p = cases.case("sliding", "float16", 2, 2).problem()
        p = p._replace(queries=queries, keys=keys)
        return attention.plan(p, attention.choose(p, H100)).workspace

    assert workspace(1 << 17, 1 << 17) < 40 << 17
    assert workspace(1, 1 << 17) < 1 << 17
