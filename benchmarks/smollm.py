"""On the CPU, with SmolLM2-135M's real weights: a tensor block's error, and the time of a check.

A check is one pass over a claim's 128 tokens. It needs transformers, and downloads the model.
"""

import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from anygemm.torch import reproducible

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def timed(model, ids):
    times = []
    for _ in range(4):
        start = time.perf_counter()
        logits = model(ids, use_cache=False).logits
        times.append(time.perf_counter() - start)
    return logits, min(times)


text = (Path(__file__).parent.parent / "LICENSE").read_text()
ids = AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt").input_ids[:, :128]
with reproducible("tensor"):
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
    ours, took = timed(model, ids)
with torch.no_grad():
    plain = model(ids).logits
    _, usual = timed(model.float(), ids)
    truth = model.double()(ids).logits
errors = [float((x - truth).norm() / truth.norm()) for x in (ours, plain)]
print(f"error against float64: {errors[0]:.2e}, or {errors[0] / errors[1]:.2f} of plain bfloat16's")
print(
    f"{ids.numel()} tokens: {took:.2f} s, or {took / usual:.1f} times plain float32's {usual:.2f} s"
)
