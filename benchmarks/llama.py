"""What the same bits cost a language model on a CUDA card, as a multiple of plain PyTorch's time.

The model has eight layers of Llama 3 8B's sizes, 32000 words and seeded bfloat16 weights.
Each way of running it is first checked against the block's bits, which are checked against plain
PyTorch's values. Times are the median of five loops by the wall clock, with the ways in turn.
"""

import argparse
import statistics
import time
from contextlib import nullcontext
from functools import partial

import torch
import transformers as hf

from anygemm.torch import reproducible

PROMPT, CACHE = 128, 1024


def build(device, layers):
    config = hf.LlamaConfig(
        vocab_size=32000,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def seconds(ways):
    """Each way is a context to run in, a function, and how often a loop calls it."""
    times = {name: [] for name in ways}
    for _ in range(5):
        for name, (context, run, calls) in ways.items():
            with context():
                run()
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(calls):
                    run()
                torch.cuda.synchronize()
                times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def report(work, times):
    for name, took in times.items():
        print(f"{work:16} {name:26} {took * 1e3:8.2f} ms {took / times['plain']:6.2f}", flush=True)


def check(plain, block, *others):
    error = (block.float() - plain.float()).norm() / plain.float().norm()
    if not error < 0.05 or not all(torch.equal(block, other) for other in others):
        raise SystemExit(f"The logits differ; by {error:.1e} between the block and plain PyTorch")


def prompt(model, compiled, block, shape):
    ids = torch.randint(32000, shape, device=model.device)

    def run(model):
        return model(ids, use_cache=False).logits

    with block():
        wanted = run(model)
    check(run(model), wanted, run(compiled), run(compiled))
    return {
        "plain": (nullcontext, partial(run, model), 3),
        "in the block": (block, partial(run, model), 3),
        "compiled": (nullcontext, partial(run, compiled), 3),
    }


def decoder(model, cache, block, forward):
    """Fills the cache with a prompt, and gives what decodes one more token at each call."""
    ids = torch.arange(PROMPT + 1, device=model.device)[None]
    with block():
        model(ids[:, :-1], past_key_values=cache)
    token = ids[:, -1:].clone()
    return lambda: forward(token, past_key_values=cache).logits


def captured(run):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = run()
    # A graph does not keep its inputs alive, but `run` does.
    return lambda _inputs=run: graph.replay() or logits


def token(model, compiled, block):
    dynamic = partial(hf.DynamicCache, config=model.config)
    static = partial(hf.StaticCache, config=model.config, max_cache_len=CACHE)
    plain = decoder(model, dynamic(), nullcontext, model)
    ours = decoder(model, dynamic(), block, model)
    quick = decoder(model, static(), block, compiled)
    graph = captured(decoder(model, static(), block, compiled))
    # Each is at its second token, since a capture runs one.
    plain(), quick()
    with block():
        wanted = [ours(), ours()][1]
    check(plain(), wanted, quick(), graph())
    return {
        "plain": (nullcontext, plain, 20),
        "in the block": (block, ours, 20),
        "compiled": (nullcontext, quick, 20),
        "compiled, in a CUDA graph": (nullcontext, graph, 20),
        "plain, in a CUDA graph": (
            nullcontext,
            captured(decoder(model, static(), nullcontext, model)),
            20,
        ),
    }


@torch.no_grad()
def prepare(mode="tensor", layers=8):
    # cuDNN's attention plans anew for each length, which would flatter us on a decoded token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model, block = build("cuda", layers), partial(reproducible, mode)
    compiled = torch.compile(model, backend="anygemm", options={"mode": mode}, dynamic=False)
    return {
        "4 x 1024 tokens": prompt(model, compiled, block, (4, 1024)),
        "1 x 8192 tokens": prompt(model, compiled, block, (1, 8192)),
        "a decoded token": token(model, compiled, block),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", choices=["tensor", "exact", "fixed"], default="tensor")
    works = prepare(parser.parse_args().mode)
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    with torch.no_grad():
        for work, ways in works.items():
            report(work, seconds(ways))
