"""Convolutions in one to three dimensions, plain and transposed, and `fold`."""

from collections.abc import Sequence

from torch import Tensor

from samebits.mode.numerics.convolving import correlate, spread, weight_gradient
from samebits.mode.numerics.sums import total
from samebits.mode.numerics.windows import Window, per_axis
from samebits.mode.refusal import UnsupportedError, require
from samebits.mode.rules.table import rule, same_type

Sizes = Sequence[int]


def _result_shape(
    x: Tensor, weight: Tensor, window: Window, transposed: bool, output_padding: Sizes, groups: int
) -> tuple[int, ...]:
    """After the checks that torch makes."""
    if not x.is_floating_point():
        raise UnsupportedError(f"it uses {x.dtype}. Convolve float32 or float64 tensors")
    if min(*window.stride, *window.dilation, groups) < 1 or min(window.padding) < 0:
        raise RuntimeError(f"a convolution cannot have groups={groups} and {window}")
    channels = len(weight) if transposed else weight.shape[1] * groups
    if x.ndim != weight.ndim or x.shape[1] != channels or len(weight) % groups:
        raise RuntimeError(
            f"Given groups={groups}, weight of size {list(weight.shape)}, expected "
            f"input{list(x.shape)} to have {weight.ndim} dimensions and {channels} channels"
        )
    if transposed:
        extra = per_axis(output_padding, x.ndim - 2)
        limits = map(max, window.stride, window.dilation)
        if not all(0 <= more < limit for more, limit in zip(extra, limits, strict=True)):
            raise RuntimeError("output padding must be smaller than either stride or dilation")
        axes = zip(x.shape[2:], window.stride, window.padding, window.reach, extra, strict=True)
        space = [(n - 1) * step - 2 * pad + reach + 1 + more for n, step, pad, reach, more in axes]
    else:
        space = window.positions(window.padded(x.shape[2:]))
    if min(*space, *window.kernel) < 1:
        raise RuntimeError(
            f"Kernel size {window.kernel} leaves no output from an input of size {list(x.shape)}"
        )
    return len(x), weight.shape[1] * groups if transposed else len(weight), *space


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
    window = Window.of(weight.shape[2:], stride, padding, dilation)
    same_type(x, weight, bias)
    _, channels, *space = _result_shape(x, weight, window, transposed, output_padding, groups)
    require(bias is None or bias.shape == (channels,), f"expected a bias of {channels} elements")
    if transposed:
        result = spread(x, weight, window, groups, space)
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
    window = Window.of(weight.shape[2:], stride, padding, dilation)
    same_type(grad, x, weight)
    shape = _result_shape(x, weight, window, transposed, output_padding, groups)
    if grad.shape != shape:
        raise RuntimeError(f"expected a gradient of size {list(shape)}, but got {list(grad.shape)}")
    x_grad = weight_grad = None
    if wanted[0] and transposed:
        x_grad = correlate(grad, weight, window, groups)
        x_grad = x_grad[tuple(map(slice, x.shape))].contiguous()
    elif wanted[0]:
        x_grad = spread(grad, weight, window, groups, x.shape[2:])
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
