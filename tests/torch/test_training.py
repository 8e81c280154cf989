"""Whole runs: optimizers, checkpoints, and GPT-2 trained and sampled to recorded digests."""

import copy
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from anygemm.torch import reproducible
from tests.support.paths import ROOT
from tests.support.torch_helpers import digest, everywhere, seeded, torch

F = torch.nn.functional
DATA = ROOT / "tests" / "fixtures"

OPTIMIZERS = {
    "AdamW": (torch.optim.AdamW, {"weight_decay": 0.1}),
    "Adam": (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    "Adam with no decay": (torch.optim.Adam, {"betas": (0.0, 0.9)}),
    "SGD": (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    "SGD with dampening": (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.3}),
    "RMSprop": (torch.optim.RMSprop, {"momentum": 0.9}),
}
for _name in "Adagrad", "Adadelta", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop":
    OPTIMIZERS[_name] = getattr(torch.optim, _name), {}


def steps(name, place, dtype=torch.float32, lr=0.03, **form):
    kind, settings = OPTIMIZERS[name]
    weights = [torch.nn.Parameter(seeded(x, 1, place).to(dtype)) for x in [(5, 70), (3,), ()]]
    optimizer = kind(weights, lr=lr, **settings, **form)
    for step in range(5):
        # The last weight misses a step, so that the counts differ.
        for weight in weights[: 3 if step else 2]:
            weight.grad = seeded(weight.shape, step + 2, place).to(dtype)
        torch.nn.utils.clip_grad_norm_(weights, 5.0, foreach=form.get("foreach"))
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(weights).detach().cpu()


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_form_of_an_optimizer_gives_the_same_bits(name, dtype, place):
    kind, forms = OPTIMIZERS[name][0], [{}, {"foreach": True}, {"foreach": False}]
    if issubclass(kind, torch.optim.Adam | torch.optim.SGD):
        forms += [{"fused": True}]
    if issubclass(kind, torch.optim.Adam):
        forms += [{"lr": torch.tensor(0.03, device=place), "fused": True}]
    with reproducible(grad=True):
        first = steps(name, "cpu", dtype)
        assert {digest(steps(name, place, dtype, **form)) for form in forms} == {digest(first)}
    truth = steps(name, "cpu", torch.float64)
    assert (first - truth).norm() / truth.norm() < 4 * torch.finfo(dtype).eps


@everywhere
@pytest.mark.parametrize("foreach", [False, True])
def test_the_functional_adamw_has_the_optimizers_bits(foreach, place):
    from torch.optim.adamw import adamw

    weight, grad = torch.nn.Parameter(seeded((999,), 1, place)), seeded((999,), 2, place)
    lists = [[weight.detach().clone()], [grad], [grad * 0], [grad * 0], [], [torch.tensor(0.0)]]
    settings = {"lr": 0.3, "weight_decay": 0.1, "eps": 1e-8, "amsgrad": False, "maximize": False}
    weight.grad = grad
    with reproducible():
        torch.optim.AdamW([weight], **settings).step()
        adamw(*lists, foreach, beta1=0.9, beta2=0.999, **settings)
    assert digest(lists[0][0]) == digest(weight)


def test_other_threads_and_later_code_get_pytorchs_own_functions():
    before = torch.get_rng_state, sys.modules["torch.optim.adam"].adam
    plain = digest(steps("AdamW", "cpu"))
    with reproducible(grad=True), ThreadPoolExecutor(1) as other:
        assert digest(other.submit(steps, "AdamW", "cpu").result()) == plain
        assert digest(steps("AdamW", "cpu")) != plain
    assert (torch.get_rng_state, sys.modules["torch.optim.adam"].adam) == before


@everywhere
@pytest.mark.parametrize("mode", ["exact", "fixed"])
@pytest.mark.parametrize("how", ["AdamW", "SGD", "lists"])
def test_a_step_leaves_no_stale_packed_weight(how, mode, place):
    x, weight = seeded((4, 8), 1, place), torch.nn.Parameter(seeded((6, 8), 2, place))
    with reproducible(mode):
        before = F.linear(x, weight)
        with reproducible(mode, grad=True):
            F.linear(x, weight).sum().backward()
            if how == "lists":
                torch._foreach_mul_([weight.data], 2)
            else:
                getattr(torch.optim, how)([weight], lr=0.1).step()
            inner = F.linear(x, weight)
        assert digest(before) != digest(F.linear(x, weight)) == digest(inner)
        assert digest(inner) == digest(F.linear(x, weight.clone()))


def layer(x, weight):
    x = F.dropout(x @ weight, 0.5)
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.3).tanh()


def checkpointed(place, **options):
    from torch.utils.checkpoint import checkpoint

    given = [torch.nn.Parameter(seeded(shape, 1, place)) for shape in [(2, 5, 8), (8, 8)]]
    x, weight = given
    for _ in range(2):
        x = checkpoint(layer, x, weight, **options) if options else layer(x, weight)
    return x.sum(), given


