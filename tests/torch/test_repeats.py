"""Repeated products of PyTorch's tensors, and their capture in CUDA graphs."""

import gc

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

import anygemm as ag
from anygemm.core.modes import MODES
from anygemm.runtime import arguments
from anygemm.torch import PackedLinear, linear, matmul, reproducible
from tests.support.helpers import assert_close
from tests.support.torch_helpers import everywhere, seeded, torch

#: Clock cycles for which a stream is kept busy: far longer than the host takes to queue the rest.
BUSY = 200_000_000


@pytest.fixture
def checks(monkeypatch):
    """Grows with each call that takes the long way."""
    seen, check = [], arguments.check
    monkeypatch.setattr(arguments, "check", lambda *x, **y: seen.append(1) or check(*x, **y))
    return seen


def close(result, a, b, **epilogue):
    on_host = {name: x.cpu().numpy() for name, x in epilogue.items()}
    assert_close(ag.asarray(result), a.cpu().numpy(), b.cpu().numpy(), **on_host)


@everywhere
def test_other_tensors_of_the_same_kind_are_not_checked_again(place, checks):
    for seed in 1, 4, 7:
        x, w, bias = (seeded(it, seed, place).clone() for it in ((5, 32), (32, 32), 32))
        layer = PackedLinear(ag.pack(w, device=place), bias)
        close(matmul(x, w), x, w)
        close(linear(x, w, bias), x, w.T, bias=bias)
        close(ag.matmul(x, w), x, w)
        close(ag.matmul(x, w, bias=bias, out=torch.empty_like(x)), x, w, bias=bias)
        with torch.no_grad():
            close(layer(x), x, w, bias=bias)
    assert len(checks) == 5
    with pytest.raises(RuntimeError, match="Tensor"):
        matmul(x, ag.pack(w, device=place), out_dtype=x.dtype)


@everywhere
@pytest.mark.parametrize("product", [matmul, ag.matmul])
def test_a_changed_stride_alignment_or_type_is_noticed(place, product):
    whole, w = seeded((64, 128), 1, place), seeded((64, 64), 2, place)
    for dtype in [torch.float32, torch.float16] * 2:
        x, b = whole.to(dtype), w.to(dtype)
        for a in x[:, :64], x[:, 1:65], x[:, 4:68], x[:, 16:80], x[:, ::2], x[:, :64].T:
            close(product(a, b), a, b)
        close(product(torch._neg_view(x[:, :64]), b), -x[:, :64], b)


@everywhere
def test_what_dlpack_refuses_is_still_refused(place):
    x = seeded((8, 8), 1, place)
    for _ in range(2):
        ag.matmul(x, x), ag.matmul(x, x, out=torch.empty_like(x))
    for bad in x.clone().requires_grad_(), x.to_sparse(), x.int():
        with pytest.raises(TypeError):
            ag.matmul(bad, x)
    with pytest.raises(ValueError, match="lazily negated"):
        ag.matmul(x, x, out=torch._neg_view(torch.empty_like(x)))
    before = x.clone()
    close(ag.matmul(x, x, out=x), before, before)


@everywhere
def test_autograd_modes_and_the_profiler_still_see_a_repeated_op(place):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **kwargs or {})

    x, w, seen = seeded((8, 8), 1, place), seeded((8, 8), 2, place).requires_grad_(), []
    with torch.no_grad():
        assert not any(matmul(x, w).requires_grad for _ in range(2))
        with Watching():
            matmul(x, w)
        with torch.autograd.profiler.profile() as profile:
            matmul(x, w)
        assert matmul(x.to("meta"), w.to("meta")).is_meta
        with pytest.raises(NotImplementedError), reproducible():
            matmul(x, w)
    assert seen == ["anygemm.matmul.default"]
    assert "anygemm::matmul" in [event.name for event in profile.function_events]
    for _ in range(2):
        close(*torch.autograd.grad(matmul(x, w).sum(), w), x.T, torch.ones_like(x))


