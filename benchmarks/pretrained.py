"""Real vision and speech models inside `reproducible`, against plain PyTorch, on the CPU.

python benchmarks/pretrained.py [resnet] [vit] [whisper]   # downloads their weights

Errors are those of the logits against float64, relative to the largest logit.
"""

import copy
import sys
import time

import numpy as np
import torch
import transformers as hf

import anygemm as ag
from anygemm.torch import reproducible


def noise(*shape):
    return torch.from_numpy(ag.random(shape, 0, device="cpu").numpy())


def classifier(name):
    model = hf.AutoModelForImageClassification.from_pretrained(name)
    # Blocks of colour with a little grain.
    image = noise(1, 3, 7, 7).repeat_interleave(32, 2).repeat_interleave(32, 3) * 2
    image += noise(1, 3, 224, 224) / 4

    def run(model):
        logits = model(image.to(model.dtype)).logits
        return logits, logits.topk(5).indices

    return model, run


def whisper(name):
    model = hf.WhisperForConditionalGeneration.from_pretrained(name)
    # Three seconds of a buzz that swells and glides, much as vowels do.
    seconds = np.arange(48000) / 16000
    phase = 2 * np.pi * (120 * seconds + 4 * np.sin(5 * seconds))
    sound = sum(np.sin(n * phase) / n for n in range(1, 20)) * np.sin(6 * seconds) ** 2 / 4
    extract = hf.WhisperFeatureExtractor.from_pretrained(name)
    features = extract(sound, sampling_rate=16000, return_tensors="pt").input_features

    def run(model):
        options = {"return_dict_in_generate": True, "output_logits": True, "max_new_tokens": 8}
        output = model.generate(features.to(model.dtype), language="en", **options)
        return torch.stack(output.logits), output.sequences

    return model, run


MODELS = {
    "resnet": (classifier, "microsoft/resnet-50"),
    "vit": (classifier, "google/vit-base-patch16-224"),
    "whisper": (whisper, "openai/whisper-tiny"),
}


def main():
    for load, name in map(MODELS.get, sys.argv[1:] or MODELS):
        model, run = load(name)
        with torch.no_grad():
            truth, choices = run(copy.deepcopy(model).double())
        blocks = {mode: reproducible(mode) for mode in ("exact", "fixed")}
        for way, block in ({"plain": torch.no_grad()} | blocks).items():
            with block:
                run(model)
                start = time.perf_counter()
                logits, chosen = run(model)
                seconds = time.perf_counter() - start
            error = (logits - truth).abs().max() / truth.abs().max()
            agrees = "the same" if torch.equal(chosen, choices) else "OTHER"
            print(
                f"{name}, {way}: error {error:.1e}, {agrees} choices, {seconds:.2f} s", flush=True
            )


if __name__ == "__main__":
    main()
