"""Dropout, norms and other layers for which a device has a kernel of its own."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samebits.mode.calls.registry import replaces
from samebits.mode.half import rounding_once
from samebits.mode.refusal import refusal, require
from samebits.mode.rules.registry import Maybe, check_same_type


def _dropout_factors(x: Tensor, p: float, train: bool) -> Maybe:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not train or p == 0:
        return None
    return torch.empty_like(x).bernoulli_(1 - p).mul_(1 / (1 - p) if p < 1 else 0.0)


@replaces(torch.dropout)
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    factors = _dropout_factors(input, p, train)
    return input if factors is None else input * factors


@replaces(torch.dropout_)
def dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    factors = _dropout_factors(input, p, train)
    return input if factors is None else input.mul_(factors)


@replaces(functional.linear)
def linear(input: Tensor, weight: Tensor, bias: Maybe = None) -> Tensor:
    """torch's choice of product, which orders the gradients' sums, varies with the environment."""
    if weight.ndim != 2 or input.ndim == 0 or (bias is not None and bias.ndim != 1):
        return input @ weight.t() if bias is None else input @ weight.t() + bias
    if input.ndim != 2:
        rows = input.reshape(input.shape[:-1].numel(), input.shape[-1])
        shape = [*input.shape[:-1], len(weight)]
        return torch.ops.aten._unsafe_view(linear(rows, weight, bias), shape)
    return input.mm(weight.t()) if bias is None else torch.addmm(bias, input, weight.t())


@replaces(torch._VF.einsum)  # type: ignore[attr-defined]
def einsum(equation: str, tensors: list[Tensor], path: object = None) -> Tensor:
    """Contract from left to right. torch takes another order if opt_einsum is installed."""
    with torch._C.DisableTorchFunction():
        return torch._VF.einsum(equation, tensors)  # type: ignore[attr-defined]


@replaces(torch.rrelu)
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    require(lower <= upper, "Lower bound should be less than or equal to the upper bound")
    if not training:
        return functional.leaky_relu(input, (lower + upper) / 2)
    slopes = torch.empty_like(input).uniform_(lower, upper, generator=generator)
    return input * slopes.masked_fill_(input > 0, 1.0)


@replaces(torch.rrelu_)
def rrelu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return input.copy_(rrelu(input.clone(), *args, **kwargs))


@replaces(torch.batch_norm)
def batch_norm(
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if input.shape == (0,):  # torch accepts this, though it has no channels
        return input.clone()
    return torch.native_batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps
    )[0]


@replaces(torch.instance_norm)
def instance_norm(
    input: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """Batch norm of one sample whose channels are those of all the samples."""
    samples, channels, *space = input.shape
    of_channels = weight, bias, running_mean, running_var
    each = [p if p is None else p.repeat(samples) for p in of_channels]
    merged = input.reshape(1, samples * channels, *space)
    result = batch_norm(
        merged, each[0], each[1], each[2], each[3], use_input_stats, momentum, eps, False
    )
    for running, updated in zip((running_mean, running_var), each[2:], strict=True):
        if use_input_stats and running is not None and updated is not None:
            running.detach().copy_(updated.detach().view(samples, channels).mean(0))
    return result.reshape(input.shape)


@replaces(torch.group_norm)
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Maybe = None,
    bias: Maybe = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    samples, channels = input.shape[:2]
    if channels % num_groups:
        raise RuntimeError(f"Expected {channels} channels to be divisible by {num_groups} groups")
    require(channels and input.shape[2:].numel(), "Expected a channel and a position at least")
    sizes = samples, channels, input.shape[2:].numel(), num_groups
    return torch.native_group_norm(input.contiguous(), weight, bias, *sizes, eps)[0]


@replaces(torch.rms_norm)
@rounding_once
def rms_norm(
    input: Tensor, normalized_shape: list[int], weight: Maybe = None, eps: float | None = None
) -> Tensor:
    rank = len(normalized_shape)
    for found in (input.shape[-rank:], normalized_shape if weight is None else weight.shape):
        if list(found) != list(normalized_shape):
            raise RuntimeError(f"Given normalized_shape={normalized_shape}, but got size {found}")
    power = (input * input).mean(list(range(-rank, 0)), keepdim=True)
    result = input * (power + (torch.finfo(input.dtype).eps if eps is None else eps)).rsqrt()
    return result if weight is None else result * weight


@replaces(torch._weight_norm)
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


@replaces(torch.bilinear)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Maybe = None) -> Tensor:
    pairs = input1.unsqueeze(-1) * input2.unsqueeze(-2)
    return functional.linear(pairs.flatten(-2), weight.flatten(1), bias)


@replaces(torch.conv_tbc)
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    result = torch.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return result.permute(2, 0, 1).contiguous()


@replaces(torch._grouped_mm)
def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Maybe = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Return a product for each expert of a mixture. Rows after the last offset give zeros."""
    is_usual = (input.ndim, mat2.ndim) == (2, 3) and bias is None
    if offs is None or not is_usual or out_dtype not in (None, input.dtype):
        raise refusal("grouped_mm", "only rows, a stack of matrices and offsets have an exact form")
    *groups, unused = input.tensor_split(offs.tolist())
    products = [rows @ matrix for rows, matrix in zip(groups, mat2, strict=True)]
    return torch.cat([*products, input.new_zeros(len(unused), mat2.shape[2])])


@replaces(torch.max_pool1d)
def max_pool1d(*args: object, **kwargs: object) -> Tensor:
    return torch.max_pool1d_with_indices(*args, **kwargs)[0]  # type: ignore[arg-type]


@replaces(torch.embedding_bag)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Maybe = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, None, None, None]:
    """Compute only the first result, which is all that `functional.embedding_bag` uses."""
    count = len(offsets) - 1 if include_last_offset else len(offsets)
    require(
        indices.ndim == offsets.ndim == 1 and weight.ndim == 2,
        "embedding_bag takes a matrix, and indices and offsets of one axis",
    )
    require(offsets[:1] == 0, "offsets[0] has to be 0")
    require(offsets[-1:] <= len(indices), "offsets[-1] can not be greater than input's length")
    require(offsets[:-1] <= offsets[1:], "offsets must not fall")
    check_same_type(weight, per_sample_weights)
    places = torch.arange(len(indices), device=indices.device)
    bags = torch.searchsorted(offsets.long().contiguous(), places, right=True) - 1
    is_used = bags < count
    if padding_idx is not None:
        is_used &= indices != padding_idx % len(weight)
    rows = torch.embedding(weight, indices[is_used], -1, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[is_used].unsqueeze(1)
    targets, how = bags[is_used].unsqueeze(1).expand_as(rows), ("sum", "mean", "amax")[mode]
    empty = weight.new_zeros(count, weight.shape[1])
    return empty.scatter_reduce(0, targets, rows, how, include_self=False), None, None, None
