"""Times the encoder of examples/embed.py beside transformers' BertModel on CUDA, in float32.

    python benchmarks/minilm.py [webgpu] [vulkan] [cuda]

The model has all-MiniLM-L6-v2's sizes and seeded weights, and takes 64 x 128 tokens, some of which
are padding. Both sides start from token ids on the host, and end with embeddings on the device.
Times are by the wall clock, in a loop. The profile repeats each step in a loop of its own, so the
rest, which is the total less those, can be below zero.
"""

import argparse
import runpy
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from transformers import BertConfig, BertModel

import anygemm as ag

Encoder = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "embed.py"))["Encoder"]
CONFIG = BertConfig(
    hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
)
STEPS = ("matmul", "einsum", "softmax", "layer_norm")


def seeded_model():
    torch.manual_seed(0)
    model = BertModel(CONFIG, add_pooling_layer=False).eval().requires_grad_(False)
    for weight in model.parameters():  # Else the biases would be 0, and attention nearly even.
        weight += 0.04 * torch.randn_like(weight)
    return model


def tokens(sentences, length):
    rng = np.random.default_rng(0)
    real = np.arange(length) < rng.integers(length // 2, length + 1, (sentences, 1))
    return rng.integers(CONFIG.vocab_size, size=real.shape), real.astype(np.int64)


@torch.inference_mode()
def plain(model, ids, real):
    ids, real = (torch.from_numpy(x).to(model.device) for x in (ids, real))
    states = model(ids, attention_mask=real).last_hidden_state
    return torch.nn.functional.normalize((states * real[..., None]).sum(1))


def milliseconds(work, wait, calls=10):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        times.append(1000 * (time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def steps(work):
    """By name, one call of each of its steps, and how often that is made."""
    calls, counts = {}, Counter()

    def noted(function, *arguments, **keywords):
        shapes = ["x".join(map(str, x.shape)) for x in arguments[:3] if hasattr(x, "shape")][:2]
        extras = [key for key in ("bias", "c", "activation") if key in keywords]
        name = f"{function.__name__} {', '.join(shapes + extras)}"
        calls[name] = partial(function, *arguments, **keywords)
        counts[name] += 1
        return calls[name]()

    with ExitStack() as stack:
        for name in STEPS:
            stack.enter_context(patch.object(ag, name, partial(noted, getattr(ag, name))))
        work()
    return {name: (call, counts[name]) for name, call in calls.items()}


def checked(model, given, device, mode):
    """Our side's work, and its device."""
    tensors = {name: x.cpu().numpy() for name, x in model.state_dict().items()}
    encoder = Encoder(CONFIG.to_dict(), tensors, device, mode)
    error = np.abs(encoder(*given).numpy() - plain(model, *given).cpu().numpy()).max()
    assert error < 1e-5, f"the embeddings on {device} are off by {error}"
    print(f"{encoder.device} ({encoder.device.name}), {mode}: within {error:.1e} of PyTorch")
    return partial(encoder, *given), encoder.device


def report(work, device, peer):
    theirs, ours = (
        milliseconds(peer, torch.cuda.synchronize),
        milliseconds(work, device.synchronize),
    )
    print(f"{device}: {ours:.2f} ms, PyTorch {theirs:.2f} ms, a speed of {theirs / ours:.2f}")
    alone = milliseconds(work, device.synchronize, 1), milliseconds(peer, torch.cuda.synchronize, 1)
    print("    one batch that is waited for: {:.2f} ms, PyTorch {:.2f} ms".format(*alone))
    for name, (call, count) in steps(work).items():
        each = milliseconds(call, device.synchronize, 30)
        ours -= count * each
        print(f"    {count * each:5.2f} ms  {count:2} x {1000 * each:4.0f} us  {name}")
    print(f"    {ours:5.2f} ms  the rest", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("devices", nargs="*", default=["webgpu", "vulkan", "cuda"])
    parser.add_argument("--mode", default="fast")
    options = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = False
    model, given = seeded_model().cuda(), tokens(64, 128)
    for device in options.devices:
        report(*checked(model, given, device, options.mode), partial(plain, model, *given))


if __name__ == "__main__":
    main()
