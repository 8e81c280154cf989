"""`grad=True`: the forward pass keeps its bits, and the backward pass follows the block."""

import pytest

from anygemm.torch import reproducible
from tests.support.torch_helpers import digest, everywhere, seeded, torch

F = torch.nn.functional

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
}


def arguments(shapes, place="cpu", dtype=torch.float32):
    values = (seeded(shape, at, place).to(dtype) for at, shape in enumerate(shapes))
    return [torch.nn.Parameter(x) for x in values]


def gradients(function, given):
    y = function(*given)
    return y, *torch.autograd.grad(y, given, seeded(y.shape, 99).bfloat16().to(y))


@everywhere
@pytest.mark.parametrize(
    ("mode", "dtype", "error"),
    [("exact", torch.float32, 2e-6), ("fixed", torch.float32, 2e-6), ("tensor", torch.half, 2e-3)],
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


def test_a_product_has_second_derivatives():
    def penalty(x, w):
        (slope,) = torch.autograd.grad(F.linear(x, w).square().sum(), x, create_graph=True)
        return slope

    truths = gradients(penalty, arguments([(5, 7), (3, 7)], dtype=torch.float64))
    with reproducible("fixed", grad=True):
        found = gradients(penalty, arguments([(5, 7), (3, 7)]))
    for x, truth in zip(found, truths, strict=True):
        assert (x - truth).norm() < 2e-6 * truth.norm()


@everywhere
def test_backward_outside_the_block_does_not_pass_in_silence(place):
    x, w = arguments([(5, 7), (3, 7)], place)
    with reproducible(grad=True):
        loss = F.linear(x, w).sum()
    with pytest.raises(RuntimeError, match="backward is called in such a block"):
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
