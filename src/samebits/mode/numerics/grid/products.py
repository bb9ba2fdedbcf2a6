"""Matrix products: the vendor's float64 product, on operands so coarse that nothing rounds.

An element of the result depends only on its own row and column, and so never on the batch.
"""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.mode.numerics.basic import binade, peak
from samebits.mode.numerics.sums import total

_FLOAT64_BITS = 60
_DOUBTFUL_BELOW = -13  # log2 of a result, over the size that its operands' grids lead one to expect
_TERMS_AT_ONCE = 1 << 17
_NOTICEABLE = 0.001
_HARMLESS_TERMS = 2048  # so few cannot lose a noticeable share
_WARNED: dict[Any, int] = {}


def product_bits(terms: int) -> int:
    """The bits each operand may keep when `terms` products are summed."""
    return (53 - (terms - 1).bit_length()) // 2


def units(x: Tensor, dim: int) -> Tensor:
    """The binade of the largest magnitude along `dim`."""
    return binade(peak(x, dim))


def snap_(wide: Tensor, unit: Tensor | float, bits: int) -> Tensor:
    """Round float64 values below 2 * `unit` to `bits` bits of that bound, in place."""
    constant = unit * math.ldexp(1.5, 53 - bits)
    return wide.add_(constant).sub_(constant)


def watched_snap_(wide: Tensor, unit: Tensor, bits: int, dim: int) -> Tensor:
    """`snap_`, with a warning if the many small terms along `dim` lose much of their sum."""
    if wide.shape[dim] <= _HARMLESS_TERMS:
        return snap_(wide, unit, bits)
    before = wide.abs().sum(dim)  # torch's own sums, which decide no result
    after = snap_(wide, unit, bits).abs().sum(dim)
    if ((after - before).abs() > before * _NOTICEABLE).any():
        warnings.warn_explicit(
            f"in edition 1 of samebits.exact, a long product has lost over {_NOTICEABLE:.1%} of a "
            "sum to rounding. Edition 2 has float32's accuracy: pass edition=2, or set "
            "train.edition to 2.",
            *(RuntimeWarning, "samebits.exact", 1),
            registry=_WARNED,
        )
    return wide


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for two stacks of matrices, both float32 or both float64."""
    terms = a.shape[2]
    if terms == 1:
        return (a * b).contiguous().add_(0.0)
    bits = product_bits(terms)
    a_unit, b_unit = units(a, 2), units(b, 1)
    if a.dtype == torch.float32:
        left = watched_snap_(a.double(), a_unit, bits, 2)
        wide = torch.bmm(left, watched_snap_(b.double(), b_unit, bits, 1))
    else:
        a_unit, b_unit = (unit.clamp(min=math.ldexp(1, -1022)) for unit in (a_unit, b_unit))
        wide = _sliced_product(a / a_unit, b / b_unit, bits).mul_(a_unit * b_unit)
    result = wide.to(a.dtype, copy=True).add_(0.0)  # libraries differ in the sign of a zero sum
    least = a_unit * math.ldexp(1, _DOUBTFUL_BELOW + (terms - 1).bit_length() // 2)
    if a.dtype == torch.float32:
        # The product of two powers of two is exact, so a fused multiply-add changes nothing.
        margin = wide.abs_().addcmul_(least, b_unit, value=-1)
    else:
        margin = wide.abs_().sub_(least * b_unit).nan_to_num_(-1.0, -1.0)
    _redo_doubtful(result, a, b, margin)
    return result


def _sliced_product(a: Tensor, b: Tensor, bits: int) -> Tensor:
    """For magnitudes below 2: the exact products of their slices, added smallest first."""
    levels = -(-_FLOAT64_BITS // bits)
    a_slices, b_slices = _slices(a, bits, levels), _slices(b, bits, levels)
    result = a.new_zeros(*a.shape[:2], b.shape[2])
    for level in reversed(range(levels)):
        for low in range(level // 2 + 1):
            # In mirrored pairs, since autograd may ask for the transposed product instead.
            pair = torch.bmm(a_slices[low], b_slices[level - low])
            if 2 * low < level:
                pair += torch.bmm(a_slices[level - low], b_slices[low])
            result += pair
    return result


def _slices(x: Tensor, bits: int, levels: int) -> list[Tensor]:
    found = []
    for level in range(levels):
        found.append(snap_(x.clone(), math.ldexp(1, -bits * level), bits))
        x = x - found[-1]
    return found


def _redo_doubtful(result: Tensor, a: Tensor, b: Tensor, margin: Tensor) -> None:
    """Sum term by term where `margin` is negative or NaN.

    There the grids may have lost the very terms that count, or an operand is not finite.
    """
    _, height, width = result.shape
    if result.is_cpu:
        places = np.flatnonzero(~(margin.numpy() >= 0))
        if len(places) * a.shape[2] <= _TERMS_AT_ONCE:
            _redo_few(result.numpy(), a.numpy(force=True), b.numpy(force=True), places)
            return
    margin = margin.view(-1, width)
    rows = (margin.amin(1) >= 0).logical_not_().nonzero().view(-1)
    if len(rows) == 0:
        return
    found, columns = (margin.index_select(0, rows) >= 0).logical_not_().nonzero().unbind(1)
    rows, flat = rows.index_select(0, found), result.view(-1, width)
    if len(rows) > result.numel() // 64:
        # Only a saving: between sparse operands, most of these sums have no terms at all.
        shared = torch.bmm((a != 0).float(), (b != 0).float()).view(-1, width)
        keep = (shared[rows, columns] > 0) | flat[rows, columns].isnan()
        rows, columns = rows[keep], columns[keep]
    step = max(1, _TERMS_AT_ONCE // a.shape[2])
    for start in range(0, len(rows), step):
        row, column = rows[start : start + step], columns[start : start + step]
        if len(a) == 1:
            left, right = a[0].index_select(0, row), b[0].T.index_select(0, column)
        else:
            matrix = row // height
            left, right = a[matrix, row % height], b.mT[matrix, column]
        flat[row, column] = total(left.double().mul_(right), 1).add_(0.0).to(result.dtype)


@np.errstate(all="ignore")
def _redo_few(result: np.ndarray, a: np.ndarray, b: np.ndarray, places: np.ndarray) -> None:
    """The same sums in the same tree. For so few, torch's calls cost more than the adding."""
    if len(places):
        matrix, row, column = np.unravel_index(places, result.shape)
        terms = (a[matrix, row].astype(np.float64) * b[matrix, :, column]).T.copy()
        while len(terms) > 1:
            half = 1 << (len(terms) - 1).bit_length() - 1
            terms[: len(terms) - half] += terms[half:]
            terms = terms[:half]
        result[matrix, row, column] = terms[0] + 0.0
