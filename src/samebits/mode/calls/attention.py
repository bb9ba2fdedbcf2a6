"""Scaled dot-product attention, as its definition reads."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from samebits.mode.calls.layers import dropout
from samebits.mode.calls.table import replaces


@replaces(functional.scaled_dot_product_attention)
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
    scale = 1 / math.sqrt(max(query.size(-1), 1)) if scale is None else scale
    scores = (query * scale) @ key.mT
    if is_causal:
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(is_later, -math.inf)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = torch.where(attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        if not attn_mask.is_floating_point():
            raise RuntimeError(f"Expected attn_mask to be bool or float, but got {attn_mask.dtype}")
        scores = scores + attn_mask
    return dropout(torch.ops.aten._safe_softmax(scores, -1), dropout_p, True) @ value
