"""Embeds sentences with all-MiniLM-L6-v2 and searches them, all on the device and with no PyTorch.

    pip install huggingface_hub tokenizers
    python examples/embed.py "Who is having a nap?" --device webgpu --mode exact

The model is 90 MB. In `exact` and `fixed`, a sentence has the same bits on every device and in
any batch.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import anygemm as ag

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERIES = ["Who is having a nap?", "Why do my results differ between two computers?"]
SENTENCES = [
    "The cat sleeps on the sofa.",
    "The order of its terms changes the last bits of a floating-point sum.",
    "Knead the dough, and let it rise for an hour.",
    "The night train to Vienna leaves from platform nine.",
    "A graphics card multiplies matrices far faster than a processor does.",
    "Grandfather dozed off in his armchair after lunch.",
]


class Encoder:
    """BERT, with the mean over each sentence's tokens scaled to a length of 1."""

    def __init__(self, config: dict, tensors: dict, device: str | None = None, mode: str = "fast"):
        self.heads, self.eps = config["num_attention_heads"], config["layer_norm_eps"]
        self.mode = mode
        # Padding adds terms of zero to the sums over tokens, which changes no bit in `exact`.
        self.padded_mode = "fast" if mode == "fast" else "exact"
        self.words = ag.asarray(tensors["embeddings.word_embeddings.weight"], device=device)
        self.device = self.words.device

        def linear(*names: str) -> tuple[ag.Packed, ag.Array]:
            weight = np.concatenate([tensors[f"{name}.weight"] for name in names])
            bias = np.concatenate([tensors[f"{name}.bias"] for name in names])
            return ag.pack(weight.T, mode=mode, device=self.device), self.put(bias)

        def norm(name: str) -> list[ag.Array]:
            return [self.put(tensors[f"{name}.LayerNorm.{part}"]) for part in ("weight", "bias")]

        segment = tensors["embeddings.token_type_embeddings.weight"][0]
        self.places = self.put(tensors["embeddings.position_embeddings.weight"] + segment)
        self.first_norm = norm("embeddings")
        self.layers = [
            (
                linear(*(f"{at}.attention.self.{part}" for part in ("query", "key", "value"))),
                linear(f"{at}.attention.output.dense"),
                norm(f"{at}.attention.output"),
                linear(f"{at}.intermediate.dense"),
                linear(f"{at}.output.dense"),
                norm(f"{at}.output"),
            )
            for at in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"]))
        ]

    def put(self, x: np.ndarray) -> ag.Array:
        return ag.asarray(x, device=self.device)

    def __call__(self, ids: np.ndarray, real: np.ndarray) -> ag.Array:
        """Both are sentences x tokens, and `real` is 0 where a token is padding."""
        counted = self.put(real.astype(np.float32))
        mask = np.log(counted)[:, None, None]  # It is 0 for a token, and -Inf for padding.
        x = self.words[ids] + self.places[: ids.shape[1]]
        x = ag.layer_norm(x, *self.first_norm, eps=self.eps)
        for project, mix, middle_norm, up, down, last_norm in self.layers:
            attended = self.attend(dense(x, *project), mask)
            x = ag.layer_norm(dense(attended, *mix, c=x), *middle_norm, eps=self.eps)
            fused = self.mode == "fast"
            hidden = dense(x, *up, activation="gelu") if fused else gelu(dense(x, *up))
            x = ag.layer_norm(dense(hidden, *down, c=x), *last_norm, eps=self.eps)
        total = ag.einsum("st,std->sd", counted, x, mode=self.padded_mode)
        return total / np.sqrt((total * total).sum(axis=1, keepdims=True))

    def attend(self, projected: ag.Array, mask: ag.Array) -> ag.Array:
        """The heads are views, so nothing is copied."""
        sentences, tokens, _ = projected.shape
        parts = projected.reshape(sentences, tokens, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        query, key, value = parts[0], parts[1], parts[2]
        scale = query.shape[-1] ** -0.5
        scores = ag.matmul(query, key.mT, alpha=scale, c=mask, mode=self.padded_mode)
        mixed = ag.einsum("shqk,shkd->sqhd", ag.softmax(scores), value, mode=self.padded_mode)
        return mixed.reshape(sentences, tokens, -1)


def dense(x: ag.Array, weight: ag.Packed, bias: ag.Array, **more) -> ag.Array:
    return ag.matmul(x, weight, bias=bias, **more)


def gelu(x: ag.Array) -> ag.Array:
    """With the same bits everywhere, by formula 7.1.26 of Abramowitz and Stegun for erfc."""
    size = abs(x)
    t, series = 1 / (1 + 0.3275911 * 0.5**0.5 * size), 0
    for term in 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592:
        series = (series + term / 2) * t
    return np.maximum(x, 0) - size * series * np.exp(x * x * -0.5)


def load(device: str | None, mode: str):
    """A function from a list of sentences to their embeddings, which stay on the device."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    config, weights, words = (
        hf_hub_download(MODEL, name)
        for name in ("config.json", "model.safetensors", "tokenizer.json")
    )
    encoder = Encoder(json.loads(Path(config).read_bytes()), load_file(weights), device, mode)
    tokenizer = Tokenizer.from_file(words)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)

    def embed(sentences: list[str]) -> ag.Array:
        batch = tokenizer.encode_batch(sentences)
        ids, real = [it.ids for it in batch], [it.attention_mask for it in batch]
        return encoder(np.array(ids), np.array(real))

    return embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("queries", nargs="*", default=QUERIES)
    parser.add_argument("--device")
    parser.add_argument("--mode", default="fast", choices=["fast", "exact", "fixed"])
    options = parser.parse_args()
    embed = load(options.device, options.mode)
    _, nearest = ag.search(embed(options.queries), embed(SENTENCES), 2, mode=options.mode)
    for query, rows in zip(options.queries, nearest.numpy(), strict=True):  # The one download.
        print(query, *(f"    {SENTENCES[row]}" for row in rows), sep="\n")
    print(f"computed on {nearest.device}")


if __name__ == "__main__":
    main()
