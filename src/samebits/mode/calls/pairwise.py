"""Attention and distances, as their definitions read. rules/ has leaner ways to their bits."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from samebits.mode.calls.layers import dropout
from samebits.mode.calls.registry import replaces
from samebits.mode.half import rounding_once

_OPS = torch.ops.samebits  # declared in rules/pairwise.py


class _Blockwise(torch.autograd.Function):
    """Runs one of `_OPS`, and its gradient. Higher derivatives are taken through `whole`."""

    @staticmethod
    def forward(ctx: Any, name: str, whole: Callable[..., Tensor], *args: Any) -> Tensor:
        tensors = [arg for arg in args if isinstance(arg, Tensor)]  # which come first
        ctx.save_for_backward(*tensors)
        ctx.name, ctx.whole, ctx.options = name, whole, args[len(tensors) :]
        return getattr(_OPS, name)(*args)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        args, wanted = (*ctx.saved_tensors, *ctx.options), ctx.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            found = getattr(_OPS, f"{ctx.name}_backward")(grad, *args)
            return None, None, *found, *[None] * (len(args) - len(found))
        # As views they are distinct, even where one tensor was passed twice.
        own = [x.view_as(x) if is_wanted else x for x, is_wanted in zip(args, wanted, strict=True)]
        inputs = [x for x, is_wanted in zip(own, wanted, strict=True) if is_wanted]
        each = iter(torch.autograd.grad(ctx.whole(*own), inputs, grad, create_graph=True))
        return None, None, *(next(each) if is_wanted else None for is_wanted in wanted)


def _broadcast_stacks(*tensors: Tensor) -> list[Tensor] | None:
    """Broadcast the leading axes for `_Blockwise`, or return None if it cannot take the tensors."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return None
    first = tensors[0]
    if not first.is_floating_point() or first.is_meta:
        return None
    if any(x.ndim < 2 or x.dtype != first.dtype or x.numel() == 0 for x in tensors):
        return None
    if all(x.shape[:-2] == first.shape[:-2] for x in tensors):
        return list(tensors)
    stack = torch.broadcast_tensors(*(x.detach()[..., 0, 0] for x in tensors))[0].shape
    return [x.expand(*stack, -1, -1) for x in tensors]


@replaces(functional.scaled_dot_product_attention)
@rounding_once
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    query = query * (1 / math.sqrt(max(query.size(-1), 1)) if scale is None else scale)
    mask, stacks = attn_mask, _broadcast_stacks(query, key, value)
    is_learned = mask is not None and mask.requires_grad and torch.is_grad_enabled()
    if (
        stacks is None
        or (query.size(-1), key.size(-2)) != (key.size(-1), value.size(-2))
        or (mask is not None and (is_learned or mask.dtype not in (torch.bool, query.dtype)))
        or not 0 <= dropout_p <= 1
    ):
        return _attention(query, key, value, mask, is_causal, dropout_p)
    shape = stacks[0].shape[:-1]
    if mask is not None:
        stacks.append(mask.expand(*shape, key.size(-2)))
    heads = shape[-2] if len(shape) > 1 else 1
    args: list[Any] = [x if x.ndim == 4 else x.reshape(-1, heads, *x.shape[-2:]) for x in stacks]
    if mask is None:
        args.append(None)
    options = [is_causal, dropout_p, _OPS.stream() if dropout_p else 0]
    result = _Blockwise.apply("attention", _attention, *args, *options)
    return result if len(shape) == 3 else result.reshape(*shape, -1)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    p: float,
    stream: int | None = None,
) -> Tensor:
    scores = query @ key.mT
    if is_causal:
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(is_later, -math.inf)
    if mask is not None and mask.dtype == torch.bool:
        scores = torch.where(mask, scores, -math.inf)
    elif mask is not None:
        if not mask.is_floating_point():
            raise RuntimeError(f"Expected attn_mask to be bool or float, but got {mask.dtype}")
        scores = scores + mask
    weights = torch.ops.aten._safe_softmax(scores, -1)
    if p and stream is not None:
        return weights * _OPS.dropout_factors(weights.detach(), p, stream) @ value
    return dropout(weights, p, True) @ value


@replaces(torch.cdist)
@rounding_once
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    stacks = _broadcast_stacks(x1, x2)
    if stacks is None or not 0 < p < math.inf or x1.size(-1) != x2.size(-1):
        return _distances(x1, x2, p)
    return _Blockwise.apply("distances", _distances, *stacks, float(p))


def _distances(a: Tensor, b: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@replaces(torch.pdist)
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    first, second = torch.triu_indices(len(input), len(input), 1, device=input.device)
    return cdist(input, input, p)[first, second]
