"""Activations and losses with their derivatives, embeddings, and products of other shapes."""

from functools import partial
from typing import Any

import torch

from ... import api
from ..layer import PackedLinear
from .cases import Inputs, vector, vectors

aten, F = torch.ops.aten, torch.nn.functional
_KINDS = ("float32 exact", "bfloat16 tensor")

#: Each with the arguments that follow x, in the op and in its derivative.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "hardshrink": (0.5,),
    "hardsigmoid": (),
    "hardswish": (),
    "hardtanh": (-2, 3),
    "mish": (),
    "softplus": (1.5, 6),
    "softshrink": (0.3,),
    "glu": (0,),
}
_LOSSES: dict[str, tuple[Any, ...]] = {
    "huber_loss": (0.7,),
    "mse_loss": (),
    "smooth_l1_loss": (0.7,),
    "soft_margin_loss": (),
}


def _activation(name: str, x: Inputs) -> Any:
    y = getattr(aten, name)(z := x(98) * 8, *_ACTIVATIONS[name])
    return y, getattr(aten, f"{name}_backward")(x(*y.shape), z, *_ACTIVATIONS[name])


def _loss(name: str, x: Inputs) -> Any:
    cases = [(x(7, 9), x(7, 9), reduction, *_LOSSES[name]) for reduction in range(3)]
    losses = [getattr(aten, name)(*case) for case in cases]
    derivative = getattr(aten, f"{name}_backward")
    return losses, [derivative(x(*y.shape), *case) for y, case in zip(losses, cases, strict=True)]


def _cross_entropy(x: Inputs) -> Any:
    weights = x(9) + 2
    return [
        F.cross_entropy(x(7, 9, *more) * 4, x.integers(9, 7, *more), weight, ignore_index=2, **how)
        for more, weight in (((), None), ((), weights), ((2, 3), weights))
        for how in ({}, {"reduction": "none"}, {"reduction": "sum", "label_smoothing": 0.1})
    ]


def _binary_cross_entropy(x: Inputs) -> Any:
    p, target, weight = x(7, 9).abs(), x(7, 9).abs(), x(9).abs()
    return (
        F.binary_cross_entropy(p, target, weight),
        aten.binary_cross_entropy_backward(x(), p, target, weight),
        F.binary_cross_entropy_with_logits(x(7, 9) * 9, target, weight, pos_weight=x(9) + 2),
    )


def _bags(x: Inputs) -> Any:
    table, index = x(9, 5), x.integers(9, 20)
    offsets = torch.tensor([0, 3, 3, 11], device=x.device)
    bags = [F.embedding_bag(index, table, offsets, mode=it) for it in ("sum", "mean", "max")]
    keywords = {"mode": "sum", "per_sample_weights": x(20), "padding_idx": 2}
    return bags, F.embedding_bag(index, table, offsets, **keywords)


def _experts(x: Inputs) -> Any:
    ends = torch.tensor([8, 8, 16, 24], dtype=torch.int32, device=x.device)
    return (
        aten._grouped_mm(x(24, 16), x.weight(4, 8, 16).mT, ends),
        aten._grouped_mm(x(4, 8, 16), x(16, 24), ends),
        aten._grouped_mm(x(8, 24), x(24, 16), ends),
        aten._grouped_mm(x(4, 8, 16), x(4, 16, 8)),
    )


def _encoder(x: Inputs) -> Any:
    """With the settings for which PyTorch would take its fused path."""
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, device="meta")
    model = torch.nn.TransformerEncoder(layer, 2).eval()
    weights = {key: x(*it.shape) * 0.5 for key, it in sorted(model.state_dict().items())}
    model.load_state_dict(weights, assign=True)
    y, padding = x(2, 7, 16), torch.arange(14, device=x.device).view(2, 7) > 10
    with torch.no_grad():
        return model(y, src_key_padding_mask=padding)[~padding], model.layers[0].self_attn(y, y, y)


def _recurrent(kind: Any, options: dict[str, Any], x: Inputs) -> Any:
    """A layer on padded and on packed sequences, and its cell."""
    layer = kind(4, 6, 2, bidirectional=True, batch_first=True, device="meta", **options)
    cell = getattr(torch.nn, f"{kind.__name__}Cell")(4, 6, device="meta")
    for model in layer, cell:
        weights = {key: x(*it.shape) for key, it in sorted(model.state_dict().items())}
        model.load_state_dict(weights, assign=True)
    cell.nonlinearity = options.get("nonlinearity")
    y, ends = layer(torch.nn.utils.rnn.pack_sequence([x(5, 4), x(3, 4), x(3, 4)]))
    return layer(x(2, 3, 4)), y.data, ends, cell(x(3, 4), cell(x(3, 4)))


