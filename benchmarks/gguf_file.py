"""Packs every matrix of a GGUF file, and checks its size, its values and its products.

llama-quantize model-f16.gguf model.gguf Q4_K_M
python benchmarks/gguf_file.py model.gguf --device webgpu
"""

import argparse
from collections import defaultdict

import gguf
import numpy as np

import anygemm as ag
from anygemm.tools import truth
from anygemm.tools.cli.output import print_table


def checks(tensor, index, device):
    """By name, whether each holds. Every output of each product is looked at."""
    data = tensor.data if index is None else tensor.data[index]
    values = gguf.dequantize(data, tensor.tensor_type).T
    weight = ag.pack(tensor, index=index, device=device)
    found = {
        "size": weight.nbytes <= 1.1 * data.nbytes,
        "values": np.array_equal(weight.numpy(), values),
    }
    a = ag.random((17, len(values)), 1, device="cpu").numpy()
    for name, rows in ("fast, 1 row", a[:1]), ("fast, 17 rows", a):
        found[name] = truth.in_float64(rows, values).matches(ag.matmul(rows, weight))
    for mode, rows in ("exact", a[:3]), ("tensor", a[:3].astype(np.float16)):
        if weight.format or mode == "exact":
            result = ag.matmul(rows, ag.pack(tensor, index=index, mode=mode, device=device))
            wanted = ag.matmul(rows, values.astype(rows.dtype), mode=mode, device="cpu")
            found[f"{mode}'s bits"] = ag.digest(result) == ag.digest(wanted)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--device")
    options = parser.parse_args()
    results, wrong = defaultdict(lambda: defaultdict(list)), []
    for tensor in gguf.GGUFReader(options.file).tensors:
        experts = range(tensor.shape[2]) if len(tensor.shape) == 3 else [None]
        for index in experts if len(tensor.shape) > 1 else ():
            for name, right in checks(tensor, index, options.device).items():
                results[name][tensor.tensor_type.name].append(right)
                wrong += [] if right else [f"{tensor.name}: {name}"]
    kinds = sorted(results["size"])
    lines = (
        [name, *(f"{sum(row[kind])} of {len(row[kind])}" for kind in kinds)]
        for name, row in results.items()
    )
    print_table(["right", *kinds], lines, left=1)
    if wrong:
        raise SystemExit("Wrong:\n" + "\n".join(wrong))


if __name__ == "__main__":
    main()
