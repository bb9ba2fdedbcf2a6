"""Training as docs/arithmetic.md specifies it, sharing no code with the library.

It takes other routes where it can: Python integers for the streams, frexp and rint for the
grids, and int64 matrix products, which cannot round.
"""

import hashlib
import math
from itertools import pairwise

import numpy as np

F = np.float32
LN2 = 0.6931471805599453


def splitmix(state):
    z = state % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def stream(name, count, start=0):
    key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
    values = [splitmix(key + (start + i) * 0x9E3779B97F4A7C15) for i in range(count)]
    return np.array(values, np.uint64).view(np.int64)


def on_grid(x, bits, axis=None):
    """Integers, and the power of two that each stands for."""
    exponent = np.frexp(np.abs(x).max(axis, keepdims=True))[1] - bits
    return np.rint(np.ldexp(x.astype(float), -exponent)).astype(np.int64), exponent


def times(a, b):
    return np.ldexp((a[0] @ b[0]).astype(float), a[1] + b[1]).astype(F)


def transposed(a):
    return a[0].T, a[1]


def bits_for(terms):
    return (53 - math.ceil(math.log2(terms))) // 2


def exp(x):
    k = np.rint(x * (1 / LN2))
    value = np.zeros_like(x)
    for power in range(8, -1, -1):
        value = value * (x - k * LN2) + 1 / math.factorial(power)
    return np.ldexp(value, k.astype(int))


def loss_gradient(outputs, y):
    if y.dtype.kind == "f":
        return (2 * (outputs.astype(float) - y) * (1 / len(y) * (1 / y.shape[1]))).astype(F)
    powers = exp(outputs.astype(float) - outputs.max(1, keepdims=True))
    whole, exponent = on_grid(powers, min(50, 53 - math.ceil(math.log2(powers.shape[1]))), 1)
    probabilities = powers / np.ldexp(whole.sum(1, keepdims=True).astype(float), exponent)
    return ((probabilities - np.eye(outputs.shape[1])[y]) * (1 / len(y))).astype(F)


def gradients(parameters, x, y, recipe, step):
    kept = []
    for place, rate in enumerate(recipe.dropout):
        weight, bias = parameters[2 * place : 2 * place + 2]
        active = x > 0 if place else np.ones(x.shape, bool)
        draws = stream(f"{recipe.seed}/dropout/{place}", math.ceil(x.size / 4), step * 2**32)
        dropped = int(rate * 65536)
        survives = draws.view(np.int16)[: x.size].reshape(x.shape) >= dropped - 32768
        factor = (survives & active) * F(65536 / (65536 - dropped))
        x, bits = x * factor, bits_for(max(weight.shape))
        kept.append((x, factor, on_grid(weight, bits), min(bits, bits_for(len(x)))))
        x = times(on_grid(x, bits, 1), transposed(kept[-1][2])) + bias
    grad, found = loss_gradient(x, y), []
    for x, factor, weight, bits in reversed(kept):
        grad = on_grid(grad, bits)
        ones = (np.ones((1, len(x)), np.int64), 0)
        found[:0] = [times(transposed(grad), on_grid(x, bits)), times(ones, grad)[0]]
        grad = times(grad, weight) * factor
    return found


def train(x, y, outputs, recipe):
    parameters = []
    for place, (m, n) in enumerate(pairwise([x.shape[1], *recipe.hidden, outputs])):
        for name, shape in (("weight", (n, m)), ("bias", (n,))):
            draws = stream(f"{recipe.seed}/{name}/{place}", math.prod(shape))
            parameters.append((draws // 2**40 / 2**23).astype(F).reshape(shape) * F(m**-0.5))
    first, second = ([np.zeros_like(p) for p in parameters] for _ in range(2))
    b1, b2, decay = F(recipe.momentum), F(0.999), F(recipe.weight_decay)
    power1, power2, step = F(1), F(1), 0
    for epoch in range(recipe.epochs):
        lr = F(recipe.lr * (1 - epoch / recipe.epochs))  # the linear schedule
        order = np.argsort(stream(f"{recipe.seed}/shuffle/{epoch}", len(x)))
        for start in range(0, len(x), recipe.batch_size):
            rows = order[start : start + recipe.batch_size]
            found = gradients(parameters, x[rows], y[rows], recipe, step)
            power1, power2, step = power1 * b1, power2 * b2, step + 1
            for w, g, m, v in zip(parameters, found, first, second, strict=True):
                if recipe.optimizer == "sgd":
                    m[:] = m * b1 + (g + w * decay)
                    w -= m * lr
                else:
                    m[:] = m * b1 + g * (1 - b1)
                    v[:] = v * b2 + g * g * (1 - b2)
                    w *= 1 - lr * decay
                    w -= m / (np.sqrt(v / (1 - power2)) + F(1e-8)) * (lr / (1 - power1))
    return parameters
