"""`grad=True`: the forward pass keeps its bits, and the backward pass follows the block."""

import threading

import pytest

from anygemm.torch import autograd, dropped_attention, reproducible
from anygemm.torch.derivatives import DERIVATIVES
from tests.support.torch_helpers import digest, everywhere, seeded, torch

F = torch.nn.functional
attend = F.scaled_dot_product_attention

#: A function, and the shapes of its arguments, which are all Parameters.
CASES = {
    "linear": (F.linear, (2, 5, 7), (3, 7), (3,)),
    "linear of a vector": (F.linear, (7,), (3, 7)),
    "linear by a vector": (F.linear, (5, 7), (7,)),
    "linear of a transposed batch": (lambda x, *w: F.linear(x.mT, *w), (2, 7, 5), (3, 7), (3,)),
    "mm": (torch.mm, (5, 7), (7, 3)),
    "addmm": (lambda *x: torch.addmm(*x, alpha=0.5, beta=3), (3,), (5, 7), (7, 3)),
    "matmul by a view": (lambda a, b: a @ b.T, (2, 5, 7), (3, 7)),
    "matmul by an activation": (lambda a, b: a @ (b * 2), (2, 5, 7), (7, 3)),
    "matmul that broadcasts": (torch.matmul, (2, 1, 5, 7), (4, 7, 3)),
    "matmul of a vector": (torch.matmul, (7,), (2, 7, 3)),
    "matmul by a vector": (torch.matmul, (2, 5, 7), (7,)),
    "matmul of two vectors": (torch.matmul, (7,), (7,)),
    "matmul of nothing": (torch.matmul, (2, 0, 7), (7, 3)),
    "einsum": (lambda a, b: torch.einsum("bik,bjk->bij", a, b), (2, 5, 7), (2, 3, 7)),
    "activations": (lambda x: F.gelu(x * 4) + F.silu(x * 4) + x.tanh() + x.sigmoid().relu(), (99,)),
    "gelu with tanh": (lambda x: F.gelu(x * 4, approximate="tanh"), (99,)),
    "softmax": (lambda x: x.softmax(0) * x.log_softmax(-1), (9, 1100)),
    "slices": (lambda x: x[1::2, 3], (5, 7)),
    "masked scatter": (lambda x, y: x.masked_scatter(classes(x, 7) > 2, y), (2, 7), (3, 4)),
    "leaky slopes": (lambda x: F.rrelu(x) + F.threshold(x, 0.25, 2), (99,)),
    "cumprod": (lambda x: (x + 0.75).relu().cumprod(0) + x.clone().cumprod_(-1), (11, 7)),
    "cumprod of one": (lambda x: x.cumprod(1) + x[0, 0].cumprod(0), (3, 1)),
    "renorm": (lambda x: x.renorm(2, 0, 1.5) + x.clone().renorm_(3, 1, 1), (5, 7)),
    "loss": (lambda x: F.cross_entropy(x, classes(x, 5), ignore_index=2), (5, 7)),
    "loss of one": (lambda x: F.cross_entropy(x, classes(x, 1)[0]), (7,)),
    "weighted losses": (
        lambda x: F.nll_loss(x, classes(x, 6).view(2, 3), x[0, :, 0].detach(), reduction="none"),
        (2, 7, 3),
    ),
    "layer norm": (lambda x, *w: F.layer_norm(x, (3, 7), *w), (2, 5, 3, 7), (3, 7), (3, 7)),
    "layer norm of one row": (lambda x, w: F.layer_norm(x, (9,), w), (9,), (9,)),
    "bare layer norm": (lambda x: F.layer_norm(x.T, (9,)), (9, 4)),
    "native norm": (lambda x, *w: torch.native_layer_norm(x, [7], *w, 0.1)[0], (5, 7), (7,), (7,)),
    "rms norm": (lambda x, w: F.rms_norm(x, (7,), w, 0.01), (2, 5, 7), (7,)),
    "attention": (attend, (2, 3, 5, 8), (2, 3, 6, 8), (2, 3, 6, 4)),
    "causal attention": (lambda *x: attend(*x, is_causal=True, scale=2), *[(2, 3, 9, 8)] * 3),
    "biased attention": (attend, (2, 3, 5, 8), (1, 3, 6, 8), (2, 1, 6, 8), (3, 1, 6)),
    "masked attention": (lambda *x: attend(*x, classes(x[0], 5) > 1), *[(2, 5, 8)] * 3),
    "grouped attention": (
        lambda *x: attend(*x, enable_gqa=True),
        (2, 6, 5, 8),
        *[(2, 2, 5, 8)] * 2,
    ),
}


