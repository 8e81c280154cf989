"""examples/quantised.py, on a tiny seeded model."""

import re
import runpy
import sys

import gguf
import pytest

from anygemm.torch import PackedLinear
from tests.support.paths import ROOT
from tests.support.torch_helpers import everywhere, torch
from tests.support.torch_models import build, tokens

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated:FutureWarning")
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 101}
HEADS = {"q_proj": 4, "k_proj": 2}
Q8_0 = gguf.GGMLQuantizationType.Q8_0


@pytest.fixture
def model(tmp_path):
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(101)}, unk_token="w1")
    PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(tmp_path)
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = build("llama", **SIZES, **heads, tie_word_embeddings=True, pad_token_id=0)
    # On CUDA the example loads it in bfloat16, which must leave it the weights that the file gets.
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()
    model.save_pretrained(tmp_path)
    return model


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        """The model that the example ends with, and the megabytes that it prints."""
        monkeypatch.setattr(sys, "argv", ["", f"--model={tmp_path}", "--tokens=4", *arguments])
        found = runpy.run_path(str(ROOT / "examples" / "quantised.py"), run_name="__main__")
        sizes = re.findall(r"([\d.]+) MB of weights, [\d.]+ tokens", capsys.readouterr().out)
        return found["model"], [float(size) for size in sizes]

    return run


def write_as_llama_cpp_does(model, path, layers):
    writer, names = (
        gguf.GGUFWriter(path, "llama"),
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers),
    )
    for key, weight in model.named_parameters():
        name, rows = key.removesuffix(".weight"), weight.detach().numpy()
        if count := HEADS.get(name.rpartition(".")[2]):
            # Output i of a head comes to lie beside output i + 8.
            rows = rows[
                [16 * head + i // 2 + i % 2 * 8 for head in range(count) for i in range(16)]
            ]
        if rows.ndim == 2 and (stored := names.get_name(name)):
            writer.add_tensor(f"{stored}.weight", gguf.quantize(rows, Q8_0), raw_dtype=Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@everywhere
def test_quantising_and_loading_give_one_model(model, run, place, tmp_path):
    write_as_llama_cpp_does(model, tmp_path / "m.gguf", 2)
    made, (before, after) = run("--format=q8_0", f"--device={place}")
    loaded, sizes = run(f"--gguf={tmp_path / 'm.gguf'}", f"--device={place}")
    assert sizes == [before, after]
    assert after < 0.8 * before
    assert sum(isinstance(layer, PackedLinear) for layer in loaded.modules()) == 15
    ids = tokens((1, 9), 1, place)
    logits, truth = loaded(ids).logits, model(ids.cpu()).logits
    assert torch.equal(logits, made(ids).logits)
    assert (logits.float().cpu() - truth).norm() / truth.norm() < 0.05


def test_a_file_of_another_model_is_refused(model, run, tmp_path):
    write_as_llama_cpp_does(model, tmp_path / "m.gguf", 1)
    with pytest.raises(SystemExit, match=r"no tensor for model\.layers\.1"):
        run(f"--gguf={tmp_path / 'm.gguf'}", "--device=cpu")
