"""Small vision and speech models: one digest on every device, alone or in a batch."""

import copy
import json
import os
import subprocess
import sys

import pytest

from anygemm.torch import reproducible
from anygemm.torch.vectors.cases import digest
from tests.support.paths import ROOT
from tests.support.torch_helpers import everywhere, seeded, torch
from tests.support.torch_images import close

DIGESTS = json.loads((ROOT / "tests" / "fixtures" / "vision_and_speech.json").read_text())
MODES = ["exact", "fixed"]
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
WHISPER = {"d_model": 32, "num_mel_bins": 12, "max_source_positions": 20, "vocab_size": 60}
for side in "encoder", "decoder":
    WHISPER |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
WHISPER |= {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
#: The class, its sizes, and the shape of one input.
MODELS = {
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2], "num_labels": 10},
        (3, 32, 32),
    ),
    "vit": (
        "ViTForImageClassification",
        LAYERS | {"intermediate_size": 48, "image_size": 16, "patch_size": 8, "num_labels": 10},
        (3, 32, 24),
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        WHISPER | {"begin_suppress_tokens": None},
        (12, 40),
    ),
}


def small(name):
    import transformers as hf
    from transformers.initialization import no_init_weights

    kind = getattr(hf, MODELS[name][0])
    with no_init_weights():
        model = kind(kind.config_class(**MODELS[name][1])).eval()
    model.tie_weights()
    # Releases of transformers name and order some parameters differently, but not their sizes.
    with torch.no_grad():
        weights = sorted(model.named_parameters(), key=lambda item: tuple(item[1].shape))
        for seed, (key, weight) in enumerate(weights):
            scales = weight.ndim == 1 and key.endswith("weight")
            weight.copy_(seeded(tuple(weight.shape), seed) * 0.25 + scales)
    return model


def logits(name, model, x):
    if name == "whisper":
        options = {"return_dict_in_generate": True, "output_logits": True, "min_new_tokens": 4}
        return torch.stack(model.generate(x, max_new_tokens=4, **options).logits, 1)
    # ViT's image has another size than it was made for, so its positions are resized.
    return model(x, **{"interpolate_pos_encoding": True} if name == "vit" else {}).logits


def inputs(name, place="cpu", seed=100):
    return seeded((3, *MODELS[name][2]), seed, place)


def inferred(name, mode, place="cpu", rows=slice(None)):
    model = small(name).to(place)
    with reproducible(mode):
        return logits(name, model, inputs(name, place)[rows])[-1]


def loss(model, step):
    labels = (torch.arange(3, device=model.device) * 3 + step % 4) % 10
    x = inputs("resnet", model.device, step % 4).to(model.dtype)
    return model.train()(x, labels=labels).loss


def trained(mode, place="cpu"):
    model, losses = small("resnet").to(place), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    with reproducible(mode, grad=True):
        for step in range(20):
            optimizer.zero_grad()
            losses.append(loss(model, step))
            losses[-1].backward()
            optimizer.step()
    assert losses[-1] < losses[3] / 2
    return list(model.state_dict().values())


def all_digests(modes=MODES):
    found = {f"{name} {mode}": digest(inferred(name, mode)) for name in MODELS for mode in modes}
    return found | {f"training {mode}": digest(trained(mode)) for mode in modes}


@everywhere
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_one_digest_and_is_close_to_pytorch(name, mode, place):
    found = inferred(name, mode, place)
    assert digest(found) == DIGESTS[f"{name} {mode}"]
    assert digest(inferred(name, mode, place, slice(-1, None))) == digest(found)
    with torch.no_grad():
        assert close(found, logits(name, small(name).double(), inputs(name).double())[-1], 1e-5)


@everywhere
@pytest.mark.usefixtures("fresh_dynamo")
def test_a_compiled_resnet_has_the_same_digest(place):
    model = torch.compile(small("resnet").to(place), backend="anygemm", options={"mode": "fixed"})
    with torch.no_grad():
        found = [logits("resnet", model, inputs("resnet", place))[-1] for _ in range(3)]
    assert set(map(digest, found)) == {DIGESTS["resnet fixed"]}


@everywhere
@pytest.mark.parametrize("mode", MODES)
def test_twenty_steps_of_a_resnet_end_in_one_digest(mode, place):
    assert digest(trained(mode, place)) == DIGESTS[f"training {mode}"]


@everywhere
@pytest.mark.parametrize("mode", MODES)
def test_a_resnets_gradients_are_close_to_pytorchs(mode, place):
    truth = small("resnet")
    model = copy.deepcopy(truth).to(place)
    loss(truth.double(), 0).backward()
    with reproducible(mode, grad=True):
        loss(model, 0).backward()
    for ours, theirs in zip(model.parameters(), truth.parameters(), strict=True):
        assert close(ours.grad, theirs.grad, 2e-5)


def test_the_digests_hold_without_the_cpus_vector_instructions():
    code = f"import json, {__name__} as it; print(json.dumps(it.all_digests(['fixed'])))"
    settings = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=settings)
    assert json.loads(output) == {key: x for key, x in DIGESTS.items() if key.endswith("fixed")}
