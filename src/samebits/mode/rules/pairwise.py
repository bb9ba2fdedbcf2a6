"""Attention and distances, without a value in memory for every pair of rows."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.mode.definition import BLOCK
from samebits.mode.generator import next_stream
from samebits.mode.kernels import Positions, fused
from samebits.mode.numerics.draws import dropout_factors
from samebits.mode.numerics.products import product
from samebits.mode.numerics.sums import total, total_of
from samebits.mode.rules.activations import normalise_, shifted_exp
from samebits.mode.rules.functions import power
from samebits.mode.rules.registry import own_operation

_ATTENDED = "Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float p, int stream"
_SCORES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 26}


@own_operation("stream() -> int")
def new_stream() -> int:
    return next_stream(None)


@own_operation("dropout_factors(Tensor like, float p, int stream) -> Tensor")
def whole_dropout_factors(like: Tensor, p: float, stream: int) -> Tensor:
    return dropout_factors(stream, like, p, Positions.of(like.shape))


@fused
def _mask_(scores: Tensor, mask: Tensor | None, is_later: Tensor | None) -> Tensor:
    if is_later is not None:
        scores.masked_fill_(is_later, -math.inf)
    if mask is None:
        return scores
    return scores.masked_fill_(~mask, -math.inf) if mask.dtype == torch.bool else scores.add_(mask)


@fused
def _exp_(scores: Tensor, peak: Tensor) -> Tensor:
    return scores.copy_(shifted_exp(scores, peak + 0.0))


@fused
def _softmax_slope_(grad: Tensor, weights: Tensor, along: Tensor) -> Tensor:
    return grad.sub_(along).mul_(weights)


class _Part(NamedTuple):
    queries: Any  # an index of the samples, the heads and the queries
    keys: Any  # and one of the keys that they may see
    weights: Tensor
    spare: Tensor  # of the same shape
    factors: Tensor | None  # dropout's


def _weight_blocks(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, p: float, stream: int
) -> Iterator[_Part]:
    """Yield the attention weights in parts that share memory, which so stays in the cache.

    The queries come in a product's blocks, so that sums over them keep the order of the whole.
    """
    samples, heads, length = query.shape[:3]
    whole = Positions.of(torch.Size([samples, heads, length, key.shape[2]]))
    of_a_head = min(length, BLOCK) * key.shape[2]
    room = min(samples * heads, max(1, _SCORES_AT_ONCE[query.device.type] // of_a_head))
    steps, memory = (max(1, room // heads), room, BLOCK), query.new_empty(2, room * of_a_head)
    for top in range(0, length, BLOCK):
        bottom = min(top + BLOCK, length)
        seen = min(bottom, key.shape[2]) if causal else key.shape[2]
        is_later = None
        if causal:
            is_later = query.new_ones(bottom - top, seen, dtype=torch.bool).triu_(top + 1)
        for corner in itertools.product(*map(range, (0, 0), (samples, heads), steps), [top]):
            queries = tuple(slice(n, n + step) for n, step in zip(corner, steps, strict=True))
            keys, own, factors = (*queries[:2], slice(seen)), query[queries], None
            shape = torch.Size([*own.shape[:3], seen])
            scores, spare = memory[:, : shape.numel()].view(2, *shape)
            product(own, key[keys].mT, scores)
            if causal or mask is not None:
                _mask_(scores, mask if mask is None else mask[queries][..., :seen], is_later)
            peak = scores.amax(-1, keepdim=True)
            normalise_(scores, total(_exp_(scores, peak), -1, True), peak)
            if p:
                start = sum(map(int.__mul__, corner, whole.strides))
                factors = dropout_factors(stream, scores, p, Positions(shape, whole.strides, start))
            yield _Part(queries, keys, scores, spare, factors)


@own_operation(f"attention({_ATTENDED}) -> Tensor")
def attention(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    """Attend over tensors shaped (samples, heads, length, features). The query is scaled."""
    result = query.new_empty(*query.shape[:3], value.shape[3])
    if result.shape == query.shape:  # torch lays it out so, and users' views count on that
        result = torch.empty_like(query)
    for queries, keys, weights, _, factors in _weight_blocks(query, key, *options):
        product(weights if factors is None else weights.mul_(factors), value[keys], result[queries])
    return result


@own_operation(f"attention_backward(Tensor grad, {_ATTENDED}) -> (Tensor, Tensor, Tensor)")
def attention_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    def add_product(a: Tensor, b: Tensor, target: Tensor) -> None:
        if queries[2].start:
            target.add_(product(a, b))
        else:
            product(a, b, target)

    of_query, of_key, of_value = torch.empty_like(query), *map(torch.zeros_like, (key, value))
    for queries, keys, weights, slopes, factors in _weight_blocks(query, key, *options):
        own = grad[queries]
        kept = weights if factors is None else torch.mul(weights, factors, out=slopes)
        add_product(kept.mT, own, of_value[keys])
        product(own, value[keys].mT, slopes)
        if factors is not None:
            slopes.mul_(factors)
        _softmax_slope_(slopes, weights, total_of(torch.mul, [slopes, weights], -1, True))
        product(slopes, key[keys], of_query[queries])
        add_product(slopes.mT, query[queries], of_key[keys])
    return of_query, of_key, of_value


def _powered_gap(a: Tensor, b: Tensor, p: float) -> Tensor:
    return power((a - b).abs_(), p)


@own_operation("distances(Tensor a, Tensor b, float p) -> Tensor")
def distances(a: Tensor, b: Tensor, p: float) -> Tensor:
    """Return the distances between the rows of two stacks of one shape, for 0 < p < inf."""
    return power(total_of(_powered_gap, [a.unsqueeze(-2), b.unsqueeze(-3), p], -1), 1 / p)


def _distance_slope(a: Tensor, b: Tensor, factor: Tensor, p: float) -> Tensor:
    gap = a - b
    return (gap if p == 2 else (power(gap.abs(), p - 1) * gap.sign()).where(gap != 0, 0.0)) * factor


@own_operation("distances_backward(Tensor grad, Tensor a, Tensor b, float p) -> (Tensor, Tensor)")
def distances_backward(grad: Tensor, a: Tensor, b: Tensor, p: float) -> tuple[Tensor, Tensor]:
    found = distances(a, b, p)
    factor = (grad / power(found, p - 1)).masked_fill_(found == 0, 0.0)
    args = [a.unsqueeze(-2), b.unsqueeze(-3), factor.unsqueeze(-1), p]
    return total_of(_distance_slope, args, -2), total_of(_distance_slope, args, -3).neg_()
