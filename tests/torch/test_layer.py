"""`PackedLinear`: its products, and all the ways in which PyTorch moves, copies and saves it."""

import copy
import gc
import io
import pickle
import weakref

import gguf
import numpy as np
import pytest
import safetensors.torch

import anygemm as ag
from anygemm.core.quantised import ENCODINGS
from anygemm.torch import PackedLinear, linear, reproducible, stored
from tests.support import quantised
from tests.support.torch_helpers import digest, everywhere, seeded, torch

K, N = 256, 24
#: A format or a type, and a mode.
KINDS = pytest.mark.parametrize(
    "kind", ["q4_k exact", "q8_0 fast", "float32 fast", "bfloat16 exact", "float32 fixed"]
)


def make(kind, place="cpu", seed=0):
    """A layer, and the N x K values that it was made from."""
    name, mode = kind.split()
    if name in ENCODINGS:
        blocks = quantised.random_blocks(name, K, N, seed)
        b, values = quantised.stored(name, blocks), quantised.expanded(name, blocks).T.copy()
        values = torch.from_numpy(values)
    else:
        # Values of many sizes, so that `fixed` has to round them.
        values = (seeded((N, K), seed) ** 5).to(getattr(torch, name))
        b = values.T
    bias = torch.nn.Parameter(seeded((N,), seed + 1))
    return PackedLinear(ag.pack(b, mode=mode, device=place), bias), values


def answer(layer, dtype=torch.float32):
    return digest(layer(seeded((3, K), 9, layer.bias.device).to(dtype)))


@everywhere
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("q6_k exact", torch.float32),
        ("q4_0 exact", torch.float16),
        ("mxfp4 tensor", torch.bfloat16),
        ("float32 exact", torch.bfloat16),
        ("float32 fixed", torch.float32),
    ],
)
def test_it_gives_the_bits_of_its_values(kind, dtype, place):
    (layer, values), mode = make(kind, place), kind.split()[1]
    values = values.to(dtype) if layer.packed.format else values
    for shape in (K,), (2, 3, K), (0, K):
        x = seeded(shape, 2).to(dtype)
        wanted = linear(x, values, layer.bias.cpu(), mode=mode, out_dtype=dtype)
        found = layer(x.to(place))
        assert (found.shape, found.dtype, found.device.type) == (wanted.shape, dtype, place)
        assert digest(found) == digest(wanted)


def test_a_weight_on_webgpu_takes_tensors_on_the_cpu():
    layer, _ = make("q4_0 exact", "webgpu")
    layer.load_state_dict(layer.to("cpu", torch.float32).state_dict())
    assert layer.packed.device.id == "webgpu:0"
    assert answer(layer) == answer(make("q4_0 exact")[0])


@everywhere
@pytest.mark.parametrize("kind", ["q4_k exact", "float32 fixed"])
def test_in_a_block(kind, place):
    (layer, _), mode = make(kind), kind.split()[1]
    wanted = answer(layer)
    with reproducible(mode):
        assert answer(copy.deepcopy(layer).to(place)) == wanted
        layer.load_state_dict(layer.state_dict())
        other = "fixed" if mode == "exact" else "exact"
        with reproducible(other), pytest.raises(ValueError, match=f"packed for {mode} mode"):
            answer(layer)
        assert answer(layer) == wanted
        with pytest.raises(ValueError, match="packed for fast mode"):
            answer(make("q4_0 fast")[0])


@everywhere
@KINDS
def test_it_moves_there_and_back(kind, place):
    layer, _ = make(kind)
    packed, wanted = layer.packed, answer(layer)
    assert layer.cpu().packed is packed
    model = torch.nn.Sequential(layer).to(place)
    assert layer.packed.device.id.startswith(place)
    assert answer(layer) == wanted or layer.packed.mode == "fast"
    assert answer(model.cpu()[0]) == wanted


@everywhere
def test_a_cast_spares_a_quantised_weight_and_rounds_another(place):
    layer, _ = make("q4_k exact", place)
    packed = layer.packed
    assert layer.to(torch.bfloat16).half().type(torch.float32).packed is packed
    layer, values = make("float32 exact", place)
    assert layer.to(torch.bfloat16).bias.dtype == torch.bfloat16
    assert digest(layer.state_dict()["weight"]) == digest(values.bfloat16())


def test_a_move_or_a_cast_that_fails_leaves_it_whole():
    layer, _ = make("float32 exact")
    wanted = answer(layer)
    for target in torch.float64, "meta":
        with pytest.raises(TypeError, match=str(target).removeprefix("torch.")):
            layer.to(target)
        assert answer(layer) == wanted


