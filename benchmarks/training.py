"""Times an AdamW step of GPT-2 in `reproducible(grad=True)`, against plain float32 PyTorch.

Both sides train the same model with its dropout, and TF32 is off. Each time is the median by the
wall clock of steps that end with a wait for the device. The two sides take turns.
"""

import argparse
import statistics
import time
from contextlib import nullcontext

import torch
import transformers

from anygemm.torch import reproducible


def trainer(options):
    """Returns a function that makes one step and gives its loss, and the model."""
    config = transformers.GPT2Config(n_layer=options.layers, use_cache=False)
    with reproducible(seed=0), torch.device(options.device):
        model = transformers.GPT2LMHeadModel(config).train()
        tokens = torch.randint(config.vocab_size, (options.batch, options.length))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        if options.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step, model


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--modes", nargs="+", default=["fixed", "exact"])
    parser.add_argument("--clip", action="store_true", help="also clip the gradients")
    for name, usual in {"batch": 8, "length": 512, "layers": 12, "steps": 7}.items():
        parser.add_argument(f"--{name}", type=int, default=usual)
    return parser.parse_args(arguments)


def main(options):
    torch.backends.cuda.matmul.allow_tf32 = False
    sides = {side: trainer(options)[0] for side in ("plain", *options.modes)}
    times, losses = {side: [] for side in sides}, {}
    for turn in range(options.steps + 2):
        for side, step in sides.items():
            start = time.perf_counter()
            with nullcontext() if side == "plain" else reproducible(side, seed=turn, grad=True):
                losses[side] = step()
            times[side].append(time.perf_counter() - start)
    medians = {side: statistics.median(each[2:]) for side, each in times.items()}
    for side, median in medians.items():
        ratio = median / medians["plain"]
        print(
            f"{side:6} {median * 1e3:8.1f} ms  {ratio:5.2f} x plain  last loss {losses[side]:.4f}"
        )


if __name__ == "__main__":
    main(parse())
