"""Finds each query's nearest neighbours among embeddings that stay on the device.

Set ANYGEMM_DEVICE to choose the device.
"""

import numpy as np

import anygemm as ag

rng = np.random.default_rng(0)
count, width, top = 10_000, 128, 5
embeddings = rng.standard_normal((count, width), np.float32).astype(np.float16)

# |q - e|^2 = |q|^2 - 2 q.e + |e|^2. The first term changes no ranking, and the last is a bias.
index = ag.pack(embeddings.T)
norms = ag.asarray(np.square(embeddings, dtype=np.float32).sum(axis=1), device=index.device)


def search(queries: np.ndarray) -> np.ndarray:
    """For each query, the rows of the `top` nearest embeddings, nearest first."""
    scores = ag.matmul(queries, index, alpha=-2, bias=norms)  # NumPy in, NumPy out
    best = np.argpartition(scores, top, axis=1)[:, :top]
    return np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(axis=1), 1)


# Noisy copies of known embeddings, so that each query should lead back to its source.
sources = rng.choice(count, 16, replace=False)
queries = embeddings[sources] + 0.5 * rng.standard_normal((16, width), np.float32)
found = search(queries)

np.testing.assert_array_equal(found[:, 0], sources)
for query, rows in zip(queries.astype(np.float64), found, strict=True):
    distances = np.linalg.norm(embeddings - query, axis=1)
    np.testing.assert_allclose(distances[rows], np.sort(distances)[:top], rtol=1e-5)
print(f"{len(queries)} queries on {index.device}: the {top} nearest of {count} agree with float64")
