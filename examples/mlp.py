"""A two-layer perceptron with packed float16 weights, which stays on the device throughout.

Set ANYGEMM_DEVICE to choose the device.
"""

import numpy as np

import anygemm as ag

rng = np.random.default_rng(0)
batch, width, hidden = 32, 256, 1024


def layer(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """A weight and a bias. The weight is outputs x inputs, as PyTorch stores it."""
    weight = rng.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float16)
    return weight, rng.normal(0, 0.1, outputs).astype(np.float32)


(w1, b1), (w2, b2) = layer(width, hidden), layer(hidden, width)

# Once: lay the weights out for the device's fastest kernels, and put the biases beside them.
up, down = ag.pack(w1.T), ag.pack(w2.T)
up_bias, down_bias = ag.asarray(b1, device=up.device), ag.asarray(b2, device=up.device)


def forward(x: ag.Array) -> ag.Array:
    """Two products. The biases, the activation and the residual are fused into them."""
    h = ag.matmul(x, up, bias=up_bias, activation="relu")
    y: ag.Array = ag.matmul(h, down, bias=down_bias, c=x)
    return y


x = rng.standard_normal((batch, width), np.float32)
y = forward(ag.asarray(x, device=up.device)).numpy()

want = x + np.maximum(x.astype(np.float64) @ w1.T + b1, 0) @ w2.T + b2
np.testing.assert_allclose(y, want, atol=1e-4)
print(f"{batch} inputs on {up.device}: within {np.abs(y - want).max():.1e} of float64")
