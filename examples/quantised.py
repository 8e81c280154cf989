"""Generates text with a model as it comes, and again with its linear layers quantised.

The layers are quantised here, or taken as they are stored from a GGUF file of the same model.
It needs PyTorch, transformers and gguf, and downloads the model.
"""

import argparse
import time

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import anygemm as ag
from anygemm.torch import PackedLinear

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder")
source = parser.add_mutually_exclusive_group()
source.add_argument("--format", default="q4_0", help="what to quantise to")
source.add_argument("--gguf", metavar="FILE", help="take the layers from this file")
parser.add_argument("--tokens", type=int, default=48)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
options = parser.parse_args()


def quantised(name, linear):
    # An error in the last layer goes straight to the choice of token, so it keeps 8 bits.
    format = "q8_0" if name == "lm_head" else options.format
    return ag.pack(linear.weight.detach().T, format=format, device=options.device)


def loader(path, config):
    reader = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    # A model whose last layer shares the embeddings stores them once.
    tensors.setdefault("output.weight", tensors.get("token_embd.weight"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {}
    if reader.fields["general.architecture"].contents() == "llama":
        heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}

    def stored(name, linear):
        tensor = tensors.get(f"{names.get_name(name)}.weight")
        if tensor is None or tuple(tensor.shape) != (linear.in_features, linear.out_features):
            raise SystemExit(f"{path} has no tensor for {name} of {options.model}")
        if count := heads.get(name.rpartition(".")[2]):
            # llama.cpp rotates a head's neighbouring outputs together, and transformers its two
            # halves. Each output has a row of whole blocks, so the rows can be put back in order.
            rows = tensor.data.reshape(count, -1, 2, tensor.data.shape[-1]).swapaxes(1, 2)
            tensor = tensor._replace(data=rows.reshape(tensor.data.shape))
        return ag.pack(tensor, device=options.device)

    return stored


def show(title):
    def generate(count):
        with torch.inference_mode():
            tokens = model.generate(
                **prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False
            )
        return tokens[0, -count:].tolist()

    generate(2)  # The first calls compile kernels.
    start = time.perf_counter()
    tokens = generate(options.tokens)
    speed = len(tokens) / (time.perf_counter() - start)
    packed = sum(it.packed.nbytes for it in model.modules() if isinstance(it, PackedLinear))
    memory = packed + sum(parameter.nbytes for parameter in model.parameters())
    print(f"{title}: {memory / 1e6:.4g} MB of weights, {speed:.1f} tokens a second")
    print(tokenizer.decode(tokens, skip_special_tokens=True).strip(), end="\n\n")


# Layers on a GPU that PyTorch does not know, such as "webgpu", take tensors on the CPU.
place = options.device if options.device.startswith("cuda") else "cpu"
dtype = torch.float32 if place == "cpu" else torch.bfloat16
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(place)
tokenizer = AutoTokenizer.from_pretrained(options.model)
text = options.prompt
if tokenizer.chat_template:
    question = [{"role": "user", "content": text}]
    text = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
prompt = tokenizer(text, return_tensors="pt", return_token_type_ids=False).to(place)
pack = loader(options.gguf, model.config) if options.gguf else quantised

show(f"{dtype} on {place}")
for name, layer in list(model.named_modules()):
    if isinstance(layer, torch.nn.Linear):
        model.set_submodule(name, PackedLinear(pack(name, layer), layer.bias))
show(f"{options.gguf or options.format} on {options.device}")
