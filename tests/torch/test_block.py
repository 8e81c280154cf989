"""The custom ops, and the rules of a `reproducible` block."""

import math
import warnings

import pytest

import anygemm as ag
from anygemm.spec import reference
from anygemm.torch import attention, linear, matmul, reproducible
from tests.support.torch_helpers import digest, everywhere, seeded, torch

F = torch.nn.functional
SHAPES = [
    ((5,), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((2, 4, 5), (5, 3)),
    ((2, 1, 4, 5), (3, 5, 2)),
    ((0, 5), (5, 3)),
    ((4, 0), (0, 3)),
]


def expected(a, b, mode, **keywords):
    a, b = (x.detach().cpu().numpy() for x in (a, b))
    return ag.digest(reference.matmul(a, b, mode=mode, **keywords))


@everywhere
@pytest.mark.parametrize("mode", ["exact", "fixed"])
def test_ops_give_the_reference_bits(mode, place):
    x, weight = seeded((9, 71), 1, place)[1:, 3:], seeded((20, 68), 2, place)
    bias = seeded((20,), 3, place)
    assert digest(matmul(x, weight.T, mode=mode)) == expected(x, weight.T, mode)
    y = linear(x, weight, bias, mode=mode)
    assert digest(y) == expected(x, weight.T, mode, bias=bias.cpu().numpy())
    narrow = linear(x, weight, bias, mode=mode, out_dtype=torch.bfloat16)
    assert digest(narrow) == digest(y.bfloat16())


@everywhere
@pytest.mark.parametrize("out_dtype", [torch.float16, torch.float32])
def test_ops_in_tensor_mode_and_their_gradients(out_dtype, place):
    inputs = [
        seeded(shape, 1, place).half().requires_grad_() for shape in [(9, 68), (20, 68), (20,)]
    ]
    x, weight, bias = inputs
    y = linear(*inputs, mode="tensor", out_dtype=out_dtype)
    stored = str(out_dtype).removeprefix("torch.")
    terms = {"bias": bias.detach().cpu().numpy(), "out_dtype": stored}
    assert digest(y.detach()) == expected(x, weight.T, "tensor", **terms)
    grad = seeded((9, 20), 2, place).to(out_dtype)
    found = torch.autograd.grad(y, inputs, grad)
    # A float32 gradient cannot be an operand of `tensor`.
    mode = "tensor" if out_dtype == torch.float16 else "exact"
    assert digest(found[0]) == expected(grad, weight, mode, out_dtype="float16")
    assert digest(found[1].T) == expected(x.T, grad, mode, out_dtype="float16")
    torch.testing.assert_close(found[2], grad.float().sum(0).half())
    with pytest.raises(TypeError, match="both float16 or both bfloat16"):
        matmul(x.float(), weight.T, mode="tensor")


@everywhere
@pytest.mark.parametrize("shapes", SHAPES)
def test_values_and_gradients_match_pytorch(shapes, place):
    a, b = (seeded(shape, 1, place).requires_grad_() for shape in shapes)
    ours, theirs = matmul(a, b, mode="exact"), a @ b
    grad = seeded(tuple(theirs.shape), 2, place)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, (a, b), grad) for y in (ours, theirs)))


def test_linear_has_first_and_second_derivatives():
    inputs = [seeded(shape, 1).double().requires_grad_() for shape in [(2, 2, 3), (4, 3), (4,)]]
    assert torch.autograd.gradcheck(linear, inputs)
    assert torch.autograd.gradgradcheck(linear, inputs)


@everywhere
def test_opcheck_and_compile(place):
    x, w, bias = (seeded(shape, 1, place).requires_grad_() for shape in [(2, 4, 5), (5, 5), (5,)])
    for op, arguments in [
        (torch.ops.anygemm.matmul, (x, w, "fixed", torch.bfloat16)),
        (torch.ops.anygemm.linear, (x, w, bias, "exact", None)),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}

    def layers(x):
        return matmul(linear(x, w, bias, mode="exact").relu(), w, mode="fixed")

    compiled = torch.compile(layers, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x), layers(x))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
def test_work_follows_the_current_stream():
    x = seeded((64, 64), 1, "cuda")
    with reproducible():
        wanted = digest((x @ x).exp())
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        late.copy_(x)
        with reproducible():
            assert digest((late @ late).exp()) == wanted


def test_mistakes_are_named():
    x = torch.ones(2, 3)
    with pytest.raises(ValueError, match=r"\(2, 3\) by b of shape \(2, 3\)"):
        matmul(x, x)
    with pytest.raises(TypeError, match="int64"):
        linear(x.long(), x.long())
    with pytest.raises(IndexError), reproducible():
        x.sum(2)
    with pytest.raises(ValueError, match="'exact' or 'fixed'"), reproducible("fast"):
        pass


