"""Real models inside `reproducible`, against plain PyTorch, on the CPU.

python benchmarks/pretrained.py [minilm] [resnet] [vit] [whisper] [gpt2]   # downloads their weights

Errors are against float64, relative to the largest value. MiniLM needs `sentence-transformers`.
Each model gives a function that runs it, and returns its values and what it chose by them.
"""

import copy
import sys

import numpy as np
import torch
import transformers as hf

import anygemm as ag
from anygemm.torch import reproducible


def noise(*shape):
    return torch.from_numpy(ag.random(shape, 0, device="cpu").numpy())


def encoder(name):
    from sentence_transformers import SentenceTransformer

    sentences = [
        "The cat sleeps.",
        "Floating-point addition is not associative.",
        "A kitten is having a nap on the sofa.",
        "The order of its terms changes the last bits of a sum.",
    ]

    def run(model, _=None):
        embeddings = model.encode(sentences, convert_to_tensor=True)
        return embeddings, model.similarity(embeddings, embeddings).argsort()

    return SentenceTransformer(name, device="cpu"), run


def classifier(name):
    model = hf.AutoModelForImageClassification.from_pretrained(name)
    # Blocks of colour with a little grain.
    image = noise(1, 3, 7, 7).repeat_interleave(32, 2).repeat_interleave(32, 3) * 2
    image += noise(1, 3, 224, 224) / 4

    def run(model, _=None):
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

    def run(model, _=None):
        options = {"return_dict_in_generate": True, "output_logits": True, "max_new_tokens": 8}
        output = model.generate(features.to(model.dtype), language="en", **options)
        return torch.stack(output.logits), output.sequences

    return model, run


def sampler(name):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The order of a sum", return_tensors="pt")
    options = {"return_dict_in_generate": True, "output_logits": True, "max_new_tokens": 16}

    def run(model, sampled=None):
        """Plain PyTorch draws other numbers, so the truth is found for the tokens of each run."""
        if sampled is not None:
            return model(sampled).logits[0, prompt.input_ids.shape[1] - 1 : -1], None
        torch.manual_seed(0)
        output = model.generate(**prompt, do_sample=True, pad_token_id=0, **options)
        print(" ", repr(tokenizer.decode(output.sequences[0])))
        return torch.cat(output.logits), output.sequences

    return hf.AutoModelForCausalLM.from_pretrained(name), run


MODELS = {
    "minilm": (encoder, "sentence-transformers/all-MiniLM-L6-v2"),
    "resnet": (classifier, "microsoft/resnet-50"),
    "vit": (classifier, "google/vit-base-patch16-224"),
    "whisper": (whisper, "openai/whisper-tiny"),
    "gpt2": (sampler, "openai-community/gpt2"),
}


def main():
    for load, name in map(MODELS.get, sys.argv[1:] or MODELS):
        model, run = load(name)
        wide = copy.deepcopy(model).double()
        for way in "plain", "exact", "fixed":
            with torch.no_grad() if way == "plain" else reproducible(way):
                values, chosen = run(model)
            with torch.no_grad():
                truth, choices = run(wide, chosen)
            error = (values - truth).abs().max() / truth.abs().max()
            line = f"{name}, {way}: error {error:.1e}, digest {ag.digest(values)[:12]}"
            if choices is not None:
                line += ", the same choices" if torch.equal(chosen, choices) else ", OTHER choices"
            print(line, flush=True)


if __name__ == "__main__":
    main()
