"""GPT-2 inside `reproducible`, against plain float32 PyTorch in the same run.

python benchmarks/gpt2.py               # seeded weights; CUDA if there is a card
python benchmarks/gpt2.py --pretrained  # downloads the real ones, and measures the error too
"""

import argparse
import copy
import statistics
import time
from contextlib import nullcontext
from functools import partial

import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel
from transformers.initialization import no_init_weights

import anygemm as ag
from anygemm.torch import reproducible

NAME = "openai-community/gpt2"
TEXT = (
    "Floating-point addition is not associative, so a sum depends on the order of its terms. "
    "A library that picks its order by the size of the batch gives each batch its own answer."
)
PROMPT, DECODED = 128, 16


def seeded(shape, seed, device):
    return torch.from_dlpack(ag.random(shape, seed, device=device))


def seeded_model(device):
    with no_init_weights(), torch.device(device):
        model = GPT2LMHeadModel(GPT2Config())
    model.tie_weights()
    for seed, (name, weight) in enumerate(model.named_parameters()):
        is_scale = weight.ndim == 1 and name.endswith("weight")
        weight.copy_(seeded(tuple(weight.shape), seed, device) / 32 + is_scale)
    return model


def seconds(work, device):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def decode(model, ids, cache):
    for token in ids.split(1, 1):
        model(token, cache)


def measure(model, ids, device, repeats):
    """The median seconds for the batch and for a decoded token, after a run that warms up."""
    batch = [seconds(partial(model, ids, use_cache=False), device) for _ in range(1 + repeats)]
    tokens = []
    for _ in range(4):
        cache = model(ids[:1, :PROMPT]).past_key_values
        work = partial(decode, model, ids[:1, PROMPT : PROMPT + DECODED], cache)
        tokens.append(seconds(work, device) / DECODED)
    return statistics.median(batch[1:]), statistics.median(tokens[1:])


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default)
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--modes", nargs="+", default=["exact", "fixed"])
    parser.add_argument("--repeats", type=int, help="9 on CUDA and 1 on the CPU; 0 times nothing")
    options = parser.parse_args()
    device = options.device
    repeats = {"cuda": 9, "cpu": 1}[device] if options.repeats is None else options.repeats
    model = GPT2LMHeadModel.from_pretrained(NAME) if options.pretrained else seeded_model(device)
    model = model.to(device).eval()
    blocks = {"pytorch": nullcontext} | {
        mode: partial(reproducible, mode) for mode in options.modes
    }
    where = torch.cuda.get_device_name() if device == "cuda" else ag.devices()[-1].name
    print(f"GPT-2 on {where}, PyTorch {torch.__version__}")

    if options.pretrained:
        ids = AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids.to(device)
        truth = copy.deepcopy(model).double()(ids).logits
        for name, block in blocks.items():
            with block():
                logits = model(ids).logits
            error = (logits - truth).norm() / truth.norm()
            print(f"{name:8} relative error of the logits against float64: {error:.2e}")

    ids = ((seeded((8, 512), 0, device) + 1) * 25000).long()
    plain = None
    for name, block in blocks.items() if repeats else ():
        with block():
            batch, token = measure(model, ids, device, repeats)
        plain = plain or (batch, token)
        print(
            f"{name:8} 8 x 512 tokens: {1e3 * batch:8.1f} ms ({batch / plain[0]:.2f}x)"
            f"   a decoded token: {1e3 * token:6.2f} ms ({token / plain[1]:.2f}x)"
        )


if __name__ == "__main__":
    main()