@everywhere
def test_weights_take_the_mode_and_activations_take_exact(place):
    x, y = seeded((6, 40), 1, place), seeded((40, 40), 2, place)
    weight = torch.nn.Parameter(y.clone())
    with reproducible("fixed"):
        found = [x @ y, x @ weight, x @ weight.T, F.linear(x, y), torch.addmm(x, x, weight, beta=2)]
    assert [digest(z) for z in found] == [
        expected(x, y, "exact"),
        expected(x, y, "fixed"),
        expected(x, y.T, "fixed"),
        expected(x, y.T, "fixed"),
        expected(x, y, "fixed", c=x.cpu().numpy(), beta=2.0),
    ]


@everywhere
@pytest.mark.parametrize("kind", ["plain", "causal", "bool", "float", "groups"])
def test_attention_matches_pytorch_in_any_chunks(kind, place, monkeypatch):
    q = seeded((2, 4, 9, 8), 1)
    k, v = (seeded((2, 2 if kind == "groups" else 4, 11, 8), seed) for seed in (2, 3))
    mask = {"bool": seeded((2, 1, 9, 11), 4) > 0, "float": seeded((1, 11), 4)}.get(kind)
    if kind == "bool":
        mask[0, 0, 3] = False
    options = {"is_causal": kind == "causal", "enable_gqa": kind == "groups", "scale": 0.3}
    there = [x if x is None else x.to(place) for x in (q, k, v, mask)]
    with reproducible():
        whole = F.scaled_dot_product_attention(*there, **options)
        monkeypatch.setattr(attention, "_MOST_SCORES", 200)
        assert torch.equal(F.scaled_dot_product_attention(*there, **options), whole)
    torch.testing.assert_close(
        whole.cpu(), F.scaled_dot_product_attention(q, k, v, mask, **options)
    )


@everywhere
@pytest.mark.parametrize("heads", [(6, 2), (2, 6), (3, 2)], ids=str)
def test_keys_and_values_have_their_own_numbers_of_heads(heads, place):
    q, k, v = (seeded((2, count, 5, 8), seed) for seed, count in enumerate((6, *heads)))
    with reproducible():
        y = F.scaled_dot_product_attention(q.to(place), k.to(place), v.to(place), enable_gqa=True)
        with pytest.raises(RuntimeError, match="6 query heads cannot share 4"):
            F.scaled_dot_product_attention(q, k, q[:, :4], enable_gqa=True)
    torch.testing.assert_close(y.cpu(), F.scaled_dot_product_attention(q, k, v, enable_gqa=True))


@everywhere
@pytest.mark.parametrize("mode", ["exact", "fixed"])
@pytest.mark.parametrize("beta", [1, 2, 0])
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("addmm", [(2, 4), (2, 3), (3, 4)]),
        ("addmm", [(4,), (2, 3), (3, 4)]),
        ("baddbmm", [(5, 2, 4), (5, 2, 3), (5, 3, 4)]),
        ("addmv", [(2,), (2, 3), (3,)]),
    ],
    ids=str,
)
def test_an_alpha_of_zero_reads_no_operand(op, shapes, beta, mode, place):
    c = seeded(shapes[0], 1, place)
    a, b = (torch.full(shape, torch.nan, device=place) for shape in shapes[1:])
    with reproducible(mode):
        y = getattr(torch, op)(c, a, torch.nn.Parameter(b), alpha=0, beta=beta)
        with pytest.raises(ValueError, match="cannot multiply"):
            getattr(torch, op)(c, a[..., :2], b, alpha=0)
    assert torch.equal(y, (beta * c).expand((a @ b).shape))


@everywhere
def test_a_lazy_negation_is_not_ignored(place):
    x = torch.tensor([[1 + 2j, 3 + 4j]], device=place).conj().imag
    ones = torch.ones(2, 1, device=place)
    with reproducible():
        found = [x @ ones, torch.mm(x, ones), F.linear(ones.T, x), x.sum(), x.min() * 1.5]
    found += [matmul(x, ones), linear(ones.T, x)]
    assert [y.item() for y in found] == [-6] * 7


@everywhere
def test_what_pytorch_may_fuse_is_rounded_twice(place):
    x, y = seeded((999,), 1, place), seeded((999,), 2, place)
    with reproducible():
        found = torch.add(x, y, alpha=0.3), x.clone().sub_(y, alpha=0.3)
        into = torch.exp(x, out=x.new_empty(0))
        assert torch.equal(into, x.clone().exp_())
        assert digest(torch.tensor([-0.0], device=place).relu()) == digest(torch.zeros(1))
        assert torch.ones(99, device=place).topk(2).indices.tolist() == [0, 1]
    assert [digest(z) for z in found] == [digest(x + y * 0.3), digest(x - y * 0.3)]