def classes(like, count):
    return torch.arange(count, device=like.device)


def arguments(shapes, place="cpu", dtype=torch.float32):
    values = (seeded(shape, at, place).to(dtype) for at, shape in enumerate(shapes))
    return [torch.nn.Parameter(x) for x in values]


def gradients(function, given):
    y = function(*given)
    return y, *torch.autograd.grad(y, given, seeded(y.shape, 99).bfloat16().to(y))


@everywhere
@pytest.mark.parametrize(
    ("mode", "dtype", "error"),
    [
        ("exact", torch.float32, 2e-6),
        ("fixed", torch.float32, 2e-6),
        ("tensor", torch.float16, 2e-3),
        ("exact", torch.float64, 1e-11),
    ],
)
@pytest.mark.parametrize("case", CASES)
def test_gradients_are_right_and_the_forward_pass_keeps_its_bits(case, mode, dtype, error, place):
    function, *shapes = CASES[case]
    given = arguments(shapes, place, dtype)
    truths = gradients(function, [x.detach().cpu().double().requires_grad_() for x in given])
    with reproducible(mode):
        inferred = function(*given)
    with reproducible(mode, grad=True):
        found = gradients(function, given)
        on_the_cpu = gradients(function, arguments(shapes, "cpu", dtype))
        with torch.no_grad():
            assert digest(function(*given)) == digest(found[0]) == digest(inferred)
    for x, same, truth in zip(found, on_the_cpu, truths, strict=True):
        assert (x.dtype, x.shape, digest(x)) == (dtype, truth.shape, digest(same))
        assert (x.cpu() - truth).norm() <= error * truth.norm()


@everywhere
@pytest.mark.parametrize("outputs", [3, 20_000])
def test_a_frozen_weight_or_a_recorded_backward_pass_changes_no_bit(outputs, place):
    def slope(frozen=False, **options):
        x, weight = arguments([(5, 7), (outputs, 7)], place)
        with reproducible("fixed", grad=True):
            y = F.linear(x, weight.requires_grad_(not frozen))
            return digest(*torch.autograd.grad(y, x, seeded(y.shape, 9, place), **options))

    assert slope() == slope(frozen=True) == slope(create_graph=True)


@everywhere
def test_fixed_keeps_the_tiny_gradients_of_a_vocabulary(place):
    x, weight = (torch.nn.Parameter(torch.ones(rows, 2, device=place)) for rows in (1, 20_001))
    grad = torch.full((1, 20_001), 2.0**-25, device=place)
    grad[0, -1] = -1
    with reproducible("fixed", grad=True):
        F.linear(x, weight).backward(grad)
    assert x.grad.tolist() == [[20_000 * 2.0**-25 - 1] * 2]


@pytest.mark.parametrize(("outputs", "error"), [(3, 2e-6), (20_000, 20_000**0.5 * 2**-24)])
def test_a_product_has_second_derivatives(outputs, error):
    def penalty(x, w):
        (slope,) = torch.autograd.grad(F.linear(x, w).square().sum(), x, create_graph=True)
        return slope

    truths = gradients(penalty, arguments([(5, 7), (outputs, 7)], dtype=torch.float64))
    with reproducible("fixed", grad=True):
        found = gradients(penalty, arguments([(5, 7), (outputs, 7)]))
    for x, truth in zip(found, truths, strict=True):
        assert (x - truth).norm() < error * truth.norm()


