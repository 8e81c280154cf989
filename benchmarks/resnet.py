"""ResNet-50 inside `reproducible`, against plain float32 PyTorch with TF32 off, in the same run.

python benchmarks/resnet.py                  # 64 images in `fixed`; it needs a CUDA card
python benchmarks/resnet.py --channels-last  # both sides in that memory format
python benchmarks/resnet.py --mode exact     # inference only
python benchmarks/resnet.py --profile        # also where the card's time goes
"""

import argparse
import collections
import statistics
import time
from contextlib import nullcontext
from functools import partial

import torch
from transformers import ResNetConfig, ResNetForImageClassification

from anygemm.torch import reproducible


def jobs(batch, form):
    with torch.device("cuda"):
        model = ResNetForImageClassification(ResNetConfig(num_labels=1000)).to(memory_format=form)
        images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=form)
        labels = torch.randint(1000, (batch,))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def train():
        optimizer.zero_grad()
        model.train()(images, labels=labels).loss.backward()
        optimizer.step()

    def infer():
        with torch.no_grad():
            model.eval()(images)

    return {"training step": train, "inference": infer}


def milliseconds(job, repeats=5):
    """The median from an idle card to an idle card, and how much of it the host was busy."""
    whole, host = [], []
    for _ in range(2 + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        job()
        host.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        whole.append(time.perf_counter() - start)
    return [1e3 * statistics.median(times[2:]) for times in (whole, host)]


def profile(job):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as recorded:
        job()
        torch.cuda.synchronize()
    kernels = collections.defaultdict(list)
    for event in recorded.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            kernels[event.name].append(event.device_time / 1e3)
    for name, times in sorted(kernels.items(), key=lambda item: -sum(item[1]))[:14]:
        print(f"  {sum(times):6.2f} ms in {len(times):4} x {name[:150]}")


def depthwise(mode):
    x, weight = (
        torch.randn(64, 144, 56, 56, device="cuda"),
        torch.randn(144, 1, 3, 3, device="cuda"),
    )
    job = partial(torch.conv2d, x, weight, padding=1, groups=144)
    plain = milliseconds(job)[0]
    with reproducible(mode):
        print(f"a depthwise layer: plain {plain:.2f} ms, {mode} {milliseconds(job)[0]:.2f} ms")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", default="fixed")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args(arguments)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    # cuDNN may time its algorithms and keep the best.
    torch.backends.cudnn.benchmark = True
    form = torch.channels_last if options.channels_last else torch.contiguous_format
    print(f"{torch.cuda.get_device_name()}, {options.batch} images, {form}")
    for name, job in jobs(options.batch, form).items():
        if options.mode != "fixed" and name != "inference":
            continue
        times = []
        for block in nullcontext(), reproducible(options.mode, grad=name != "inference"):
            with block:
                times.append(milliseconds(job))
                if options.profile:
                    profile(job)
        (plain, _), (ours, host) = times
        print(
            f"{name}: plain {plain:.1f} ms, {options.mode} {ours:.1f} ms (host {host:.1f}), "
            f"{ours / plain:.2f} times as long",
            flush=True,
        )
    depthwise(options.mode)


if __name__ == "__main__":
    main()
