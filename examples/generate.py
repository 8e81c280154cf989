"""Generates text, and prints a digest of every logit that led to it.

Run it on one machine, then on another with `--check DIGEST`, with or without a GPU.
It needs PyTorch and transformers, and downloads the model.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import anygemm as ag
from anygemm.torch import reproducible

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("prompt", nargs="?", default="The same bits on every machine mean that")
parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
parser.add_argument("--tokens", type=int, default=24)
parser.add_argument("--mode", choices=["exact", "fixed"], default="exact")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
parser.add_argument("--check", metavar="DIGEST", help="what another machine printed")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
with reproducible():
    # Loading computed the rotary frequencies with PyTorch's own pow, so make them again.
    if rotary := getattr(model.base_model, "rotary_emb", None):
        model.base_model.rotary_emb = type(rotary)(model.config)
model.to(options.device)

prompt = tokenizer(options.prompt, return_tensors="pt").to(options.device)
with reproducible(options.mode):
    output = model.generate(
        prompt.input_ids,
        attention_mask=prompt.attention_mask,
        max_new_tokens=options.tokens,
        do_sample=False,
        pad_token_id=tokenizer.eos_token_id,
        output_logits=True,
        return_dict_in_generate=True,
    )

digest = ag.digest(torch.cat(output.logits).cpu())
print(tokenizer.decode(output.sequences[0]))
print(f"{options.mode} on {options.device}: {digest}")
if options.check:
    if options.check != digest:
        raise SystemExit(f"The digest differs from {options.check}")
    print("The digest matches")