def saved(thing, **options):
    torch.save(thing, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@everywhere
@KINDS
def test_copies_and_pickles(kind, place):
    layer, _ = make(kind, place)
    wanted, shown = answer(layer), repr(layer)
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    assert copies[0].packed is layer.packed
    assert copies[0].bias is not layer.bias
    on_host = saved(layer, weights_only=False, map_location="cpu")
    assert answer(on_host) == answer(make(kind)[0])
    layer.load_state_dict(make(kind, seed=5)[0].state_dict())
    assert answer(layer) != wanted
    assert [(answer(each), repr(each)) for each in copies] == [(wanted, shown)] * 2


@everywhere
@KINDS
def test_a_trip_through_state_dict(kind, place, monkeypatch):
    monkeypatch.setattr(stored, "_ROWS", 100)
    model = torch.nn.Sequential(make(kind, place)[0])
    state = model.state_dict()
    text = safetensors.torch.save(state)
    for loaded in state, saved(state, weights_only=True), safetensors.torch.load(text):
        other = torch.nn.Sequential(make(kind, place, seed=5)[0])
        other.load_state_dict(loaded)
        assert answer(other[0]) == answer(model[0])
        assert safetensors.torch.save(other.state_dict()) == text


@everywhere
@pytest.mark.parametrize("name", ENCODINGS)
def test_a_state_dict_holds_the_blocks_of_gguf(name, place):
    blocks = quantised.random_blocks(name, K, N, wild=True)
    layer = PackedLinear(make("float32 exact", place)[0].packed)
    layer.load_state_dict({f"weight_{name}": torch.from_numpy(blocks.copy())})
    for _ in range(2):
        ((key, weight),) = layer.state_dict().items()
        assert (key, layer.packed.format) == (f"weight_{name}", name)
        np.testing.assert_array_equal(weight.numpy(), blocks, strict=True)
        weight.zero_()


def test_an_ordinary_weight_is_stored_as_nn_linear_stores_it():
    (layer, values), plain = make("bfloat16 exact"), torch.nn.Linear(K, N)
    plain.load_state_dict(layer.state_dict())
    assert torch.equal(plain.weight, values.float())
    layer.load_state_dict(plain.state_dict())
    assert layer.packed.dtype.name == "bfloat16"
    layer.load_state_dict(plain.state_dict(), assign=True)
    assert layer.packed.dtype.name == "float32"


@pytest.mark.parametrize(
    ("state", "hint"),
    [
        ({}, 'Missing key.*"weight_q4_0"'),
        ({"weight_q2_k": torch.zeros(1)}, 'Unexpected key.*"weight_q2_k"'),
        ({"weight_q4_0": torch.zeros(N, 8, 18)}, "takes torch.uint8"),
        ({"weight_q4_0": torch.zeros(N, 7, 18, dtype=torch.uint8)}, r"\[24, 8, 18\]"),
        ({"weight": torch.zeros(K, N)}, r"\[24, 256\]"),
        ({"weight": np.zeros((N, K))}, "not a tensor"),
    ],
)
def test_a_wrong_state_is_refused(state, hint):
    layer = PackedLinear(packed := make("q4_0 exact")[0].packed)
    with pytest.raises(RuntimeError, match=hint):
        layer.load_state_dict(state)
    assert layer.packed is packed


def test_it_keeps_no_other_copy_of_the_weight():
    layer, _ = make("float32 exact")
    old, state = weakref.ref(layer.packed), layer.state_dict()
    answer(layer)
    layer.load_state_dict(state)
    wanted, weight = answer(layer), weakref.ref(state["weight"].zero_())
    del state
    gc.collect()
    assert (old(), weight(), answer(layer)) == (None, None, wanted)
    assert [x.shape for x in (*layer.parameters(), *layer.buffers())] == [(N,)]


@everywhere
@KINDS
def test_gradients(kind, place):
    layer, values = make(kind, place)
    x, grad = seeded((2, 3, K), 2, place).requires_grad_(), seeded((2, 3, N), 3, place)
    y, bias = layer(x), layer.bias
    del layer
    y.backward(grad)
    torch.testing.assert_close(x.grad, grad @ values.to(place).float(), atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(bias.grad, grad.sum((0, 1)))


@everywhere
def test_it_compiles_whole_and_follows_a_new_weight(place):
    layer, _ = make("q4_0 exact", place)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    x = seeded((3, K), 2, place).requires_grad_()
    for seed in 5, 6:
        layer.load_state_dict(make("q8_0 exact", seed=seed)[0].state_dict())
        found, wanted = compiled(x), layer(x)
        assert torch.equal(found, wanted)
        assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (found, wanted)))
    with pytest.raises(NotImplementedError, match="cannot leave"):
        torch.export.export(layer, (x,))


def test_it_runs_on_the_callers_stream(cuda):
    layer, _ = make("q4_0 exact", "cuda")
    wanted, source = answer(layer), seeded((3, K), 9, "cuda")
    x = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert digest(layer(x.copy_(source))) == wanted


@KINDS
def test_it_can_be_captured_in_a_graph(cuda, kind):
    layer, x = make(kind, "cuda")[0].requires_grad_(False), seeded((3, K), 1, "cuda")
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x)
    x.copy_(seeded((3, K), 9, "cuda"))
    graph.replay()
    assert digest(y) == answer(layer)


def test_a_bias_of_any_kind():
    packed = make("q4_0 exact")[0].packed
    parameter = torch.nn.Parameter(torch.ones(N))
    assert PackedLinear(packed, parameter).bias is parameter
    in_file = gguf.ReaderTensor(
        "bias", quantised.kind("f32"), np.array([N]), N, 4 * N, 0, np.ones(N, "f4"), None
    )
    for bias in in_file, [1] * N, np.ones(N, ">f2"), ag.asarray([1] * N), torch.ones(N):
        layer = PackedLinear(packed, bias)
        assert (layer(torch.zeros(K)).tolist(), layer.bias.requires_grad) == ([1] * N, False)


def test_a_lazy_negation_counts():
    layer, x = make("q4_0 exact")[0].requires_grad_(False), seeded((3, K), 1)
    assert torch.equal(layer(torch._neg_view(x)), layer(-x))


def test_mistakes():
    layer, values = make("q4_0 exact")
    with pytest.raises(TypeError, match=r"ag\.pack\("):
        PackedLinear(values)
    with pytest.raises(ValueError, match=r"needs \(24,\)"):
        PackedLinear(layer.packed, torch.zeros(K))
    with pytest.raises(ValueError, match=r"\(3, 24\) by b of shape \(256, 24\)"):
        layer(torch.zeros(3, N))
    with pytest.raises(TypeError, match="int64"):
        layer(torch.zeros(3, K, dtype=torch.int64))