@everywhere
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_abs_and_neg_have_one_definition(dtype, place):
    real = torch.finfo(dtype)
    parts = [0.0, -0.0, 3.0, -4.0, real.tiny / 4, real.max / 2, torch.inf, torch.nan]
    edges = torch.cartesian_prod(*[torch.tensor(parts, dtype=dtype.to_real())] * 2)
    pairs = seeded((999, 2), 1).to(dtype.to_real())
    z, edge = (torch.view_as_complex(x).to(place) for x in (pairs, edges))
    with reproducible():
        size, at_edges, negative = z.abs(), edge.abs(), -edge
        assert z[0].abs() == size[0]
    root = [math.sqrt(x * x + y * y) for x, y in pairs.tolist()]
    assert digest(size) == digest(torch.tensor(root, dtype=dtype.to_real()))
    torch.testing.assert_close(
        at_edges.cpu(), edge.cpu().abs(), rtol=2 * real.eps, atol=0, equal_nan=True
    )
    negative = torch.view_as_real(negative).cpu()
    assert digest(negative.nan_to_num()) == digest((-edges).nan_to_num())


@everywhere
def test_a_linspace_of_integers_is_in_float64(place):
    for start, end, steps in [(0, 10**9, 7), (-5, 2**40 + 1, 1000), (9.9, -3.5, 4), (3, 8, 1)]:
        with reproducible():
            y = torch.linspace(start, end, steps, dtype=torch.int64, device=place)
        assert torch.equal(y.cpu(), torch.linspace(start, end, steps, dtype=torch.int64))


def test_integers_are_left_alone():
    n = torch.arange(6).view(2, 3)
    ops = [torch.sum, lambda n: n @ n.T, lambda n: n**2, lambda n: n // 2, lambda n: 1 - n]
    ops += [lambda n: n.cumsum(1), lambda n: (n > 2).sum(1), lambda n: n.max(1).values]
    for op in ops:
        with reproducible():
            found = op(n)
        torch.testing.assert_close(found, op(n))


@pytest.mark.parametrize(
    ("op", "name"),
    [
        (torch.linalg.svdvals, "svd"),
        (lambda x: x.double().igamma(x), "igamma.default on torch.float32 and torch.float64"),
        (lambda x: x.igamma_(x), "igamma_"),
        (lambda x: x.cfloat() / x.cfloat(), "div"),
        (lambda x: matmul(x, x), "anygemm.matmul"),
    ],
)
def test_strict_names_what_is_not_portable(op, name):
    with pytest.raises(NotImplementedError, match=name), reproducible():
        op(torch.ones(2, 2))


@pytest.mark.parametrize(
    ("op", "name"),
    [
        (lambda x: torch.logspace(0, 3, 9, dtype=torch.int64), "logspace"),
        (lambda x: F.interpolate(x.byte()[None, None], 3, mode="bilinear"), "bilinear"),
    ],
)
def test_integer_ops_that_compute_in_floats_run_with_a_warning(op, name):
    x = torch.arange(4.0).view(2, 2)
    with pytest.warns(RuntimeWarning, match=name), reproducible():
        found = op(x)
    assert torch.equal(found, op(x))


def test_without_strict_each_op_warns_once():
    x = torch.ones(3)
    with warnings.catch_warnings(record=True) as caught, reproducible(strict=False):
        warnings.simplefilter("always")
        for _ in range(2):
            assert (x.igamma(x) + x.igammac(x)).tolist() == pytest.approx([1, 1, 1])
    assert [str(w.message).split()[0] for w in caught] == [
        "aten.igamma.default",
        "aten.igammac.default",
    ]


def test_flushed_subnormals_are_refused():
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush")
    try:
        with pytest.raises(ag.DeviceError, match="set_flush_denormal"), reproducible():
            pass
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    "work",
    [
        lambda: torch.sum(torch.full((1, 4), 3e4).half(), 1, out=torch.empty(1)),
        lambda: torch.tensor([0]).add(torch.tensor([100], dtype=torch.int8), alpha=3),
        lambda: torch.div(1, 2),
        lambda: torch.tensor(1.0).topk(1).values,
    ],
    ids=["sum into a wider out", "integer alpha", "two scalars", "0-d topk"],
)
def test_odd_forms_give_pytorchs_value(work):
    with reproducible():
        result = work()
    assert torch.equal(result, work())


def test_mistakes_that_pytorch_refuses_are_refused():
    x = torch.ones(1, 1, 4, 4)
    with reproducible():
        with pytest.raises(RuntimeError, match="attn_mask"):
            F.scaled_dot_product_attention(x, x, x, torch.ones(4, 4, dtype=torch.int64))
        with pytest.raises(RuntimeError, match="weight and bias"):
            F.layer_norm(x, (4,), torch.ones(1))


def test_forward_mode_is_refused_and_not_zero():
    x = torch.ones(2, 2)
    with (
        torch.autograd.forward_ad.dual_level(),
        pytest.raises(NotImplementedError, match="forward"),
    ):
        matmul(x, x)
