"""Runs PyTorch's OpInfos in a strict block, and counts those that agree with plain PyTorch.

    python benchmarks/opinfos.py --save cpu.json
    python benchmarks/opinfos.py --device cuda --jobs 8 --against cpu.json

Each OpInfo runs its own samples, and a few with long rows that are full of ties. Samples are
made on the CPU and named by their digest, so runs on other devices, and with other releases of
PyTorch or anygemm, can be compared wherever they have one in common. It needs `expecttest`.
"""

import argparse
import hashlib
import json
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import set_rng_seed
from torch.utils._pytree import tree_leaves, tree_map

from anygemm.torch import reproducible

OPINFOS = {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}
#: Their values are whatever the memory held.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")
#: PyTorch leaves open which of equal values they take, so only their values are compared.
TIES = ("sort", "topk", "median", "nanmedian", "kthvalue", "mode", "argsort")
#: These are not stretched. Their indices would repeat where no write is defined to win, or would
#: go unchecked, or their results would be huge.
SHORT = re.compile(
    r"scatter$|index_copy|put$|unpool|segment|ctc|_batch_norm|^lu|linalg.lu|ldl|diag|combinat|cartes"
)
LONG, MOST_ELEMENTS = 4099, 150_000


def tensors(nest):
    numbers = (torch.tensor(x) if isinstance(x, int | float) else x for x in tree_leaves(nest))
    return [x for x in numbers if isinstance(x, torch.Tensor)]


def digest(nest):
    sha = hashlib.sha256()
    for x in tensors(nest):
        x = x.detach().cpu().to_dense().resolve_conj().resolve_neg()
        sha.update(f"{x.dtype}{tuple(x.shape)}".encode())
        x = torch.view_as_real(x) if x.is_complex() else x
        x = x.double().masked_fill(x.isnan(), torch.nan) if x.is_floating_point() else x
        sha.update(x.contiguous().numpy().tobytes())
    return sha.hexdigest()[:12]


def name_of(sample):
    kinds = str | int | float | torch.dtype | None
    plain = [x if isinstance(x, kinds) else "" for x in tree_leaves(sample)]
    return digest([sample, [*repr([plain, *sample[1]]).encode()]])


def moved(sample, device="cpu", widen=False):
    """A copy in which each tensor has its strides, and what lies round it."""

    def move(x):
        if isinstance(x, str | torch.device) and str(x) == "cpu":
            return device
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
            return x
        whole = x.new_empty(0).set_(x.untyped_storage())
        dtype = torch.float64 if widen and x.is_floating_point() else x.dtype
        copy = whole.to(device, dtype, copy=True)
        return copy.as_strided(x.shape, x.stride(), x.storage_offset())

    return tree_map(move, sample)


def stretched(sample):
    """Axes as long as the input's last get LONG elements, drawn from the tensor's own."""
    first = next(iter(tensors(sample)), None)
    if first is None or not first.ndim or first.shape[-1] < 2:
        return None

    def stretch(x):
        if not isinstance(x, torch.Tensor) or x.shape[-1:] != first.shape[-1:] or not x.numel():
            return x
        if x.layout != torch.strided or x.numel() // x.shape[-1] * LONG > MOST_ELEMENTS:
            return x
        return x.flatten()[torch.randint(x.numel(), (*x.shape[:-1], LONG))]

    longer = tree_map(stretch, sample)
    return longer if tensors(longer)[0] is not first else None


