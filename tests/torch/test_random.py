"""Random ops in a block: their definitions, their distributions, and where their keys come from."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anygemm.formulas import random
from anygemm.formulas.trace import typed
from anygemm.torch import reproducible, rows
from anygemm.torch.seeds import signed
from tests.support.torch_helpers import digest, everywhere, seeded, torch

F, DataLoader = torch.nn.functional, torch.utils.data.DataLoader
COUNT = 40_000
WORD = 0xFFFFFFFF


def block_of(key, number, place):
    """Philox4x32-10 in Python's integers: 128 bits, the first word lowest."""
    k, c = [key & WORD, key >> 32], [place & WORD, place >> 32, number & WORD, number >> 32]
    for _ in range(10):
        first, second = 0xD2511F53 * c[0], 0xCD9E8D57 * c[2]
        c = [second >> 32 ^ c[1] ^ k[0], second & WORD, first >> 32 ^ c[3] ^ k[1], first & WORD]
        k = [k[0] + 0x9E3779B9 & WORD, k[1] + 0xBB67AE85 & WORD]
    return sum(word << 32 * at for at, word in enumerate(c))


@typed
def words(key, number, place):
    return tuple(random.philox(key, number, place))


@everywhere
@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # The known answers that come with Random123, whose authors made Philox.
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([WORD] * 4, [WORD] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_its_published_vectors(counter, key, expected, place):
    given = [low | high << 32 for low, high in (key, counter[2:], counter[:2])]
    tensors = (torch.tensor([signed(x)], device=place) for x in given)
    assert [x.item() for x in rows.apply(words, *tensors, dtype=torch.int64)] == expected
    assert block_of(*given) == sum(word << 32 * at for at, word in enumerate(expected))


@everywhere
def test_the_numbers_are_those_that_the_docs_define(place):
    seed, size = 0xDEADBEEF12345678, 50
    new = torch.zeros(size, dtype=torch.float64, device=place)
    with reproducible(seed=seed):
        found = [torch.rand_like(new), torch.randn_like(new), F.dropout(new + 3, 0.25)]
        found += torch.randperm(size, device=place), new.long().random_(-(1 << 63), None)
        found += [torch.randint(-5, 3 << 61, (size,), device=place)]
    blocks = [[block_of(seed, number, at) for at in range(size)] for number in range(6)]
    u, v = (np.array([[(x >> at) % 2**53 for x in b] for b in blocks]) / 2**53 for at in (11, 75))
    found = [x.tolist() for x in found]
    assert found[0] == u[0].tolist()
    normal = np.sqrt(-2 * np.log(1 - u[1])) * np.sin(np.pi * (v[1] - 0.5))
    assert found[1] == pytest.approx(normal, rel=1e-10)
    assert found[2] == np.where(u[2] >= 0.25, 4, 0).tolist()
    assert found[3] == u[3].argsort().tolist()
    assert found[4] == [(x >> 64) - (1 << 63) for x in blocks[4]]
    assert found[5] == [-5 + (x * ((3 << 61) + 5) >> 128) for x in blocks[5]]


def phi(x):
    return torch.special.erfc(-torch.as_tensor(x, dtype=torch.float64) / math.sqrt(2)) / 2


def truncated(mean, std, a, b):
    above_a, above_b = phi((mean - a) / std), phi((mean - b) / std)
    return (
        lambda x: torch.nn.init.trunc_normal_(x, mean, std, a, b),
        lambda x: (above_a - phi((mean - x) / std)) / (above_a - above_b),
    )


#: What fills a tensor, and the distribution function.
CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(-2, 6), lambda x: (x + 2) / 8),
    "normal": (lambda x: x.normal_(1, 3), lambda x: phi((x - 1) / 3)),
    "normal about": (lambda x: torch.normal(x + 1, x + 3), lambda x: phi((x - 1) / 3)),
    "log-normal": (lambda x: x.log_normal_(), lambda x: phi((x.log() - 1) / 2)),
    "exponential": (lambda x: x.exponential_(3), lambda x: 1 - (-3 * x).exp()),
    "cauchy": (lambda x: x.cauchy_(1, 2), lambda x: ((x - 1) / 2).atan() / math.pi + 0.5),
    "truncated": truncated(1, 2, -2, 2),
    "truncated far away": truncated(0, 0.02, -2, math.inf),
    "truncated to a tail": truncated(0, 1, 8, 9),
    "truncated to the farthest tail": truncated(0, 1, 25, 26),
}


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_distribution_passes_kolmogorovs_test(name, dtype, place):
    fill, distribution = CONTINUOUS[name]
    with reproducible(seed=11):
        x = fill(torch.zeros(COUNT, dtype=dtype, device=place))
    assert x.dtype == dtype
    u = distribution(x.cpu().double())
    # A true sample passes each of these 999 times in 1000.
    assert (u.sort().values - torch.arange(COUNT) / COUNT).abs().max() < 1.95 / math.sqrt(COUNT)
    assert torch.corrcoef(torch.stack([u[1:], u[:-1]]))[0, 1].abs() < 3.3 / math.sqrt(COUNT)


