"""PyTorch's own 4-bit product beside anygemm's Q4_0, on a CUDA card in bfloat16.

Both have groups of 32, and both are timed and checked as `anygemm bench --format q4_0` does it.
"""

from functools import partial

import torch

from anygemm.tools.bench import cublas, report, runner
from anygemm.tools.bench.check import Sample
from anygemm.tools.bench.suite import Case, Operands
from anygemm.tools.cli.output import print_table

GROUP = 32


def time_pytorch(peer, case):
    """Its values are (code - 8) * scale + zero, and it takes two codes to a byte."""
    a = cublas.random((case.m, case.k), 1, "cuda").bfloat16()
    codes = (cublas.random((case.n, case.k), 2, "cuda") * 8).floor() + 8
    scales = (cublas.random((case.n, case.k // GROUP), 3, "cuda") / 512).bfloat16()
    values = ((codes - 8) * scales.repeat_interleave(GROUP, 1)).bfloat16()
    pairs = (16 * codes[:, ::2] + codes[:, 1::2]).to(torch.uint8)
    weight = torch._convert_weight_to_int4pack(pairs, 8)
    scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
    work = partial(torch._weight_int4pack_mm, a, weight, GROUP, scales_and_zeros)
    return peer.time_work(work, Sample(case, Operands(a, values.T), peer.fetch))


def main():
    found = runner.run(device="cuda", dtype="bfloat16", formats=["q4_0"])
    peer, lines = cublas.CuBlas("cuda", found["cold_cache"]), []
    for row in found["rows"]:
        theirs = time_pytorch(peer, Case("", row["m"], row["k"], row["n"], dtype="bfloat16"))
        ratios = row["ratio"], report.ratio(theirs, row["peer"]), report.ratio(row["ours"], theirs)
        lines.append([report.sizes(row), *map(report.ratio_text, ratios)])
    print(f"{found['device_name']}; {found['peer_detail']}")
    print_table(["MxKxN", "Q4_0 / cuBLAS", "int4pack / cuBLAS", "Q4_0 / int4pack"], lines, left=1)
    if any("WRONG" in line for line in lines):
        raise SystemExit("A result is wrong")


if __name__ == "__main__":
    main()
