"""Trains a small transformer to reverse digits, and prints a digest of its weights at each step.

The digests are the same on the CPU and on CUDA, so a run can move between machines:

    python examples/train.py --device cuda --steps 100 --save run.pt
    python examples/train.py --device cpu --steps 200 --resume run.pt
"""

import argparse

import torch
from torch import nn
from torch.nn import functional as F

import anygemm as ag
from anygemm.torch import reproducible

DIGITS, LENGTH, WIDTH, HEADS, BATCH = 10, 6, 24, 2, 32


class Reverser(nn.Module):
    def __init__(self):
        super().__init__()
        self.digits, self.places = nn.Embedding(DIGITS, WIDTH), nn.Embedding(2 * LENGTH, WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.think = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 2 * WIDTH),
            nn.GELU(),
            nn.Linear(2 * WIDTH, WIDTH),
            nn.Dropout(0.1),
        )
        self.answer = nn.Linear(WIDTH, DIGITS)

    def forward(self, digits):
        x = self.digits(digits) + self.places.weight[: digits.shape[1]]
        q, k, v = self.mix(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)
        x = x + heads.transpose(1, 2).flatten(2)
        return self.answer(x + self.think(x))


def train(model, optimizer, device):
    """One step, on a new batch."""
    question = torch.randint(DIGITS, (BATCH, LENGTH), device=device)
    answer = question.flip(1)
    logits = model(torch.cat([question, answer[:, :-1]], 1))[:, -LENGTH:]
    loss = F.cross_entropy(logits.flatten(0, 1), answer.flatten())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.item()


parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
parser.add_argument("--steps", type=int, default=100, help="the step to stop after")
parser.add_argument("--resume", metavar="FILE", help="a checkpoint, from any device")
parser.add_argument("--save", metavar="FILE", help="where to write a checkpoint at the end")
options = parser.parse_args()

with reproducible(seed=0), torch.device(options.device):
    model = Reverser()
optimizer, step = torch.optim.AdamW(model.parameters(), lr=0.01), 0
if options.resume:
    saved = torch.load(options.resume, map_location="cpu")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    step = saved["step"]

while step < options.steps:
    step += 1
    # With a seed for each step, a checkpoint needs no state of a generator.
    with reproducible("fixed", seed=step, grad=True):
        loss = train(model, optimizer, options.device)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    print(f"step {step}  loss {loss:.4f}  digest {ag.digest(weights)[:16]}")

if options.save:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    torch.save(state, options.save)
