"""Attention and distances for edition 2, without a value in memory for every pair of rows.

torch has no such operations for every device, so they are declared here, as torch.ops.samebits.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.mode.definition import BLOCK
from samebits.mode.generator import next_stream
from samebits.mode.kernels import Positions, fused
from samebits.mode.numerics.draws import dropout_factors
from samebits.mode.numerics.products import product
from samebits.mode.numerics.sums import total_of
from samebits.mode.rules.activations import safe_softmax, softmax_backward
from samebits.mode.rules.functions import power
from samebits.mode.rules.table import Registered, rule

_LIBRARY = torch.library.Library("samebits", "FRAGMENT")
_ATTENDED = "Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float p, int stream"
_SCORES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 26}

Part = tuple[slice, slice, slice]  # of the samples, the heads, and the queries or keys


def _operation(schema: str) -> Callable[[Registered], Registered]:
    def register(function: Registered) -> Registered:
        name = _LIBRARY.define(schema)
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")  # for a pass outside the block
        return rule(f"samebits::{name}")(function)

    return register


@_operation("stream() -> int")
def new_stream() -> int:
    return next_stream(None)


@_operation("dropout_factors(Tensor like, float p, int stream) -> Tensor")
def whole_dropout_factors(like: Tensor, p: float, stream: int) -> Tensor:
    return dropout_factors(stream, like, p, Positions.of(like.shape))


@fused
def _masked_(scores: Tensor, mask: Tensor | None, is_later: Tensor | None) -> Tensor:
    if is_later is not None:
        scores.masked_fill_(is_later, -math.inf)
    if mask is None:
        return scores
    return scores.masked_fill_(~mask, -math.inf) if mask.dtype == torch.bool else scores.add_(mask)


def _weights(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, p: float, stream: int
) -> Iterator[tuple[Part, Part, Tensor, Tensor | None]]:
    """Part by part: the queries, the keys that they may see, their weights, and dropout's factors.

    The queries come in a product's blocks, so that sums over them keep the order of the whole.
    """
    samples, heads, length = query.shape[:3]
    whole = Positions.of(torch.Size([samples, heads, length, key.shape[2]]))
    room = max(1, _SCORES_AT_ONCE[query.device.type] // (min(length, BLOCK) * key.shape[2]))
    steps = max(1, room // heads), room, BLOCK
    for top in range(0, length, BLOCK):
        bottom = min(top + BLOCK, length)
        seen = min(bottom, key.shape[2]) if causal else key.shape[2]
        is_later = None
        if causal:
            is_later = query.new_ones(bottom - top, seen, dtype=torch.bool).triu_(top + 1)
        for corner in itertools.product(*map(range, (0, 0), (samples, heads), steps), [top]):
            queries: Any = tuple(slice(n, n + step) for n, step in zip(corner, steps, strict=True))
            keys: Any = *queries[:2], slice(seen)
            scores, factors = product(query[queries], key[keys].mT), None
            if causal or mask is not None:
                _masked_(scores, mask if mask is None else mask[queries][..., :seen], is_later)
            if p:
                start = sum(map(int.__mul__, corner, whole.strides))
                places = Positions(scores.shape, whole.strides, start)
                factors = dropout_factors(stream, scores, p, places)
            yield queries, keys, safe_softmax(scores, -1), factors


@_operation(f"attention({_ATTENDED}) -> Tensor")
def attention(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    """For tensors shaped (samples, heads, length, features), and a query that has been scaled."""
    result = query.new_empty(*query.shape[:3], value.shape[3])
    for queries, keys, weights, factors in _weights(query, key, *options):
        result[queries] = product(
            weights if factors is None else weights.mul_(factors), value[keys]
        )
    return result


@_operation(f"attention_backward(Tensor grad, {_ATTENDED}) -> (Tensor, Tensor, Tensor)")
def attention_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    of_query, of_key, of_value = torch.empty_like(query), *map(torch.zeros_like, (key, value))
    for queries, keys, weights, factors in _weights(query, key, *options):
        of_weights = product(grad[queries], value[keys].mT)
        kept = weights if factors is None else weights * factors
        of_value[keys].add_(product(kept.mT, grad[queries]))
        of_weights = of_weights if factors is None else of_weights.mul_(factors)
        of_scores = softmax_backward(of_weights, weights, -1, grad.dtype)
        of_query[queries] = product(of_scores, key[keys])
        of_key[keys].add_(product(of_scores.mT, query[queries]))
    return of_query, of_key, of_value


def _powered_gap(a: Tensor, b: Tensor, p: float) -> Tensor:
    return power((a - b).abs_(), p)


@_operation("distances(Tensor a, Tensor b, float p) -> Tensor")
def distances(a: Tensor, b: Tensor, p: float) -> Tensor:
    """Between the rows of two stacks of one shape, for a finite and positive `p`."""
    return power(total_of(_powered_gap, [a.unsqueeze(-2), b.unsqueeze(-3), p], -1), 1 / p)


def _pull(a: Tensor, b: Tensor, factor: Tensor, p: float) -> Tensor:
    gap = a - b
    return (gap if p == 2 else (power(gap.abs(), p - 1) * gap.sign()).where(gap != 0, 0.0)) * factor


@_operation("distances_backward(Tensor grad, Tensor a, Tensor b, float p) -> (Tensor, Tensor)")
def distances_backward(grad: Tensor, a: Tensor, b: Tensor, p: float) -> tuple[Tensor, Tensor]:
    found = distances(a, b, p)
    factor = (grad / power(found, p - 1)).masked_fill_(found == 0, 0.0)
    args = [a.unsqueeze(-2), b.unsqueeze(-3), factor.unsqueeze(-1), p]
    return total_of(_pull, args, -2), total_of(_pull, args, -3).neg_()