@everywhere
@pytest.mark.parametrize("seed", [None, 1, [1, 2]], ids=str)
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_changes_no_bit(reentrant, seed, place):
    def run(**options):
        torch.manual_seed(4)
        with reproducible("fixed", seed=seed, grad=True):
            loss, given = checkpointed(place, **options)
            loss.backward()
            return [digest(x) for x in (loss, *(x.grad for x in given), torch.rand(2))]

    assert run(use_reentrant=reentrant) == run()


def test_a_checkpoint_that_would_draw_other_numbers_is_refused():
    with reproducible(seed=1, grad=True):
        loss, _ = checkpointed("cpu", use_reentrant=False, preserve_rng_state=False)
        with pytest.raises(RuntimeError, match="preserve_rng_state"):
            loss.backward()
        loss, _ = checkpointed("cpu", use_reentrant=False)
    with reproducible(grad=True), pytest.raises(RuntimeError, match="made with seed=1"):
        loss.backward()


def gpt2(place, dtype=torch.float32, **settings):
    """Built in a block. Its weights are drawn again, as releases of transformers differ in how."""
    import transformers as hf

    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 32, "vocab_size": 101}
    config = hf.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **settings)
    with reproducible(), torch.device(place):
        model = hf.GPT2LMHeadModel(config).to(dtype)
    with reproducible(seed=0):
        for name, weight in sorted(model.named_parameters()):
            weight.normal_(weight.ndim == 1 and name.endswith("weight"), 0.1)
    return model


def loss_of(model, tokens):
    logits = model(tokens[:, :-1]).logits
    return F.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


TRAINED = {
    "float32 exact": "e5278d866c6e20fe",
    "float32 fixed": "9d0011d3b98470ef",
    "bfloat16 tensor": "9b57460fd60bd22a",
}


@everywhere
@pytest.mark.parametrize("kind", TRAINED)
def test_twenty_steps_of_gpt2_end_in_the_recorded_digest(kind, place):
    dtype, mode = kind.split()
    model, losses = gpt2(place, getattr(torch, dtype)).train(), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    with reproducible(mode, seed=1, grad=True):
        tokens = torch.randint(101, (4, 21), device=place)
        for _ in range(20):
            optimizer.zero_grad()
            losses.append(loss_of(model, tokens))
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    assert losses[-1] < losses[0] / 2
    assert digest(torch.nn.utils.parameters_to_vector(model.parameters()))[:16] == TRAINED[kind]


@everywhere
@pytest.mark.parametrize("mode", ["exact", "fixed"])
def test_the_gradients_of_gpt2_are_close_to_pytorchs(mode, place):
    model, tokens = gpt2(place).eval(), ((seeded((4, 21), 1, place) + 1) * 50).long()
    wide = copy.deepcopy(model).double()
    loss_of(wide, tokens).backward()
    with reproducible(mode):
        inferred = loss_of(model, tokens)
    with reproducible(mode, grad=True):
        loss = loss_of(model, tokens)
        loss.backward()
    assert digest(loss) == digest(inferred)
    for weight, truth in zip(model.parameters(), wide.parameters(), strict=True):
        assert (weight.grad - truth.grad).norm() < 3e-6 * truth.grad.norm()


@everywhere
def test_gpt2_samples_the_recorded_tokens_alone_or_in_a_batch(place):
    def sample(prompts, seed):
        settings = {"top_k": 40, "top_p": 0.9, "temperature": 0.8, "min_new_tokens": 12}
        settings |= {"attention_mask": (prompts != 0).long(), "pad_token_id": 0}
        with reproducible("fixed", seed=seed):
            return model.generate(prompts, do_sample=True, max_new_tokens=12, **settings)[:, -12:]

    model = gpt2(place).eval()
    prompts = torch.tensor([[5, 6, 7], [0, 8, 9], [5, 6, 7]], device=place)
    together = sample(prompts, [1, 2, 3])
    assert torch.equal(sample(prompts[1:2, 1:], 2)[0], together[1])
    assert not torch.equal(together[0], together[2])
    assert digest(together.float())[:16] == "e1ed9cd55da8efc9"


@everywhere
def test_the_example_resumes_an_h100s_run_with_its_digests(place, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["", f"--device={place}", *arguments])
        runpy.run_path(str(ROOT / "examples" / "train.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    # The card wrote these lines, and the checkpoint after the tenth.
    lines, saved = (DATA / "train_h100.txt").read_text().splitlines(), tmp_path / "run.pt"
    assert run("--steps=3", f"--save={saved}") + run("--steps=5", f"--resume={saved}") == lines[:5]
    assert run("--steps=20", f"--resume={DATA / 'train_h100.pt'}") == lines[10:]
