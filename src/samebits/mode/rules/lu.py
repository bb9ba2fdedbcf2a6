"""Linear systems, inverses and determinants: Gaussian elimination in float64."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from samebits.mode.numerics import sums
from samebits.mode.numerics.exponential import log
from samebits.mode.rules.factorisations import cholesky, solve_triangular, working_copy
from samebits.mode.rules.registry import check_same_type, rule

aten = torch.ops.aten
Factors = tuple[Tensor, Tensor, Tensor]  # L and U in one, the pivots, and the first zero's place


def _swap_(x: Tensor, k: int, other: Tensor) -> None:
    index = other[..., None, None].expand(*x.shape[:-2], 1, x.shape[-1])
    row = x.gather(-2, index)
    x.scatter_(-2, index, x[..., k : k + 1, :].clone())
    x[..., k : k + 1, :] = row


def _factor(a: Tensor, *, square: bool = True, pivot: bool = True) -> Factors:
    lu = working_copy(a, square=square).double()
    pivots = a.new_zeros(*a.shape[:-2], min(a.shape[-2:]), dtype=torch.int32)
    failed_at = a.new_zeros(a.shape[:-2], dtype=torch.int32)
    for k in range(pivots.shape[-1]):
        best = lu[..., k : None if pivot else k + 1, k].abs().argmax(-1) + k
        _swap_(lu, k, best)
        pivots[..., k], head = best + 1, lu[..., k : k + 1, k : k + 1]
        failed_at.masked_fill_((head[..., 0, 0] == 0) & (failed_at == 0), k + 1)
        column = lu[..., k + 1 :, k : k + 1].div_(head.masked_fill(head == 0, 1.0))
        lu[..., k + 1 :, k + 1 :].sub_(column * lu[..., k : k + 1, k + 1 :])
    return lu, pivots, failed_at


def _row_order(pivots: Tensor, size: int) -> Tensor:
    """Which row of the matrix each row of L @ U is, as a column."""
    order = torch.arange(size, device=pivots.device).repeat(*pivots.shape[:-1], 1).unsqueeze(-1)
    for k, other in enumerate(pivots.unbind(-1)):
        _swap_(order, k, other.long() - 1)
    return order


def _check(failed_at: Tensor, name: str, is_wanted: bool) -> None:
    if is_wanted:
        aten._linalg_check_errors(failed_at, f"torch.linalg.{name}", is_matrix=failed_at.ndim == 0)


@rule("linalg_lu_factor_ex")
def lu_factor(a: Tensor, pivot: bool = True, check_errors: bool = False) -> Factors:
    lu, pivots, failed_at = _factor(a, square=False, pivot=pivot)
    _check(failed_at, "lu_factor_ex", check_errors)
    return lu.to(a.dtype), pivots, failed_at


@rule("lu_unpack")
def lu_unpack(lu: Tensor, pivots: Tensor, data: bool = True, order: bool = True) -> Factors:
    (rows, columns), rank = lu.shape[-2:], min(lu.shape[-2:])
    permutation, lower, upper = (lu.new_empty(0) for _ in range(3))
    if order:
        places = torch.arange(rows, device=lu.device)[:, None]
        permutation = (_row_order(pivots, rows).mT == places).to(lu)
    if data:
        lower, upper = lu[..., :rank].tril(-1), lu[..., :rank, :columns].triu()
        lower.diagonal(0, -2, -1).fill_(1.0)
    return permutation, lower, upper


@rule("linalg_lu")
def plu(a: Tensor, pivot: bool = True) -> Factors:
    return lu_unpack(*lu_factor(a, pivot)[:2], order=pivot)


@rule("linalg_lu_solve")
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor:
    check_same_type(lu, b)
    if not left:
        return lu_solve(lu, pivots, b.mT, True, not adjoint).mT
    if b.ndim < 2 or b.shape[-2] != lu.shape[-1]:
        raise RuntimeError(f"linalg.solve: Incompatible shapes of A and B: {lu.shape}, {b.shape}")
    lu = lu.double()
    order, x = torch.broadcast_tensors(_row_order(pivots, b.shape[-2]), b.double())
    if adjoint:
        x = solve_triangular(lu.mT, solve_triangular(lu.mT, x, False), True, True, True)
        return torch.zeros_like(x).scatter_(-2, order, x).to(b.dtype)
    lower = solve_triangular(lu, x.gather(-2, order), False, True, True)
    return solve_triangular(lu, lower, True).to(b.dtype)


@cache
def _transposes(op: Any) -> bool:
    """Whether torch factors a contiguous matrix's transpose in `op`, as its gradient assumes."""
    a = torch.tensor([[4.0, 1.0], [2.0, 3.0]], device="cpu")
    with torch._C._DisableTorchDispatch():
        return bool((op(a, a)[1] if op is aten._linalg_solve_ex else op(a)[-2])[0, 1] == 2)


def _saved_factors(op: Any, a: Tensor, factors: Factors) -> tuple[Tensor, Tensor]:
    lu, pivots, _ = _factor(a.mT) if a.is_contiguous() and _transposes(op) else factors
    return lu.to(a.dtype), pivots


def are_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


@rule("_linalg_solve_ex")
def solve(
    a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    check_same_type(a, b)
    factors, columns = _factor(a), b.unsqueeze(-1) if are_vectors(a, b) else b
    _check(factors[2], "solve_ex", check_errors)
    x = lu_solve(*factors[:2], columns.double(), left).to(a.dtype)
    kept = _saved_factors(aten._linalg_solve_ex, a, factors)
    return x if columns is b else x.squeeze(-1), *kept, factors[2]


@rule("linalg_inv_ex")
def inverse(a: Tensor, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    lu, pivots, failed_at = _factor(a)
    _check(failed_at, "inv_ex", check_errors)
    return lu_solve(lu, pivots, _identity(lu)).to(a.dtype), failed_at


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _signed_diagonal(lu: Tensor, pivots: Tensor, failed_at: Tensor) -> Tensor:
    is_swapped = pivots != torch.arange(1, lu.shape[-1] + 1, device=lu.device)
    return lu.diagonal(0, -2, -1) * (1 - 2 * is_swapped)


@rule("_linalg_det")
def determinant(a: Tensor) -> Factors:
    factors = _factor(a)
    result = sums.fold(_signed_diagonal(*factors), -1, False, torch.mul, 1.0).add_(0.0)
    return result.to(a.dtype), *_saved_factors(aten._linalg_det, a, factors)


@rule("_linalg_slogdet")
def log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    diagonal = _signed_diagonal(*(factors := _factor(a)))
    sign = sums.fold(diagonal.sign(), -1, False, torch.mul, 1.0).add_(0.0)
    size = sums.total(log(diagonal.abs()), -1)
    return sign.to(a.dtype), size.to(a.dtype), *_saved_factors(aten._linalg_slogdet, a, factors)


@rule("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    check_same_type(b, factor)
    lower = (factor.mT if upper else factor).double()
    return solve_triangular(lower.mT, solve_triangular(lower, b.double(), False), True).to(b.dtype)


@rule("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(_identity(factor), factor, upper)


@rule("cholesky")
def checked_cholesky(a: Tensor, upper: bool = False) -> Tensor:
    return cholesky(a, upper, check_errors=True)[0]


@rule("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = solve_triangular(a.mT if transpose else a, b, upper != transpose, True, unitriangular)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()