def test_the_truncated_normal_inverts_its_distribution_function():
    with reproducible(seed=1):
        u = torch.rand(COUNT, dtype=torch.float64)
    with reproducible(seed=1):
        x = torch.nn.init.trunc_normal_(torch.empty_like(u), a=-40, b=40)
    assert (x - torch.special.ndtri(u)).abs().max() < 1e-9


def test_a_tail_too_far_to_sample_is_refused():
    with reproducible(), pytest.raises(ValueError, match="within 25 std"):
        torch.nn.init.trunc_normal_(torch.empty(2), a=-31, b=-30)


P = torch.tensor([0.5, 0, 0.125, 0.25, 0.125])
#: What fills integers, and the chance of each value from 0.
DISCRETE = {
    "integers": (lambda x: x.random_(7), [1 / 7] * 7),
    "booleans": (lambda x: x.bool().random_(), [0.5] * 2),
    "bytes": (lambda x: x.byte().random_(), [1 / 256] * 256),
    "bfloat16": (lambda x: x.bfloat16().random_(), [1 / 257] * 257),
    "thirds of a huge range": (lambda x: x.random_(3 << 61) >> 61, [1 / 3] * 3),
    "bernoulli": (lambda x: x.bernoulli_(0.2), [0.8, 0.2]),
    "bernoulli of a tensor": (lambda x: (x + 0.75).bernoulli(), [0.25, 0.75]),
    "geometric": (lambda x: x.geometric_(0.5).clamp(max=3), [0, 0.5, 0.25, 0.25]),
    "dropout": (lambda x: F.dropout(x + 1.0, 0.75), [0.75, 0, 0, 0, 0.25]),
    "permutation": (lambda x: torch.randperm(COUNT, device=x.device)[::2] > COUNT / 2, [0.5] * 2),
    "one sample": (lambda x: (P.to(x.device) * 3).expand(COUNT, 5).multinomial(1), P),
    "replacement": (lambda x: (P.to(x.device) * 3).multinomial(COUNT, replacement=True), P),
    "no replacement": (
        lambda x: P.to(x.device).expand(COUNT, 5).multinomial(2)[:, 1],
        [p * (sum(q / (1 - q) for q in P) - p / (1 - p)) for p in P],
    ),
}


@everywhere
@pytest.mark.parametrize("name", DISCRETE)
def test_a_distribution_passes_the_chi_squared_test(name, place):
    fill, chances = DISCRETE[name]
    with reproducible(seed=12):
        x = fill(torch.zeros(COUNT, dtype=torch.int64, device=place))
    expected = torch.tensor([float(p) for p in chances], dtype=torch.float64) * x.numel()
    counts = x.cpu().flatten().long().bincount(minlength=len(chances))
    assert counts[expected == 0].sum() == 0
    terms = ((counts - expected) ** 2 / expected)[expected > 0]
    assert torch.special.gammaincc(torch.tensor((len(terms) - 1) / 2), terms.sum() / 2) > 1e-3


@everywhere
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex64], ids=str)
def test_other_types_keep_their_bounds_and_their_spread(dtype, place):
    with reproducible(seed=1):
        u, z = (new(COUNT, dtype=dtype, device=place) for new in (torch.rand, torch.randn))
    assert u.dtype == z.dtype == dtype
    assert 0 <= u.real.min() < u.real.max() < 1
    assert z.abs().double().square().mean().item() == pytest.approx(1, abs=0.025)


@everywhere
@pytest.mark.parametrize("fill", [torch.Tensor.normal_, lambda x: F.dropout(x, inplace=True)])
def test_strides_change_nothing(fill, place):
    whole = torch.ones(9, 12, 6, device=place)
    views = whole.permute(2, 0, 1)[1:5, ::2, :7], torch.ones(4, 5, 7)
    for x in views:
        with reproducible(seed=4):
            fill(x)
    assert digest(views[0]) == digest(views[1])
    assert (whole != 1).sum() == 4 * 5 * 7


def draws(place="cpu", **options):
    return [digest(torch.randn(5, device=place, **options)) for _ in range(3)]


def test_each_entry_starts_a_seeded_stream_anew_and_leaves_the_generator_alone():
    def run(seed):
        with reproducible(seed=seed):
            return draws()

    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        first, again, other = pool.map(run, [1, np.int64(1), 2])
    assert first == again
    assert len({*first, *other}) == 6
    assert torch.equal(state, torch.get_rng_state())
    with reproducible(seed=1), reproducible("fixed"):
        assert draws() == first


@everywhere
@pytest.mark.parametrize("seed", [None, 5])
def test_a_saved_state_gives_the_same_numbers_again(seed, place):
    with reproducible(seed=seed):
        draws(place)
        state = torch.get_rng_state()
        first = draws(place)
        with torch.random.fork_rng([]):
            second = draws(place)
        assert draws(place) == second != first
        torch.set_rng_state(state)
        assert draws(place) == first