def _products(x: Inputs) -> Any:
    a, b, c, v = x(2, 5, 70), x(2, 70, 3), x(5, 3), x(70)
    plain = a @ b, a[0].mm(b[0]), a.bmm(b), a[0].mv(v), v.dot(v), F.linear(a, b[0].T, c[0])
    scales = {"alpha": 0.3, "beta": -2}
    added = c.addmm(a[0], b[0], **scales), c.baddbmm(a, b), c[:, 0].addmv(a[0], v, **scales)
    return plain, added


vectors({name: partial(_activation, name) for name in _ACTIVATIONS}, kinds=_KINDS)
vectors({name: partial(_loss, name) for name in _LOSSES}, kinds=_KINDS)
vectors(
    {
        "elu": lambda x: [
            (F.elu(z := x(99) * 8, 0.7), F.selu(z), F.celu(z, 0.7)),
            aten.elu_backward(x(99), 0.7, 1, 1, False, z),
        ],
        "leaky_relu": lambda x: [
            F.leaky_relu(z := x(99), 0.1),
            aten.leaky_relu_backward(x(99), z, 0.1, False),
        ],
        "prelu": lambda x: [
            F.prelu(z := x(7, 9), slopes := x(9)),
            aten._prelu_kernel_backward(x(7, 9), z, slopes.expand(7, 9)),
        ],
        "log_sigmoid_backward": lambda x: aten.log_sigmoid_backward(
            x(99), z := x(99) * 9, aten.log_sigmoid_forward(z)[1]
        ),
        "logit_backward": lambda x: aten.logit_backward(x(99), x(99).abs(), 0.1),
        "threshold": lambda x: F.threshold(x(99), 0.25, 3),
        "safe softmax": lambda x: aten._safe_softmax(x(9, 2).relu().log(), 1),
        "cross_entropy": _cross_entropy,
        "binary_cross_entropy": _binary_cross_entropy,
        "margin losses": lambda x: [
            F.multi_margin_loss(x(7, 9), x.integers(9, 7), 2, 0.5, x(9)),
            F.multilabel_margin_loss(
                x(7, 9), torch.arange(63, device=x.device).view(7, 9) % 10 - 1
            ),
        ],
        "ctc_loss": lambda x: F.ctc_loss(
            x(12, 3, 5).float().log_softmax(2), x.integers(4, 3, 4) + 1, [12, 9, 5], [4, 2, 0]
        ),
        "embedding with max_norm": lambda x: F.embedding(x.integers(9, 20), x(9, 5), max_norm=1),
        "embedding_bag": _bags,
        "outer and cross products": lambda x: [
            x(7, 9).addr(x(7), x(9), beta=0.3, alpha=2),
            torch.linalg.cross(x(9, 3), x(9, 3)),
        ],
        "dot products": lambda x: [x(99).vdot(x(99)), torch.linalg.vecdot(x(99), x(99))],
    },
    kinds=_KINDS,
)
vectors(
    {
        "experts": _experts,
        "TransformerEncoder": _encoder,
        "addbmm": lambda x: x(5, 3).addbmm(x(2, 5, 7), x(2, 7, 3), beta=0.3, alpha=2),
        "bilinear": lambda x: F.bilinear(x(5, 3), x(5, 4), x.weight(6, 3, 4), x(6)),
    },
    kinds=[*_KINDS, "float32 fixed"],
)
vectors(
    {
        "LSTM": partial(_recurrent, torch.nn.LSTM, {"proj_size": 3}),
        "GRU": partial(_recurrent, torch.nn.GRU, {"bias": False}),
        "RNN with tanh": partial(_recurrent, torch.nn.RNN, {"nonlinearity": "tanh"}),
        "RNN with relu": partial(_recurrent, torch.nn.RNN, {"nonlinearity": "relu"}),
    },
    kinds=["bfloat16 tensor", "float32 fixed"],
)
vector("weight_norm", kinds=_KINDS)(lambda x: aten._weight_norm(x(5, 3, 7), x(5, 1, 1)))
vector("products", kinds=[*_KINDS, "float32 fixed", "float64 exact"])(_products)


@vector("PackedLinear", kinds=["float32 exact"])
def _packed(x: Inputs) -> Any:
    packed = api.pack(x(70, 9).cpu().numpy(), mode="exact", device="cpu")
    return PackedLinear(packed, x(9).cpu()).to(x.device)(x(5, 70))
