"""Generates text and writes a claim about it, which another machine can check.

    python examples/generate.py --mode tensor --claim claim.json      # on an H100, say
    python examples/generate.py --check claim.json                    # on a laptop

It needs PyTorch and transformers, and downloads the model.
"""

import argparse
import hashlib
import json
import re
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import anygemm as ag
from anygemm.torch import reproducible

MODES, TYPES = ["tensor", "exact", "fixed"], ["bfloat16", "float16", "float32"]


def load(name, dtype, mode, device):
    """Loading computes buffers, such as rotary frequencies, so it too belongs in the block."""
    with reproducible(mode):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    tensors = sorted([*model.named_parameters(), *model.named_buffers()], key=lambda x: x[0])
    lines = [f"{key} {list(x.shape)} {ag.digest(x)}\n" for key, x in tensors]
    weights = hashlib.sha256("".join(lines).encode()).hexdigest()
    return model.to(device), AutoTokenizer.from_pretrained(name), weights


def encode(tokenizer, prompt, model, count):
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    if not ids.numel():
        raise SystemExit("The prompt is empty")
    length, most = ids.numel() + count, getattr(model.config, "max_position_embeddings", None)
    if most and length - 1 > most:
        raise SystemExit(f"That makes {length} tokens, but the model has {most} positions")
    return ids.to(model.device)


def generate(name, dtype, mode, device, prompt, count):
    """Takes the likeliest token each time, with a cache."""
    model, tokenizer, weights = load(name, dtype, mode, device)
    ids, end = encode(tokenizer, prompt, model, count), model.generation_config.eos_token_id
    # A model's own settings may sample, or put a penalty on repeats.
    model.generation_config = GenerationConfig(eos_token_id=end, pad_token_id=0)
    with reproducible(mode):
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=count,
            output_logits=True,
            return_dict_in_generate=True,
        )
    tokens = output.sequences[0, ids.shape[1] :].tolist()
    print(prompt + tokenizer.decode(tokens))
    claim = {"model": name, "dtype": dtype, "weights": weights, "mode": mode, "prompt": prompt}
    return claim | {"tokens": tokens, "logits": ag.digest(torch.cat(output.logits).float().cpu())}


def check(claim, name, device):
    """One pass over all the tokens gives the very logits that each was chosen from."""
    model, tokenizer, weights = load(name, claim["dtype"], claim["mode"], device)
    if weights != claim["weights"]:
        raise SystemExit(f"The weights and buffers of {name} differ from the claim's")
    tokens = claim["tokens"]
    prompt = encode(tokenizer, claim["prompt"], model, len(tokens))
    # No model chooses a token that it does not have, so what follows one needs no checking.
    known = [token if 0 <= token < model.config.vocab_size else 0 for token in tokens]
    ids = torch.cat([prompt, prompt.new_tensor([known[:-1]])], 1)
    with reproducible(claim["mode"]):
        logits = model(ids, use_cache=False, logits_to_keep=len(tokens)).logits[0].float().cpu()
    for at, (claimed, found) in enumerate(zip(tokens, logits.argmax(-1).tolist(), strict=True)):
        if claimed != found:
            raise SystemExit(
                f"Token {at} differs: the claim has {claimed}, the model gives {found}"
            )
    if ag.digest(logits) != claim["logits"]:
        raise SystemExit("The tokens match, but the digest of their logits differs")
    print(claim["prompt"] + tokenizer.decode(tokens))
    print(f"The claim matches on {device}")


def read(path):
    try:
        claim = json.loads(Path(path).read_bytes())
        texts = [claim[key] for key in ("model", "weights", "prompt", "logits")]
        known = claim["mode"] in MODES and claim["dtype"] in TYPES
        if known and {*map(type, texts)} == {str} and {*map(type, claim["tokens"])} == {int}:
            return claim
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise SystemExit(f"Cannot read a claim from {path}: {error!r}") from None
    raise SystemExit(f"{path} is not a claim: one of its fields has the wrong type or value")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The same bits on every machine mean that")
    parser.add_argument("--model", help="a name or a folder; by default GPT-2, or the claim's")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--mode", choices=MODES, default="exact")
    parser.add_argument("--dtype", choices=TYPES, help="bfloat16 in `tensor`, or else float32")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--claim", type=Path, help="the file to write; claim.json, if there is none"
    )
    parser.add_argument("--check", metavar="CLAIM", help="such a file, or just the logits' digest")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    if options.claim and (options.claim.is_dir() or not options.claim.parent.is_dir()):
        parser.error(f"{options.claim} is a folder, or lies in none")

    if options.check is not None and not re.fullmatch("[0-9a-f]{64}", options.check):
        claim = read(options.check)
        check(claim, options.model or claim["model"], options.device)
        return
    name = options.model or "openai-community/gpt2"
    dtype = options.dtype or ("bfloat16" if options.mode == "tensor" else "float32")
    claim = generate(name, dtype, options.mode, options.device, options.prompt, options.tokens)
    print(f"{options.mode} on {options.device}: {claim['logits']}")
    if not options.check:
        path = options.claim or Path("claim.json")
        if options.claim or not path.exists():
            path.write_text(json.dumps(claim, indent=1) + "\n")
        else:
            print(f"{path} is left as it was; --claim names a file to write", file=sys.stderr)
    elif options.check == claim["logits"]:
        print("The digest matches")
    else:
        raise SystemExit(f"The digest differs from {options.check}")


if __name__ == "__main__":
    main()