@pytest.mark.parametrize("product", [matmul, ag.matmul])
def test_a_changed_stream_is_noticed(cuda, product):
    x, one = torch.zeros(64, 64, device="cuda").fill_(0), torch.ones(64, 64, device="cuda")
    product(x, one), product(x, one), torch.cuda._sleep(1), torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(BUSY)
        result = torch.from_dlpack(product(x.fill_(2), one))
        assert not side.query()
        assert bool((result == 128).all())


def test_repeated_calls_hold_a_dropped_operand_and_then_let_go(cuda):
    one = torch.ones(64, 64, device="cuda")
    ag.matmul(one, one), gc.collect(), cuda.synchronize()
    before, x = torch.cuda.memory_allocated(), one.clone()
    torch.cuda._sleep(BUSY)
    ag.matmul(x, one)
    del x
    assert torch.cuda.memory_allocated() > before
    torch.cuda.synchronize()
    for _ in range(300):
        ag.matmul(one, one)
    assert torch.cuda.memory_allocated() == before


def captured(work):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work()
    return graph, result


def use_all_idle_memory(cuda):
    """Gives back what the two allocators have idle, and fills what they take anew with NaN."""
    gc.collect(), cuda.empty_cache(), torch.cuda.empty_cache()
    theirs = [torch.full((1 << bits,), torch.nan, device="cuda") for bits in range(8, 23)]
    ours = [ag.asarray(x.cpu().numpy(), device=cuda) for x in theirs for _ in range(3)]
    return theirs + [torch.from_dlpack(x) for x in ours]


@pytest.mark.parametrize("mode", MODES)
def test_products_can_be_captured_and_keep_their_temporaries(cuda, mode):
    def work():
        hidden = linear(x, first, bias, mode=mode)
        return matmul(hidden[:, 1:], second, mode=mode)

    shapes = (32, 20000), (257, 20000), 257, (256, 96)
    dtype = getattr(torch, MODES[mode].usual_dtype)
    x, first, bias, second = (seeded(it, 1, "cuda").to(dtype) for it in shapes)
    assert mode == "exact" or "workspace" in ag.explain(x, first.T, mode=mode)
    work()
    graph, result = captured(work)
    for seed in 2, 3:
        x.copy_(seeded(x.shape, seed, "cuda"))
        expected = work()
        others = use_all_idle_memory(cuda)
        graph.replay()
        assert torch.equal(result, expected)
        assert all(bool(it.isnan().all()) for it in others)


def test_a_backward_pass_can_be_captured(cuda):
    def work():
        return torch.autograd.grad(linear(x, w, mode="exact").sum(), w)[0]

    x, w = seeded((32, 64), 1, "cuda"), seeded((48, 64), 2, "cuda").requires_grad_()
    work()
    graph, gradient = captured(work)
    x.mul_(2)
    graph.replay()
    assert torch.equal(gradient, work())


def test_a_graph_keeps_the_weights_that_a_block_packed_until_it_goes(cuda):
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU()).cuda()
    x = seeded((8, 256), 1, "cuda")
    gc.collect(), cuda.empty_cache()
    before = cuda.memory_used()
    with reproducible("fixed"):
        expected = model(x)
        graph, result = captured(lambda: model(x))
    others = use_all_idle_memory(cuda)
    graph.replay()
    assert torch.equal(result, expected)
    del others
    gc.collect(), cuda.empty_cache()
    assert cuda.memory_used() > before
    del graph
    # The driver tells of the graph's end from a thread of its own.
    assert any(cuda.empty_cache() or cuda.memory_used() == before for _ in range(100_000))


def test_a_weight_cannot_be_packed_during_a_capture(cuda):
    model, x = torch.nn.Linear(64, 64).cuda(), seeded((8, 64), 1, "cuda")
    with reproducible():
        with pytest.raises(ag.DeviceError, match="once before the capture"):
            captured(lambda: model(x + 1))
        close(model(x), x, model.weight.detach().T, bias=model.bias.detach())