def samples(op, dtype, most):
    set_rng_seed(0)
    every = [((it.input, *it.args), it.kwargs) for it in op.sample_inputs("cpu", dtype)]
    yield from every[:: -(-len(every) // most) or 1]
    if not SHORT.search(op.name):
        long = [it for it in map(stretched, every[:: len(every) // 12 + 1]) if it]
        yield from long[:: len(long) // 3 + 1]


def call(op, sample):
    return op(*sample[0], **sample[1])


def into_out(op, sample):
    """The `out=` form, into empty tensors."""
    with torch.random.fork_rng([]):
        out = tree_map(lambda x: x.new_empty(0), call(op, sample))
    op(*sample[0], **sample[1], out=out)
    return out


def in_place(op, sample):
    op.inplace_variant(*sample[0], **sample[1])
    return sample[0][0]


def gradients(op, sample):
    inputs = [x.requires_grad_() for x in tree_leaves(sample[0]) if is_float(x) and x.ndim]
    results = [x for x in tensors(call(op, sample)) if x.requires_grad and is_float(x)]
    ramps = [torch.arange(x.numel(), device=x.device).view(x.shape) % 5 - 1.5 for x in results]
    return torch.autograd.grad(results, inputs, ramps, allow_unused=True)


def is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


FORMS = {"plain": call, "out": into_out, "in-place": in_place, "gradient": gradients}


def is_close(found, wanted, values=True):
    """To 1e-4 of each value, and 1e-5 of the largest. Narrow types get four of their units."""
    found, wanted = tensors(found), tensors(wanted)
    if [x.shape for x in found] != [x.shape for x in wanted]:
        return False
    for x, y in zip(found, wanted, strict=True) if values else ():
        x, y = x.detach().cpu().to_dense(), y.detach().cpu().to_dense()
        if x.is_floating_point() or x.is_complex():
            least = 4 * torch.finfo(x.dtype).eps
            size = float(y.abs().nan_to_num(0, 0).max()) if y.numel() else 0
            atol = max(1e-5, least) * max(size, 1)
            if not x.allclose(y.to(x.dtype), max(1e-4, least), atol, equal_nan=True):
                return False
        elif not x.equal(y):
            return False
    return True


def agrees(op, form, sample, found, wanted, block):
    if [x.dtype for x in tensors(found)] != [x.dtype for x in tensors(wanted)]:
        return False
    if op.name.startswith(UNDEFINED):
        return is_close(found, wanted, values=False)
    if is_close(found, wanted):
        return True
    if op.name in TIES and isinstance(found, tuple):
        return is_close(found[0], wanted[0])
    if op.name == "argsort":
        return is_close(found, call(op, (sample[0], sample[1] | {"stable": True})))
    # Random values can only be of the right shape. The tests of the generator check them.
    if digest(block(seed=1)) != digest(block(seed=2)):
        return is_close(found, wanted, values=False)
    return is_close(found, form(op, moved(sample, widen=True)))


def survey(name, device="cpu", dtype="float32", mode="exact", form="plain", most=1000, judge=True):
    """A verdict, and the digests of the results by those of their samples."""
    op, digests, verdict = OPINFOS[name], {}, "agrees"
    run, keywords = FORMS[form], {"grad": True} if form == "gradient" else {}
    if getattr(torch, dtype) not in op.supported_dtypes("cpu"):
        return "unsupported", digests
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in samples(op, getattr(torch, dtype), most):

            def block(sample=sample, **seed):
                there = moved(sample, device)
                if name == "tensor_split":  # PyTorch wants its indices on the CPU.
                    there = (there[0][0], *sample[0][1:]), there[1]
                torch.manual_seed(0)
                with reproducible(mode, **seed, **keywords):
                    return run(op, there)

            try:
                wanted = run(op, moved(sample))
            except Exception:
                continue
            if sum(x.numel() for x in tensors(wanted)) > 8 * MOST_ELEMENTS:
                continue
            try:
                found = block()
                if judge and not agrees(op, run, sample, found, wanted, block):
                    verdict = f"WRONG: sample {len(digests)}"
            except NotImplementedError as error:
                verdict = verdict if "WRONG" in verdict else f"refused: {str(error).split()[0]}"
            except Exception as error:
                verdict = f"FAILED: sample {len(digests)}: {error!r:.200}"
            else:
                digests[name_of(sample)] = "" if op.name.startswith(UNDEFINED) else digest(found)
    return verdict if digests or verdict != "agrees" else "unsupported", digests


def compare(results, others):
    both = [
        (name, found == others[name][1][key])
        for name, (_, digests) in results.items()
        for key, found in digests.items()
        if key in others.get(name, ("", {}))[1]
    ]
    differ = sorted({name for name, same in both if not same})
    print(
        f"{len(both)} samples of {len(dict(both))} OpInfos are in both runs; these differ: {differ}"
    )
    return differ


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="OpInfos whose names hold one of these")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--mode", default="exact")
    parser.add_argument("--form", default="plain", choices=FORMS)
    parser.add_argument("--most", type=int, default=1000, help="samples of each OpInfo")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--digests-only", action="store_true", help="do not compare with PyTorch")
    parser.add_argument("--save", help="write the verdicts and digests to this file")
    parser.add_argument("--against", help="compare the digests with such a file's")
    given = parser.parse_args()

    names = [it for it in OPINFOS if any(part in it for part in given.names or [""])]
    settings = {key: getattr(given, key) for key in ("device", "dtype", "mode", "form", "most")}
    one, results = partial(survey, judge=not given.digests_only, **settings), {}
    # Importing the OpInfos starts CUDA, which a forked child could not use.
    with ProcessPoolExecutor(given.jobs, get_context("spawn"), torch.set_num_threads, [1]) as pool:
        for name, result in zip(names, pool.map(one, names), strict=True):
            results[name] = result
            if result[0] not in ("agrees", "unsupported"):
                print(name, result[0], flush=True)
    verdicts = [verdict.split(":")[0] for verdict, _ in results.values()]
    counts = ", ".join(f"{it}: {verdicts.count(it)}" for it in sorted(set(verdicts)))
    print(f"PyTorch {torch.__version__}, {len(names)} OpInfos. {counts}")
    if given.save:
        with open(given.save, "w") as file:
            json.dump(results, file)
    differ = []
    if given.against:
        with open(given.against) as file:
            differ = compare(results, json.load(file))
    sys.exit(bool(differ) or "WRONG" in verdicts or "FAILED" in verdicts)


if __name__ == "__main__":
    main()
