"""The formulas of the backward pass and of Adam's step. Their bits are frozen."""

from functools import cache

from .definitions import _SQRT_2_OVER_PI, _erfc, attention_weights, exp, mean, rsqrt, sigmoid, total
from .random import is_kept, masked
from .trace import Formula, Value, column, maximum, minimum, sqrt, typed, where


def of_tanh(grad: Value, y: Value) -> Value:
    return grad * (1 - y * y)


def of_sigmoid(grad: Value, y: Value) -> Value:
    return grad * (y * (1 - y))


def of_silu(grad: Value, x: Value) -> Value:
    x = _bounded(x)
    return grad * (sigmoid(x) * (1 + x * sigmoid(-x)))


def of_gelu(grad: Value, x: Value) -> Value:
    x = _bounded(x)
    tail = _erfc(abs(x) * 0.7071067811865476) * 0.5
    return grad * (where(x < 0, tail, 1 - tail) + x * exp(x * x * -0.5) * (_SQRT_2_OVER_PI / 2))


def of_gelu_tanh(grad: Value, x: Value) -> Value:
    x = _bounded(x)
    decay = exp((x + x * x * x * 0.044715) * (-2 * _SQRT_2_OVER_PI))
    gate, steepness = 1 / (decay + 1), (1 + x * x * 0.134145) * (2 * _SQRT_2_OVER_PI)
    return grad * (gate * (1 + x * steepness * (decay * gate)))


def _bounded(x: Value) -> Value:
    """Beyond this an activation's slope is 0 or 1, but Inf * 0 would be NaN."""
    return minimum(maximum(x, -400), 400)


def of_softmax(grad: Value, y: Value) -> Value:
    return y * (grad - total(grad * y))


def of_log_softmax(grad: Value, y: Value) -> Value:
    return grad - exp(y) * total(grad)


of_dropout = typed(masked)


def of_norm(
    grad: Value, x: Value, weight: Value, count: Value, centre: Value, scale: Value
) -> Value:
    """Of a layer norm's input, given the row's mean and the reciprocal of its deviation."""
    slope, unit = grad * weight, (x - centre) * scale
    return (slope - mean(slope, count) - unit * mean(slope * unit, count)) * scale


@typed
def of_layer_norm(*arguments: Value) -> tuple[Value, ...]:
    """Of the input. It also gives what `of_factors` needs of each row."""
    grad, x, weight, count, eps = (z.to("float64") for z in arguments)
    centre = mean(x, count)
    scale = rsqrt(mean((x - centre) * (x - centre), count) + eps)
    return of_norm(grad, x, weight, count, centre, scale), scale, centre


@typed
def of_rms_norm(*arguments: Value) -> tuple[Value, ...]:
    grad, x, weight, count, eps = (z.to("float64") for z in arguments)
    scale = rsqrt(mean(x * x, count) + eps)
    slope, unit = grad * weight, x * scale
    return (slope - unit * mean(slope * unit, count)) * scale, scale


@typed
def of_factors(*arguments: Value) -> tuple[Value, Value]:
    """Of a norm's weight and bias, folded down the columns."""
    grad, x, scale, centre = (z.to("float64") for z in arguments)
    return total(grad * ((x - centre) * scale)), total(grad)


def _weights(scores: Value, mask: Value) -> Value:
    return attention_weights(scores.to("float64"), mask.to("float64")).to("float32")


def _dropped(x: Value, dropout: tuple[Value, ...]) -> Value:
    if not dropout:
        return x
    key, number, start, dropped, scale = dropout
    return masked(x, is_kept(key, number, start + column(), dropped), scale)


@typed
def dropped_weights(scores: Value, mask: Value, *dropout: Value) -> Value:
    """Attention's weights. `dropout` holds the draw, the row's first place in it, and the rate."""
    return _dropped(_weights(scores, mask), dropout)


@typed
def of_scores(scores: Value, mask: Value, slope: Value, *dropout: Value) -> tuple[Value, Value]:
    """The weights again, and the gradient of the scores, from that of the weights after dropout.

    The row's mean slope is also the inner product of its result and that result's gradient. But
    the roundings of that would not cancel, which shows where one key has nearly all the weight.
    """
    weights = _weights(scores, mask)
    slope = _dropped(slope, dropout).to("float64")
    return _dropped(weights, dropout), of_softmax(slope, weights.to("float64"))


@typed
def adam_corrections(step: Value, rate: Value, beta1: Value, beta2: Value) -> tuple[Value, Value]:
    """The size of the step, and what the root of the second moment is divided by."""
    first, second = (1 - _power(beta.to("float64"), step.to("int64")) for beta in (beta1, beta2))
    return rate.to("float32").to("float64") / first, sqrt(second)


def _power(x: Value, n: Value) -> Value:
    """By squaring, for n below 2^32."""
    y = x * 0 + 1
    for bit in range(32):
        y, x = where((n >> bit & 1).equals(1), y * x, y), x * x
    return y


@cache
def adam(decoupled: bool, decays: bool, maximize: bool) -> Formula:
    """Gives a weight and its moments anew. A last argument is AMSGrad's largest second moment."""

    @typed
    def step(weight: Value, grad: Value, *rest: Value) -> tuple[Value, ...]:
        *numbers, m, v = rest[:10]
        numbers = [x.to(weight.type) for x in numbers]
        size, correction, rate, decay, gain1, beta2, gain2, eps = numbers
        grad = -grad if maximize else grad
        if decays and decoupled:
            weight = weight - weight * (rate * decay)
        elif decays:
            grad = grad + weight * decay
        m, v = m + (grad - m) * gain1, v * beta2 + grad * grad * gain2
        seconds = v, *(maximum(most, v) for most in rest[10:])
        return weight - size * (m / (sqrt(seconds[-1]) / correction + eps)), m, *seconds

    return step
