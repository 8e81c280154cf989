"""Transformers with seeded weights, and the ways of running one that must agree."""

from anygemm.torch import reproducible
from tests.support.torch_helpers import digest, seeded, torch

SMALL = {
    "gpt2": {"n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 64},
    "llama": {"num_key_value_heads": 2},
    "qwen2": {"num_key_value_heads": 2},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 7},
    "gemma2": {"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 7, "pad_token_id": 0},
    "bert": {"max_position_embeddings": 64},
}
SIZES = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4}


def small(name, attention="sdpa"):
    sizes = SMALL[name] | ({} if name == "gpt2" else SIZES)
    if name == "gemma2":  # It caps its scores, which only attention that is written out can do.
        attention = "eager"
    return build(name, attention, vocab_size=101, bos_token_id=0, eos_token_id=0, **sizes)


def build(name, attention="sdpa", **sizes):
    # Late, so that a machine without it fails these tests and can still collect the others.
    import transformers as hf
    from transformers import initialization

    config = hf.AutoConfig.for_model(name, **sizes)
    kind = hf.AutoModelForMaskedLM if name == "bert" else hf.AutoModelForCausalLM
    with initialization.no_init_weights(), reproducible():
        model = kind.from_config(config, attn_implementation=attention).eval()
    model.tie_weights()
    with torch.no_grad():
        for seed, (key, weight) in enumerate(sorted(model.named_parameters())):
            scales = weight.ndim == 1 and key.endswith("weight")
            weight.copy_(seeded(tuple(weight.shape), seed) * 0.125 + scales)
    return model


def tokens(shape, seed, place):
    return ((seeded(shape, seed) + 1) * 50).long().to(place)


def ways(model, length=19, left=5, right=14):
    """The digest of one sequence's logits, by each way of getting them."""
    import transformers as hf

    ids = tokens((1, length), 1, model.device)
    logits = {"alone": model(ids).logits[0]}
    logits["batched"] = model(torch.cat([tokens((2, length), 2, ids.device), ids])).logits[2]
    for way, sides in {"left": (left, 0), "right": (0, right), "both": (left, right)}.items():
        logits[f"padded {way}"] = padded(model, ids, *sides)

    if model.config.model_type != "bert":
        for sizes in [length - 5, 3, 1, 1], [1, 2, 4, 9, length - 16]:
            for cache in hf.DynamicCache(config=model.config), static_cache(model, length + 22):
                logits[f"{type(cache).__name__} {sizes}"] = in_chunks(model, ids, sizes, cache)
    assert logits["alone"].isfinite().all()
    return {way: digest(x) for way, x in logits.items()}


def padded(model, ids, left, right):
    """The logits of a sequence that is padded, beside one that is not."""
    stop = left + ids.shape[1]
    batch = tokens((2, stop + right), 3, ids.device)
    mask = torch.ones_like(batch)
    batch[0, left:stop], mask[0, :left], mask[0, stop:] = ids[0], 0, 0
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    return model(batch, attention_mask=mask, position_ids=positions).logits[0, left:stop]


def static_cache(model, length):
    import transformers as hf

    return hf.StaticCache(config=model.config, max_cache_len=length)


def in_chunks(model, ids, sizes, cache):
    return torch.cat([model(step, past_key_values=cache).logits[0] for step in ids.split(sizes, 1)])


def save_with_tokenizer(model, folder):
    """Its words are "w0" to "w100"."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(101)}, unk_token="w1")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    model.save_pretrained(folder)
