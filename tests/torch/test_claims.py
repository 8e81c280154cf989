"""`examples/generate.py`: a claim from one machine is checked on another."""

import json
import os
import runpy
import subprocess
import sys

import pytest

from anygemm.torch import reproducible
from tests.support.paths import ROOT
from tests.support.torch_helpers import digest, everywhere, torch
from tests.support.torch_models import build, save_with_tokenizer

EXAMPLE = ROOT / "examples" / "generate.py"
#: `test_each_device_writes_that_claim` has the command, which was run on an H100.
CLAIM = ROOT / "tests" / "fixtures" / "h100-claim.json"
PROMPT = " ".join(f"w{n * n % 101}" for n in range(2, 150))


def seeded_llama():
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    rope = {"rope_type": "default", "rope_theta": 1e6}
    return build("llama", vocab_size=101, rope_parameters=rope, **sizes, **heads).bfloat16()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_with_tokenizer(seeded_llama(), place := tmp_path_factory.mktemp("claimed") / "seeded")
    return place


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return capsys.readouterr().out.split()

    monkeypatch.chdir(folder.parent)
    return run


@everywhere
def test_each_device_writes_that_claim(place, run, tmp_path):
    path = tmp_path / "claim.json"
    run(PROMPT, "--model=seeded", "--mode=tensor", f"--device={place}", "--claim", path)
    assert path.read_text() == CLAIM.read_text()


@everywhere
def test_the_claim_of_an_h100_is_checked_in_one_pass(place, run):
    calls = []
    hook = torch.nn.modules.module.register_module_forward_hook
    with hook(lambda module, *_: calls.append(type(module).__name__)):
        assert "matches" in run("--check", CLAIM, f"--device={place}")
    assert calls.count("Embedding") == 1


def test_plain_x86_checks_it_too(folder):
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, EXAMPLE, "--check", CLAIM, "--device=cpu"]
    done = subprocess.run(
        command, env=environment, cwd=folder.parent, capture_output=True, text=True
    )
    assert "matches" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"tokens": [*x[:5], (x[5] + 1) % 101, *x[6:]]}, "Token 5 differs"),
        (lambda x: {"tokens": [*x[:-2], 10**30, x[-1]]}, "Token 22 differs"),
        (lambda x: {"tokens": x[:-1]}, "logits differs"),
        (lambda x: {"prompt": "w7" + PROMPT[2:]}, "differs"),
        (lambda x: {"mode": "exact"}, "differ"),
        (lambda x: {"tokens": []}, "not a claim"),
        (lambda x: {"tokens": 3}, "Cannot read"),
        (lambda x: {"dtype": "int8"}, "not a claim"),
    ],
)
def test_a_changed_claim_fails(change, message, run, tmp_path):
    claim = json.loads(CLAIM.read_text())
    (path := tmp_path / "claim.json").write_text(json.dumps(claim | change(claim["tokens"])))
    with pytest.raises(SystemExit, match=message):
        run("--check", path, "--device=cpu")


def test_only_a_named_claim_is_replaced(run, folder, tmp_path):
    options = "--model=seeded", "--tokens=1", "--device=cpu"
    (path := folder.parent / "claim.json").write_text("theirs")
    run(*options, "w5")
    for wrong, message in [("--check=", "Cannot read"), ("w5 " * 3000, "positions")]:
        with pytest.raises(SystemExit, match=message):
            run(*options, "--claim", path, wrong)
    with pytest.raises(SystemExit, match="2"):
        run(*options, "--claim", tmp_path / "absent" / "claim.json")
    assert path.read_text() == "theirs"
    path.unlink()
    run(*options, "w5")
    assert json.loads(path.read_text())["prompt"] == "w5"


def test_a_changed_weight_fails(run, tmp_path):
    model = seeded_llama()
    model.model.layers[0].mlp.up_proj.weight.data.view(torch.int16)[3, 3] ^= 1
    save_with_tokenizer(model, tmp_path)
    with pytest.raises(SystemExit, match="weights and buffers"):
        run("--check", CLAIM, "--model", tmp_path, "--device=cpu")


@everywhere
def test_a_bare_digest_is_checked_by_generating_again(place, run):
    options = "--model=seeded", "--tokens=4", "w5 w6"
    found = run(*options, "--device=cpu")[-1]
    assert "matches" in run(*options, f"--device={place}", f"--check={found}")
    with pytest.raises(SystemExit, match="differs"):
        run(*options, f"--device={place}", f"--check={found}", "--mode=fixed")


@everywhere
@pytest.mark.parametrize("mode", ["tensor", "exact", "fixed"])
def test_loading_in_a_block_computes_the_buffers_there(mode, place, tmp_path):
    from transformers import AutoModelForCausalLM

    rope = {"rope_type": "default", "rope_theta": 1e6}
    sizes = {"hidden_size": 128, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 8}
    saved = build(
        "qwen2", rope_parameters=rope, num_attention_heads=1, num_key_value_heads=1, **sizes
    )
    saved.save_pretrained(tmp_path)
    with reproducible(mode):
        model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float16).to(place)
        wanted = 1.0 / 1e6 ** (torch.arange(0, 128, 2.0) / 128)
    assert digest(model.model.rotary_emb.inv_freq) == digest(wanted)
    assert digest(model.lm_head.weight) == digest(saved.lm_head.weight.half())
    assert model.lm_head.weight.requires_grad
