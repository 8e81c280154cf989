"""Whole transformers: one digest on every device, however a sequence is batched or decoded."""

import dataclasses
import json

import pytest

from anygemm.torch import digests, products, reproducible
from tests.support.paths import ROOT
from tests.support.torch_helpers import digest, everywhere, torch
from tests.support.torch_models import in_chunks, padded, small, static_cache, tokens, ways

DIGESTS = json.loads((ROOT / "tests" / "fixtures" / "transformers.json").read_text())
TENSOR = [case for case in DIGESTS if case.endswith("tensor")]
# Newer releases of transformers have another name for it, which older ones do not know.
pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated:FutureWarning")


@everywhere
@pytest.mark.parametrize("case", DIGESTS)
def test_every_way_gives_the_recorded_digest(case, place):
    name, dtype, mode = case.split()
    model = small(name).to(place, getattr(torch, dtype))
    with reproducible(mode):
        found = ways(model)
    assert found == dict.fromkeys(found, DIGESTS[case])


@everywhere
@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_attention_that_is_written_out_gives_the_same_digest(name, place):
    model = small(name, "eager").to(place)
    with reproducible("fixed"):
        found = ways(model)
    assert found == dict.fromkeys(found, DIGESTS[f"{name} float32 fixed"])


@pytest.mark.parametrize("mode", ["exact", "fixed"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_logits_are_close_to_float64(name, mode):
    model, ids = small(name), tokens((2, 19), 1, "cpu")
    with reproducible(mode):
        logits = model(ids).logits
    truth = model.double()(ids).logits
    assert (logits - truth).norm() / truth.norm() < 2e-6


@everywhere
@pytest.mark.parametrize("case", TENSOR)
def test_a_compiled_model_gives_the_recorded_digest(case, place, fresh_dynamo):
    name, dtype, mode = case.split()
    model, ids = small(name).to(place, getattr(torch, dtype)), tokens((1, 19), 1, place)
    quick = torch.compile(model, backend="anygemm", options={"mode": mode})
    # The first call of each kind is recorded, and those after it are replayed.
    assert [digest(padded(quick, ids, 5, 14)) for _ in range(2)] == [DIGESTS[case]] * 2
    if name != "bert" and dtype == "bfloat16":
        cache = static_cache(model, 32)
        with reproducible(mode):
            prompt = in_chunks(model, ids[:, :15], [15], cache)
        decoded = in_chunks(quick, ids[:, 15:], [1] * 4, cache)
        assert digest(torch.cat([prompt, decoded])) == DIGESTS[case]


@everywhere
def test_generate_runs_a_compiled_forward(place, fresh_dynamo):
    model, ids = small("llama").to(place).bfloat16(), tokens((2, 7), 1, place)

    def logits():
        wanted = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
        mask, cache = torch.ones_like(ids), {"cache_implementation": "static", "pad_token_id": 0}
        output = model.generate(ids, attention_mask=mask, max_new_tokens=4, **wanted, **cache)
        return digest(torch.stack(output.logits))

    model.compile(backend="anygemm", options={"mode": "tensor"})
    with reproducible("tensor"):
        wanted = logits()
    assert logits() == wanted


@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral"])
def test_a_tensor_block_is_as_close_to_float64_as_pytorch_is(name):
    model, ids = small(name).bfloat16(), tokens((4, 40), 1, "cpu")
    with reproducible("tensor"):
        ours = model(ids).logits
    plain = model(ids).logits
    truth = model.double()(ids).logits
    assert (ours - truth).norm() < 1.2 * (plain - truth).norm()


def test_a_tensor_block_keeps_no_copy_of_a_weight(monkeypatch):
    monkeypatch.setattr(products, "pack", lambda *_: pytest.fail("a weight was packed"))
    for dtype in torch.bfloat16, torch.float32:
        model = small("gpt2").to(dtype=dtype)
        with reproducible("tensor"):
            assert model(tokens((1, 3), 1, "cpu")).logits.isfinite().all()


@everywhere
def test_digests_name_the_first_module_that_differs(place):
    model, ids = small("llama").to(place), tokens((1, 5), 1, place)

    def run():
        with reproducible(), digests(model) as found:
            logits = [model(x).logits for x in (ids, ids[:, :2])]
        assert found["lm_head"] == [*map(digest, logits)]
        return found

    before = run()
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] += 1
    after = run()
    assert (next(iter(before)), list(before)[-1]) == ("model.embed_tokens", "")
    assert next(x for x in before if before[x] != after[x]) == "model.layers.1.mlp.up_proj"
    assert not any(module._forward_hooks for module in model.modules())


def test_digests_count_every_nan_as_one():
    nans = torch.tensor([0x7FC00000, 0x7FFFFFFF, -1], dtype=torch.int32).view(torch.float32)
    with digests(model := torch.nn.Identity()) as found:
        for x in [*nans, torch.tensor(0.0), (nans, 1), {"x": nans.flip(0)}, [nans, nans]]:
            model(x)
    assert [found[""].index(x) for x in found[""]] == [0, 0, 0, 3, 4, 4, 6]
    box = dataclasses.make_dataclass("Box", ["x"])
    with digests(model) as found:
        for x in box(nans), nans.to(torch.float8_e5m2), nans.to_sparse(), nans, box(nans[:1]):
            model(x)
    assert [found[""].index(x) for x in found[""]] == [0, 0, 0, 0, 4]
    with pytest.raises(RuntimeError, match="no module"), digests(model):
        pass
    with pytest.raises(TypeError, match="Module"), digests(print):
        pass
