"""Mixtures of experts, OPT and a sentence encoder: one digest on each device, alone or not."""

import json
import os
import subprocess
import sys

import pytest

from anygemm.torch import reproducible
from tests.support.paths import ROOT
from tests.support.torch_helpers import digest, everywhere, seeded, torch
from tests.support.torch_models import build, padded, tokens

DIGESTS = json.loads((ROOT / "tests" / "fixtures" / "families.json").read_text())
SIZES = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 101}
EXPERTS = {"num_key_value_heads": 2, "num_experts_per_tok": 2, "intermediate_size": 80}
FAMILIES = {
    "mixtral": EXPERTS | {"num_local_experts": 4},
    "qwen2_moe": EXPERTS
    | {"num_experts": 6, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 40},
    "opt": {"ffn_dim": 80, "word_embed_proj_dim": 32, "max_position_embeddings": 64},
    "bert": {"intermediate_size": 80, "max_position_embeddings": 64},
}


def model_of(name, dtype="float32", place="cpu"):
    model = build(name, bos_token_id=0, eos_token_id=0, **SIZES, **FAMILIES[name])
    return model.to(place, getattr(torch, dtype))


def embed(model, ids, mask):
    """As sentence-transformers does with all-MiniLM-L6-v2: a mean over the tokens, normalised."""
    states = model.bert(ids, attention_mask=mask).last_hidden_state
    weights = mask[..., None].expand(states.shape).to(states.dtype)
    mean = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
    return torch.nn.functional.normalize(mean, p=2, dim=1)


def ways(model):
    batch = tokens((3, 19), 1, model.device)
    if model.config.model_type == "bert":
        mask = torch.ones_like(batch)
        mask[2, 11:] = 0
        return [embed(model, batch[2:, :11], mask[2:, :11])[0], embed(model, batch, mask)[2]]
    found = [model(batch[2:]).logits[0], model(batch).logits[2], padded(model, batch[2:], 5, 3)]
    if model.config.model_type != "opt":
        # transformers chooses between these by the device, and by the number of tokens.
        for how in "batched_mm", "grouped_mm":
            model.set_experts_implementation(how)
            found.append(model(batch).logits[2])
    return found


def digests(case, place="cpu"):
    name, dtype, mode = case.split()
    model = model_of(name, dtype, place)
    with reproducible(mode):
        return {digest(y) for y in ways(model)}


@everywhere
@pytest.mark.parametrize("case", DIGESTS)
def test_every_way_gives_the_recorded_digest(case, place):
    assert digests(case, place) == {DIGESTS[case]}


def test_so_does_a_cpu_without_vector_instructions():
    code = f"from {__name__} import *; assert all(digests(x) == {{DIGESTS[x]}} for x in DIGESTS)"
    settings = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=settings, check=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_results_are_close_to_pytorchs(name):
    model = model_of(name)
    with reproducible("fixed"):
        found = ways(model)[0]
    with torch.no_grad():
        wanted = ways(model)[0]
    assert (found - wanted).norm() / wanted.norm() < 2e-6


@everywhere
def test_each_way_of_multiplying_groups_has_the_bits_of_bmm(place):
    import transformers.integrations.moe  # noqa: F401

    x, weight = seeded((9, 16), 1, place), torch.nn.Parameter(seeded((4, 16, 8), 2, place))
    ends = torch.tensor([2, 2, 3, 9], dtype=torch.int32, device=place)
    with reproducible("fixed"):
        wanted = torch.bmm(x[:, None], weight[[0, 0, 2, *[3] * 6]])[:, 0]
        assert torch._grouped_mm(x, weight, ends).equal(wanted)
        assert torch.ops.transformers.grouped_mm_fallback(x, weight, ends).equal(wanted)
        with pytest.raises(RuntimeError, match="offsets must rise"):
            torch._grouped_mm(x, weight, ends.flip(0))
    compiled = torch.compile(
        lambda x, ends: torch._grouped_mm(x.bfloat16(), weight.bfloat16(), ends),
        backend="anygemm",
        options={"mode": "fixed"},
    )
    for offsets in ends, ends.clamp(min=5):
        with reproducible("fixed"):
            wanted = torch._grouped_mm(x.bfloat16(), weight.bfloat16(), offsets)
        with torch.no_grad():
            assert compiled(x, offsets).equal(wanted)