def test_a_state_that_cannot_move_a_seeded_stream_says_so():
    with reproducible(seed=1):
        other = torch.get_rng_state()
    with reproducible(seed=2):
        for state in other, torch.get_rng_state().clone():
            with pytest.warns(RuntimeWarning, match="does not move the stream of seed=2"):
                torch.set_rng_state(state)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_forked_workers_draw_their_own_numbers_and_the_same_on_each_run():
    def load(seed):
        settings = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
        with reproducible(seed=seed):
            loader = DataLoader(range(4), collate_fn=lambda _: torch.rand(()).item(), **settings)
            return list(loader)

    first = load(1)
    assert first == load(1)
    assert len({*first, *load(2)}) == 8


@everywhere
def test_without_a_seed_the_keys_come_from_the_generator(place):
    torch.manual_seed(3)
    with reproducible():
        first = draws(place)
    with reproducible():
        second = draws(place)
        torch.manual_seed(3)
        assert draws() + draws() == first + second
    assert first != second
    with reproducible(seed=9):
        generator = torch.Generator(place).manual_seed(3)
        assert draws(place, generator=generator) == first
        state = generator.get_state()
        assert draws(place, generator=generator) == second
        assert draws(place, generator=generator.set_state(state)) == second
        after = draws()
    with reproducible(seed=9):
        assert draws() == after


@everywhere
def test_with_a_list_of_seeds_a_row_does_not_depend_on_its_neighbours(place):
    def sample(x):
        p = x.flatten(1).abs()
        found = torch.rand_like(x), F.dropout(x), p.multinomial(1), p.multinomial(4, True)
        return *found, p[:, 0].bernoulli(), F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    x, seeds = seeded((3, 2, 5, 4), 1, place), [7, 1 << 63, 9]
    with reproducible(seed=seeds):
        together = sample(x)
    for at, seed in enumerate(seeds):
        with reproducible(seed=seed):
            alone = sample(x[at : at + 1])
        assert [digest(y[0]) for y in alone] == [digest(y[at]) for y in together]


@everywhere
def test_attention_drops_what_dropout_would(place):
    q, k, v = (seeded((2, 3, 6, 4), at, place) for at in range(3))
    with reproducible(seed=1):
        whole = F.scaled_dot_product_attention(q, k, v, dropout_p=0.4)
    with reproducible(seed=1):
        assert digest(whole) == digest(F.dropout((q @ k.mT / 2).softmax(-1), 0.4) @ v)


@pytest.mark.parametrize(
    ("seed", "error"),
    [(1.5, TypeError), ("1", TypeError), (True, TypeError), ([1, None], TypeError),
     ([[1]], TypeError), (-1, ValueError), (1 << 64, ValueError), ([], ValueError)],
)  # fmt: skip
def test_a_bad_seed_is_refused_at_once(seed, error):
    with pytest.raises(error, match="seed"), reproducible(seed=seed):
        pass
    assert torch.is_grad_enabled()


@pytest.mark.parametrize(
    "call",
    [lambda: torch.rand(3, 2), lambda: torch.randperm(2), lambda: torch.ones(2).multinomial(2)],
)
def test_a_list_of_seeds_needs_a_row_for_each(call):
    with reproducible(seed=[1, 2]), pytest.raises(ValueError, match="seed"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.empty(2).uniform_(1, 0),
        lambda: torch.empty(2).normal_(0, -1),
        lambda: torch.empty(1).expand(2).normal_(),
        lambda: torch.randint(5, 5, (2,)),
        lambda: torch.randint(999, (2,), dtype=torch.int8),
        lambda: torch.randperm(999, dtype=torch.int8),
        lambda: torch.randn(2, dtype=torch.int32),
        lambda: torch.tensor([1.5]).bernoulli(),
        lambda: torch.tensor([1, -1.0]).multinomial(1),
        lambda: torch.tensor([1, math.nan]).multinomial(1),
        lambda: torch.zeros(2).multinomial(1),
        lambda: torch.ones(2).multinomial(3),
        lambda: torch.dropout(torch.ones(2), 1.5, True),
    ],
)
def test_what_pytorch_rejects_is_rejected(call):
    with pytest.raises(RuntimeError):
        call()
    with reproducible(), pytest.raises(RuntimeError):
        call()


@everywhere
def test_a_model_is_built_in_a_block_and_the_meta_device_draws_nothing(place):
    def build(device):
        with torch.device(device):
            layers = torch.nn.Linear(5, 7), torch.nn.Embedding(3, 4), torch.nn.Conv2d(2, 2, 3)
        torch.nn.init.xavier_normal_(layers[0].weight)
        torch.nn.init.trunc_normal_(layers[1].weight, std=0.02)
        return [weight for layer in layers for weight in layer.parameters()]

    with reproducible(seed=1):
        first = build("cpu")
    with reproducible(seed=1):
        build("meta")
        assert list(map(digest, build(place))) == list(map(digest, first))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
def test_a_cuda_graph_refuses_to_repeat_numbers():
    x = torch.ones(4, device="cuda")
    with reproducible(seed=1), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with pytest.raises(RuntimeError, match="each replay would repeat"):
            x.normal_()
