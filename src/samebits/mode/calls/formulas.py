"""Functions for which torch's formula of the gradient depends on the version, or the device."""

from typing import Any

import torch
from torch import Tensor

from samebits.mode.calls.registry import replaces
from samebits.mode.numerics.basic import floating
from samebits.mode.numerics.exponential import LN10
from samebits.mode.rules.lu import are_vectors


def _needs_gradient(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


@replaces(torch.cumprod, Tensor.cumprod)
def cumprod(input: Tensor, dim: int | None = None, **options: Any) -> Tensor:
    """Return the steps of `sums.scan`, in a form that autograd can follow."""
    dim = options.pop("axis") if dim is None else dim  # numpy's name, which torch accepts
    if not _needs_gradient(input) or input.ndim == 0 or options.get("out") is not None:
        with torch._C.DisableTorchFunction():
            return torch.cumprod(input, dim, **options)
    x = input.to(options.get("dtype") or input.dtype)
    result, size, stride = floating(x), x.size(dim), 1
    while stride < size:
        later = result.narrow(dim, 0, size - stride) * result.narrow(dim, stride, size - stride)
        result = torch.cat([result.narrow(dim, 0, stride), later], dim)
        stride *= 2
    return result.to(x.dtype, copy=True)


class _Log10(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return torch.ops.aten.log10(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad / (ctx.saved_tensors[0] * LN10)


@replaces(torch.log10, Tensor.log10)
def log10(input: Tensor, **options: Any) -> Tensor:
    if _needs_gradient(input) and not options:
        return _Log10.apply(input)
    with torch._C.DisableTorchFunction():
        return torch.log10(input, **options)


@replaces(torch.renorm, Tensor.renorm)
def renorm(input: Tensor, *args: Any, **options: Any) -> Tensor:
    """torch takes the gradient's norms in float64 on a CPU, and in float32 on a card."""
    with torch._C.DisableTorchFunction():
        if not _needs_gradient(input):
            return torch.renorm(input, *args, **options)
        return torch.renorm(input.cpu(), *args, **options).to(input.device)


@replaces(Tensor.renorm_)
def renorm_(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return x.copy_(renorm(x.clone(), *args, **options))


@replaces(torch.linalg.solve)
def solve(A: Tensor, B: Tensor, *, left: bool = True, **options: Any) -> Tensor:  # noqa: N803
    """The value is the rule's, and its derivatives are those of a product with the inverse."""
    is_followed = (_needs_gradient(A) or _needs_gradient(B)) and not options
    with torch._C.DisableTorchFunction():
        if not is_followed:
            return torch.linalg.solve(A, B, left=left, **options)
        x = torch.linalg.solve(A.detach(), B.detach(), left=left)
    inverse = torch.linalg.inv(A.double())
    b = B.double().unsqueeze(-1) if are_vectors(A, B) else B.double()
    y = (inverse @ b if left else b @ inverse).view_as(x)
    return x + (y - y.detach()).to(x.dtype)
