"""The back end for `torch.compile` gives a block's bits, at the first call and at those after."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import anygemm as ag
from anygemm.torch import PackedLinear, reproducible, rows
from anygemm.torch.block import Block
from tests.support.torch_helpers import digest, everywhere, seeded, torch

F = torch.nn.functional
MODES = ["tensor", "exact", "fixed"]
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def compiled(function, mode="tensor", **keywords):
    return torch.compile(function, backend="anygemm", options={"mode": mode}, **keywords)


def described(values):
    leaves = torch.utils._pytree.tree_leaves(values)
    return [(x.dtype, x.shape, digest(x)) if torch.is_tensor(x) else x for x in leaves]


def agrees(function, make, mode="tensor", turns=3, **keywords):
    """Compares results and inputs, which `make` gives anew for each turn."""
    quick = compiled(function, mode, **keywords)
    for turn in range(turns):
        ours, theirs = make(turn), make(turn)
        with reproducible(mode):
            wanted = function(*theirs)
        assert described([quick(*ours), ours]) == described([wanted, theirs]), turn
    return quick


@pytest.fixture
def launches(monkeypatch):
    """Gains an item for each formula that is run, and "op" for each op that a block sees."""
    found, prepare, dispatch = [], rows.prepare, Block._follow

    def counted(formula, *layouts):
        run = prepare(formula, *layouts)
        return lambda *values: found.append(formula) or run(*values)

    monkeypatch.setattr(rows, "prepare", counted)
    monkeypatch.setattr(rows, "_known", {})
    monkeypatch.setattr(Block, "_follow", lambda *args: found.append("op") or dispatch(*args))
    return found


def add_and_norm(x, y, weight):
    residual = x + y
    wide = residual.float()
    normal = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
    return weight * normal.to(x.dtype), residual


def rotate(x, cos, sin):
    x = x.view(2, 5, 3, 8).transpose(1, 2)
    return x * cos[:, :8] + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin[:, :8]


@everywhere
@pytest.mark.parametrize("mode", ["tensor", "exact"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (add_and_norm, [(2, 5, 24), (2, 5, 24), (24,)]),
        (rotate, [(2, 5, 24), (5, 24), (5, 24)]),
        (lambda gate, up: F.silu(gate) * up, [(7, 40), (7, 40)]),
        (lambda x, y: (x * 0.37 + y).softmax(-1).half(), [(3, 4, 33), (4, 33)]),
    ],
    ids=["norm", "rotary", "gate", "softmax"],
)
def test_a_chain_is_one_kernel_that_rounds_as_the_block(function, shapes, mode, place, launches):
    def make(turn):
        return [seeded(x, 9 * turn + at, place).bfloat16() for at, x in enumerate(shapes)]

    quick = agrees(function, make, mode)
    launches.clear()
    quick(*make(5))
    assert len(launches) == 1


def random_function(seed):
    """A chain of ops on 4 x 6 x 8 values, with views, broadcasts, joins and writes among them."""
    rng = random.Random(seed)
    steps = [
        lambda x, y: x + y,
        lambda x, y: x * y.flip(0),
        lambda x, y: x - y[:1],
        lambda x, y: x * y[..., 3:4],
        lambda x, y: (x * 0.7).tanh(),
        lambda x, y: -x.half(),
        lambda x, y: x.float() / 3,
        lambda x, y: x.bfloat16(),
        lambda x, y: x.softmax(-1),
        lambda x, y: x.softmax(1),
        lambda x, y: x - y.mean(-1, keepdim=True),
        lambda x, y: x + y.mean(0),
        lambda x, y: x + y[..., :5].sum(-1, keepdim=True).tanh(),
        lambda x, y: x + y.reshape(8, 3, 8).mean(-1).reshape(4, 6, 1),
        lambda x, y: x.reshape(8, 6, 4).transpose(0, 2),
        lambda x, y: x.transpose(0, 1).reshape(4, 6, 8),
        lambda x, y: x.reshape(-1)[5:37].reshape(4, 1, 8) + y,
        lambda x, y: torch.cat([x[..., 4:], y[..., ::2]], -1),
        lambda x, y: torch.cat([y[:, 3:], x[:, :3]], 1),
        lambda x, y: torch.cat([x, y])[2:6],
        lambda x, y: torch.stack([x[..., :4], y[..., 4:]], -1).flatten(-2),
        lambda x, y: x[..., :1].expand(4, 6, 8).clone().softmax(-1) * y,
        lambda x, y: F.layer_norm(x, (8,)),
        lambda x, y: x.clone().mul_(0.5),
        lambda x, y: x.mul_(0.5),
        lambda x, y: (x[1].copy_(y[2].clone()), x)[1],
    ]
    plan = [(rng.choice(steps), rng.randrange(3), rng.randrange(6)) for _ in range(14)]
    kept = rng.sample(range(16), 3)

    def function(x, y):
        values = [x, y]
        for step, first, second in plan:
            values.append(step(values[-1 - first % len(values)], values[-1 - second % len(values)]))
        return [values[-1], *[values[at] for at in kept]]

    return function


@everywhere
@pytest.mark.parametrize("seed", range(8))
def test_random_chains_agree(seed, place):
    def make(turn):
        return [seeded((4, 6, 8), 2 * turn + at, place) for at in range(2)]

    agrees(random_function(seed), make, turns=2)


@everywhere
def test_a_long_chain_is_cut_into_kernels(place, launches):
    def function(x):
        for _ in range(150):
            x = x * 0.99 + 0.01
        return x

    quick = agrees(function, lambda turn: [seeded((50,), turn, place)])
    launches.clear()
    quick(seeded((50,), 1, place))
    assert 1 < len(launches) < 40


@everywhere
@pytest.mark.parametrize("mode", MODES)
def test_weights_take_the_mode_and_are_never_stale(mode, place):
    layer = torch.nn.Linear(40, 24).to(place, torch.bfloat16)

    def function(x):
        return layer(x), x @ layer.weight.T, x @ x.T

    quick = agrees(function, lambda turn: [seeded((5, 40), turn, place).bfloat16()], mode)
    layer.weight.data.mul_(3)
    x = seeded((5, 40), 9, place).bfloat16()
    with reproducible(mode):
        wanted = function(x)
    assert described(quick(x)) == described(wanted)


@everywhere
def test_a_packed_layer_is_taken_in_its_own_mode_only(place):
    weight = ag.pack(seeded((64, 24), 1).numpy(), format="q4_0", mode="tensor", device=place)
    layer = PackedLinear(weight, seeded((24,), 2))

    def make(turn):
        return [seeded((3, 64), turn, place).half()]

    agrees(lambda x: layer(x).tanh(), make)
    with pytest.raises(ValueError, match="packed for tensor mode"):
        compiled(lambda x: layer(x), "exact")(*make(0))


@everywhere
def test_inputs_that_share_memory_or_move_in_it(place):
    def function(x, y):
        before = y * 2
        x.add_(1)
        return before + y, x, x[1:], before

    def make(turn):
        both = seeded((40,), turn, place)
        return [both[turn : turn + 8], both[[0, 1, 20, 3, 9][turn] :][:8]]

    quick = agrees(function, make, turns=5)
    x, y = make(1)
    _, same, view, _ = quick(x, y)
    assert same is x
    assert view.data_ptr() == x[1:].data_ptr()


@everywhere
def test_sizes_and_numbers_may_change(place):
    def make(turn):
        return [seeded((3 + turn // 3, 8), turn, place), 0.5 + turn % 2, turn % 2]

    agrees(lambda x, scale, n: (x * scale).exp() + n, make, turns=9, dynamic=True)


@everywhere
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0].exp(),
        lambda x: x.exp() * x.max().item(),
        lambda x: torch.view_as_complex(x).abs(),
        lambda x: torch.tensor([1.0, 2.0], device=x.device).add_(x[0]),
        lambda x: (x.exp().view(torch.int16) + 1, torch.exp(x, out=torch.empty_like(x))),
    ],
    ids=["mask", "item", "complex", "constant", "bits"],
)
def test_steps_that_depend_on_values_are_not_repeated_blindly(function, place):
    agrees(function, lambda turn: [seeded((9, 2), turn, place)], fullgraph=True)


def test_what_is_not_portable_is_refused():
    x = torch.ones(2, 2)
    with pytest.raises(NotImplementedError, match="igamma"):
        compiled(lambda x: x.igamma(x))(x)
    with pytest.raises(NotImplementedError, match="random"):
        compiled(lambda x: x + torch.rand_like(x))(x)
    with pytest.raises(NotImplementedError, match="autocast"), torch.autocast("cpu"):
        compiled(lambda x: x @ x)(x)
    with pytest.raises(ValueError, match="'fast'"):
        compiled(lambda x: x @ x, "fast")(x)
    with pytest.raises(ValueError, match="seed"):
        torch.compile(lambda x: x @ x, backend="anygemm", options={"seed": 1})(x)
    with pytest.raises(ValueError, match="reduce-overhead"):
        torch.compile(lambda x: x @ x, backend="anygemm", mode="reduce-overhead")(x)


hidden = torch.compiler.disable(torch.exp)


def break_in_a_loop(x):
    for _ in range(2):
        x = hidden(add_and_norm(x, x, x)[0])
    return x


@pytest.mark.parametrize(
    "function",
    [lambda x: hidden(x + 1), lambda x: hidden(x) + 1, break_in_a_loop],
    ids=["after", "before", "loop"],
)
def test_ops_outside_the_graph_are_refused(function):
    x = torch.ones(2, 2)
    with pytest.raises(NotImplementedError, match="graph break"):
        compiled(function)(x)
    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = torch.compile(function, backend="anygemm", options={"strict": False})(x)
    assert any("graph break" in str(w.message) for w in caught)
    torch.testing.assert_close(y, function(x))


def test_a_function_that_dynamo_gives_up_is_refused():
    def function(x):
        for _ in range(2):
            x = hidden(x).tanh()
        return x

    x, quick = torch.ones(2, 2), compiled(function)
    for _ in range(2):
        with pytest.raises(NotImplementedError, match="no graph"):
            quick(x)
    with pytest.raises(TypeError, match="exp"):
        quick("its own error comes first")
    with reproducible():
        assert torch.equal(quick(x), function(x))
    with pytest.warns(RuntimeWarning, match="no graph"):
        torch.compile(function, backend="anygemm", options={"strict": False})(x)
    assert torch.equal(torch.compile(function, backend="eager")(x), function(x))


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_part_that_is_compiled_already_hides_no_break(wrapped):
    def part(x):
        return x.softmax(-1)

    x, quick = torch.ones(2, 2), compiled(part)
    inner = quick if wrapped else part

    def whole(x):
        for _ in range(2):
            x = hidden(inner(x))
        return x

    quick(x)
    with pytest.raises(NotImplementedError, match="by itself"):
        compiled(whole)(x)


@everywhere
def test_dynamo_rewrites_no_op(place):
    def function(x, y, z):
        torch._foreach_lerp_([z], [y], 0.3)
        mixed = torch.addcdiv(x, y, z, value=0.3).addcmul_(x, y, value=0.3)
        return mixed, x.add_(y, alpha=0.3), y.addcdiv_(x, z, value=0.3), torch.is_grad_enabled()

    agrees(function, lambda turn: [*seeded((3, 9, 70), turn, place).bfloat16()])


def test_an_encoder_does_not_take_its_fused_path():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    with torch.no_grad():
        agrees(layer, lambda turn: [seeded((2, 3, 8), turn)])
    assert torch.backends.mha.get_fastpath_enabled()


def test_it_is_never_left_to_plain_pytorch():
    """Not after many variants, nor while another thread has a block open."""
    x = seeded((7, 300), 1)

    def function(x, name):
        return x.softmax(-1), name

    quick = compiled(function)
    with reproducible("tensor"):
        wanted = digest(x.softmax(-1))
    assert wanted != digest(x.softmax(-1))
    assert {digest(quick(x, name)[0]) for name in "abcdefghij"} == {wanted}
    with reproducible("exact"), ThreadPoolExecutor(1) as other:
        found = [other.submit(quick, x, name).result()[0] for name in "az"]
    assert {*map(digest, found)} == {wanted}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
@pytest.mark.parametrize("mode", MODES)
def test_it_can_be_captured_after_one_call(mode):
    layer = torch.nn.Linear(64, 64).to("cuda", torch.bfloat16)

    def function(x):
        y = add_and_norm(layer(x), x, layer.bias)[0][None, None]
        return F.scaled_dot_product_attention(y, y, y, is_causal=True)

    quick, x = compiled(function, mode), seeded((20, 64), 1, "cuda").bfloat16()
    quick(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = quick(x)
    x.copy_(seeded((20, 64), 2, "cuda"))
    graph.replay()
    with reproducible(mode):
        assert digest(y) == digest(function(x))
