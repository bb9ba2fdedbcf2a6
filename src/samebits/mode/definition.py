"""Edition 2's arithmetic in plain torch: slow, and what every kernel must equal bit for bit.

docs/edition-2.md says the same in words.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 256  # the terms of a product or a sum that are added up before they meet any others
LANES = 16  # the running sums among which a sum's block is dealt out


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Return `a * b + c`, rounded once."""
    if a.dtype == torch.float64:
        with np.errstate(all="ignore"):
            found = np.vectorize(_fma_in_fractions, "d")(*(x.numpy(force=True) for x in (a, b, c)))
        return torch.from_numpy(found)
    product, addend = a.double() * b.double(), c.double()
    rounded = product + addend
    part = rounded - product
    error = (product - (rounded - part)) + (addend - part)
    # Rounded to an odd last bit where it is inexact, the sum can be rounded again without harm.
    bits = rounded.view(torch.int64)
    must_move = (error.abs() > 0) & (bits & 1 == 0)
    step = torch.where((error > 0) == (rounded > 0), 1, -1)
    return (bits + step * must_move).view(torch.float64).float()


def _fma_in_fractions(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b`: blocks added first to last, each a chain of fused multiply-adds from zero."""
    result = a.new_zeros(*a.shape[:-1], b.shape[-1])
    for start in range(0, a.shape[-1], BLOCK):
        chain = torch.zeros_like(result)
        for k in range(start, min(start + BLOCK, a.shape[-1])):
            chain = fma(a[..., k : k + 1], b[..., k : k + 1, :], chain)
        result = result + chain
    return result


def block_totals(x: Tensor) -> Tensor:
    """The sum of each block of the last axis. Lane i adds terms i, i + 16, ..., and lanes fold."""
    terms = pad(x, (0, -x.shape[-1] % BLOCK)).unflatten(-1, (-1, BLOCK // LANES, LANES))
    lanes = torch.zeros_like(terms[..., 0, :])
    for term in terms.unbind(-2):
        lanes = lanes + term
    while lanes.shape[-1] > 1:
        lanes = torch.add(*lanes.chunk(2, -1))
    return lanes.squeeze(-1)


def scattered_total(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Add each row of `values` in turn, at its `index`, to `size` rows of zeros."""
    result = values.new_zeros(size, values.shape[1])
    for row, place in zip(values, index.tolist(), strict=True):
        result[place] += row
    return result


class Axis(NamedTuple):
    """One index of a contraction, and how far a step along it moves in each tensor's memory."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0


Axes = tuple[Axis, ...]


class Contraction(NamedTuple):
    """A stack of products whose operands are read where they lie, as a convolution's windows are.

    Each group of axes counts as one index, in row-major order.
    """

    batch: Axes
    rows: Axes
    columns: Axes
    terms: Axes
    starts: tuple[int, int, int] = (0, 0, 0)  # from the first elements of a, b and out


def extent(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def flat_storage(x: Tensor) -> Tensor:
    """Return all of the storage under `x` as a vector, whatever its strides."""
    return x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)


def contract(how: Contraction, a: Tensor, b: Tensor, out: Tensor) -> None:
    def places(x: Tensor, operand: int, *groups: Axes) -> tuple[Tensor, Tensor]:
        found = torch.tensor(x.storage_offset() + how.starts[operand], device=x.device)
        for size, *steps in (axis for group in groups for axis in group):
            found = found[..., None] + torch.arange(size, device=x.device) * steps[operand]
        return flat_storage(x), found.view([extent(group) for group in groups])

    left = torch.take(*places(a, 0, how.batch, how.rows, how.terms))
    right = torch.take(*places(b, 1, how.batch, how.terms, how.columns))
    memory, targets = places(out, 2, how.batch, how.rows, how.columns)
    memory[targets] = product(left, right)
