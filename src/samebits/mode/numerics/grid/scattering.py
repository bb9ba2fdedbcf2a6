"""Scattered sums in which order cannot matter."""

import torch
from torch import Tensor

from samebits.mode.numerics.basic import binade


def scattered_total(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Every element of the result has a grid of its own, on which its terms add up exactly."""
    if size > 4 * len(index):  # as a vocabulary is beside a batch: only rows in use get grids
        used, slots = torch.unique(index, return_inverse=True)
        result = values.new_zeros(size, *values.shape[1:])
        result[used] = scattered_total(values, slots, len(used))
        return result
    rest = values.double()
    result = rest.new_zeros(size, *values.shape[1:])
    column = (-1, *[1] * (values.ndim - 1))
    terms = index.new_zeros(size).index_add_(0, index, torch.ones_like(index)).view(column)
    for _ in range(1 if values.dtype == torch.float32 else 2):
        largest = torch.zeros_like(result).scatter_reduce_(
            0, index.view(column).expand_as(rest), rest.abs(), "amax"
        )
        # Adding this rounds a term so coarsely that no partial sum needs over 53 bits.
        # Beside an infinity or a NaN no grid is needed, since the finite terms cannot show.
        constant = (binade(largest * terms) * 6.0).nan_to_num_(posinf=0.0).index_select(0, index)
        rounded = (rest + constant).sub_(constant)
        result += torch.zeros_like(result).index_add_(0, index, rounded)
        if values.dtype == torch.float64:
            rest = (rest - rounded).nan_to_num_(nan=0.0)
    return result.to(values.dtype)