@everywhere
def test_backward_outside_the_block_does_not_pass_in_silence(place):
    x, w = arguments([(5, 7), (3, 7)], place)
    with reproducible(grad=True):
        losses = F.linear(x, w)[0, 0], x.tanh().mean(), F.layer_norm(x, [7])[0, 0]
    for loss in losses:
        with pytest.raises(RuntimeError, match="backward is called in such a block"):
            loss.backward()
    with reproducible("fixed", grad=True):
        loss = F.linear(x, w).sum()
    with reproducible("exact", grad=True), pytest.raises(RuntimeError, match="'fixed', grad"):
        loss.backward()
    with reproducible(grad=True, strict=False):
        loss = F.linear(x, w).sum()
    with pytest.warns(RuntimeWarning, match="backward is called in such a block"):
        loss.backward()
    assert torch.allclose(w.grad, x.sum(0).expand(3, 7), atol=1e-6)


def test_blocks_with_and_without_gradients_nest():
    x, w = arguments([(5, 7), (3, 7)])
    with reproducible():
        with reproducible(grad=True):
            with reproducible():
                assert not F.linear(x, w).requires_grad
            F.linear(x, w).sum().backward()
        assert not F.linear(x, w).requires_grad
    assert torch.allclose(w.grad, x.sum(0).expand(3, 7), atol=1e-6)
    assert torch.autograd.is_multithreading_enabled()
    assert "Addmm" in F.linear(x, w, w[:, 0]).grad_fn.name()
    with torch.no_grad(), reproducible(grad=True):
        assert not F.linear(x, w).requires_grad


@everywhere
@pytest.mark.parametrize("seed", [1, [1, 2]], ids=str)
def test_attention_with_dropout_has_the_gradients_of_its_parts(seed, place, monkeypatch):
    def parts(q, k, v, mask):
        return F.dropout((q @ k.mT / 2 + mask).softmax(-1), 0.3) @ v

    def run(function):
        with reproducible(seed=seed, grad=True):
            return gradients(function, arguments([(2, 3, 6, 4)] * 3 + [(6, 6)], place))

    whole = run(lambda *x: attend(*x, dropout_p=0.3))
    for x, truth in zip(whole, run(parts), strict=True):
        assert (x - truth).norm() < 1e-6 * truth.norm()
    monkeypatch.setattr(dropped_attention, "_MOST_SCORES", 80)
    in_pieces = run(lambda *x: attend(*x, dropout_p=0.3))
    assert list(map(digest, in_pieces)) == list(map(digest, whole))


@everywhere
def test_a_query_that_sees_only_one_key_gets_no_gradient(place):
    given = arguments([(2, 1, 300), (2, 4, 300), (2, 4, 300)], place)
    with reproducible(grad=True):
        _, of_query, of_key, _ = gradients(lambda *x: attend(*x, is_causal=True), given)
    assert not of_query.any()
    assert not of_key.any()


def test_rrelus_gradient_is_the_slope_that_it_drew():
    (x,) = arguments([(99,)])
    with reproducible(seed=1, grad=True):
        y = F.rrelu(x, training=True)
        y.sum().backward()
    assert torch.equal(x.grad * x, y)
    assert len(x.grad.unique()) > 30


@everywhere
def test_the_backward_pass_runs_on_the_blocks_thread(place):
    (x,), threads = arguments([(3,)], place), []
    x.register_hook(lambda _: threads.append(threading.get_ident()))
    with reproducible(grad=True):
        x.exp().sum().backward()
        with pytest.raises(NotImplementedError, match="multi_margin_loss_backward"):
            F.multi_margin_loss(x[None], classes(x, 1)).backward()
    assert threads == [threading.get_ident()]


@pytest.mark.parametrize("function", [lambda x: attend(x, x, x), lambda x: F.layer_norm(x, [4])])
def test_a_second_derivative_that_is_not_defined_is_refused(function):
    (x,) = arguments([(3, 4)])
    with reproducible(grad=True), pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(function(x).sum(), x, create_graph=True)


def test_autograd_takes_apart_no_op_that_has_a_rule_of_its_own():
    """Its forward pass could then have other bits with gradients than without."""
    whole = {func for func, rules in autograd.composite_ops() if not all(x.inside for x in rules)}
    # These only call another overload, or are never differentiated.
    aliases = {"max", "min", "silu_backward", "_use_cudnn_rnn_flatten_weight"}
    others = whole - DERIVATIVES.keys()
    named = {
        func for func in others if "Dimname" in str(func._schema) or "str" in str(func._schema)
    }
    assert {func.overloadpacket.__name__ for func in others - named} <= aliases
