"""Convolutions in one to three dimensions, plain and transposed, and `fold`."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Size, Tensor

from samebits.mode.numerics.convolution import correlate, correlate_transposed, weight_gradient
from samebits.mode.numerics.sums import total
from samebits.mode.numerics.windows import Window, per_axis
from samebits.mode.refusal import UnsupportedError, require
from samebits.mode.rules.registry import Sizes, check_same_type, rule


@lru_cache(4096)
def _check_geometry(
    x: Size,
    weight: Size,
    dtype: torch.dtype,
    transposed: bool,
    groups: int,
    *settings: tuple[int, ...],
) -> tuple[Window, tuple[int, ...]]:
    """Return the window and the result's shape, after the checks that torch makes."""
    if not dtype.is_floating_point:
        raise UnsupportedError(f"it uses {dtype}. Convolve float32 or float64 tensors")
    window, output_padding = Window.of(weight[2:], *settings[:3]), settings[3]
    if min(*window.stride, *window.dilation, groups) < 1 or min(window.padding) < 0:
        raise RuntimeError(f"a convolution cannot have groups={groups} and {window}")
    channels = weight[0] if transposed else weight[1] * groups
    if len(x) != len(weight) or x[1] != channels or weight[0] % groups:
        raise RuntimeError(
            f"Given groups={groups}, weight of size {list(weight)}, expected "
            f"input{list(x)} to have {len(weight)} dimensions and {channels} channels"
        )
    if transposed:
        extra = per_axis(output_padding, len(x) - 2)
        limits = map(max, window.stride, window.dilation)
        if not all(0 <= more < limit for more, limit in zip(extra, limits, strict=True)):
            raise RuntimeError("output padding must be smaller than either stride or dilation")
        axes = zip(x[2:], window.stride, window.padding, window.reach, extra, strict=True)
        space = [(n - 1) * step - 2 * pad + reach + 1 + more for n, step, pad, reach, more in axes]
    else:
        space = window.positions(window.padded(x[2:]))
    if min(*space, *window.kernel) < 1:
        raise RuntimeError(
            f"Kernel size {window.kernel} leaves no output from an input of size {list(x)}"
        )
    return window, (x[0], weight[1] * groups if transposed else weight[0], *space)


@rule("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    settings = map(tuple, (stride, padding, dilation, output_padding))
    window, shape = _check_geometry(x.shape, weight.shape, x.dtype, transposed, groups, *settings)
    check_same_type(x, weight, bias)
    _, channels, *space = shape
    require(bias is None or bias.shape == (channels,), f"expected a bias of {channels} elements")
    if transposed:
        result = correlate_transposed(x, weight, window, groups, space)
    else:
        result = correlate(x, weight, window, groups)
    return result if bias is None else result.add_(bias.view(result.shape[1], *[1] * len(space)))


@rule("_convolution")
def convolution_with_backend_flags(*args: object) -> Tensor:
    return convolution(*args[:9])  # type: ignore[arg-type]


@rule("convolution_backward")
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    settings = map(tuple, (stride, padding, dilation, output_padding))
    window, shape = _check_geometry(x.shape, weight.shape, x.dtype, transposed, groups, *settings)
    check_same_type(grad, x, weight)
    if grad.shape != shape:
        raise RuntimeError(f"expected a gradient of size {list(shape)}, but got {list(grad.shape)}")
    x_grad = weight_grad = None
    if wanted[0] and transposed:
        x_grad = correlate(grad, weight, window, groups)
        x_grad = x_grad[tuple(map(slice, x.shape))].contiguous()
    elif wanted[0]:
        x_grad = correlate_transposed(grad, weight, window, groups, x.shape[2:])
    if wanted[1]:
        images, factors = (grad, x) if transposed else (x, grad)
        weight_grad = weight_gradient(images, factors, window, groups)
    return x_grad, weight_grad, total(grad, [0, *range(2, grad.ndim)]) if wanted[2] else None


@rule("col2im")
def col2im(
    columns: Tensor, space: Sizes, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Tensor:
    window = Window.of(per_axis(kernel, 2), stride, padding, dilation)
    batched = columns if columns.ndim == 3 else columns.unsqueeze(0)
    windows = batched.unflatten(2, window.positions(window.padded(space)))
    result = window.overlay(windows.unflatten(1, (-1, *window.kernel)), space).contiguous()
    return result if columns.ndim == 3 else result.squeeze(0)
