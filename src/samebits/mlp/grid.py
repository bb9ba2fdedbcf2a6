"""Round values to a grid so coarse that float64 sums them without rounding, in any order."""

import torch
from torch import Tensor

_SIGNIFICAND = 53
_EXPONENT_FIELD = 0x7FF << 52


def product_bits(terms: int) -> int:
    """The bits each operand may keep when `terms` products are summed."""
    return (_SIGNIFICAND - (terms - 1).bit_length()) // 2


def round_to_grid(
    x: Tensor, bits: int, *, by_row: bool = False, out: Tensor | None = None
) -> Tensor:
    """`x` in float64, rounded to multiples of 2**(e - bits), ties to even.

    2**e is the least power of two above every magnitude in `x`, or in each row.
    """
    values = x.detach()
    if by_row:
        largest = values.abs().amax(-1, keepdim=True)
    else:
        low, high = torch.aminmax(values)
        largest = torch.maximum(-low, high)
    half_bound = (largest.double().view(torch.int64) & _EXPONENT_FIELD).view(torch.float64)
    # Numbers near this constant are one grid step apart, so adding it does the rounding.
    constant = half_bound * (1.5 * 2.0 ** (_SIGNIFICAND - bits))
    wide = x.to(torch.float64, copy=True) if out is None else out.copy_(x)
    return wide.add_(constant).sub_(constant)


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for operands on their grids: exact in float64, then rounded once to float32."""
    return (a @ b).float()


def total(x: Tensor) -> Tensor:
    """The float64 sum over the last axis, with each row on a grid that makes it exact."""
    bits = min(50, _SIGNIFICAND - (x.shape[-1] - 1).bit_length())
    return round_to_grid(x, bits, by_row=True).sum(-1)
