"""Symmetric eigenvalues, singular values, and what needs them: Jacobi's method in float64.

A round rotates disjoint pairs of rows, all at once. A pair that is done is rotated by exactly
nothing, so a matrix's result does not depend on how long the others of its batch take.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics.basic import binade, divide, sqrt
from samebits.mode.numerics.products import product
from samebits.mode.numerics.sums import total, total_of
from samebits.mode.rules.factorisations import qr, working_copy
from samebits.mode.rules.lu import are_vectors
from samebits.mode.rules.ordering import sort
from samebits.mode.rules.registry import check_same_type, rule

_FAILURE = vars(torch.linalg)["LinAlgError"]
_SWEEPS = 60  # ten or so are usual


def _stack_and_scale(a: Tensor, *, square: bool = False) -> tuple[Tensor, Tensor]:
    """Return one stack of matrices whose squares cannot overflow, and what each was divided by."""
    x = working_copy(a, square=square).double().view(a.shape[:-2].numel(), *a.shape[-2:])
    if not x.isfinite().all():
        raise _FAILURE("the input matrix contained non-finite values")
    peak = x.abs().amax((1, 2), keepdim=True) if x.numel() else x.new_ones(len(x), 1, 1)
    unit = binade(peak).clamp_(min=1e-300)
    return x / unit, unit


def _rounds(n: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield rounds of disjoint pairs of rows, in which each row meets each other once."""
    odd = n - 1 + n % 2
    for centre in range(odd if n > 1 else 0):
        gaps = torch.arange(1, odd // 2 + 1, device=device)
        p, q = (centre + gaps) % odd, (centre - gaps) % odd
        if n > odd:
            p, q = torch.cat([p, p.new_full((1,), centre)]), torch.cat([q, q.new_full((1,), odd)])
        yield p, q


def _sweep(n: int, device: torch.device, rotate: Callable[[Tensor, Tensor], Tensor]) -> None:
    rounds = list(_rounds(n, device))
    for _ in range(_SWEEPS):
        moved = [rotate(p, q).any() for p, q in rounds]
        if not moved or not torch.stack(moved).any():
            return
    raise _FAILURE("the algorithm failed to converge")


@fused
def _rotation(first: Tensor, second: Tensor, off: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosine and sine that make a symmetric 2 by 2 matrix diagonal."""
    ratio = (second - first) / (off * 2.0)
    tangent = (ratio.abs() + sqrt(ratio * ratio + 1.0)).reciprocal()
    tangent = torch.where(ratio < 0, -tangent, tangent).masked_fill(off.abs() <= limit, 0.0)
    cosine = sqrt(tangent * tangent + 1.0).reciprocal()
    return cosine, tangent * cosine


@fused
def _rotate(x: Tensor, y: Tensor, cosine: Tensor, sine: Tensor) -> tuple[Tensor, Tensor]:
    return x * cosine - y * sine + 0.0, x * sine + y * cosine + 0.0


def _rotate_rows_(x: Tensor, p: Tensor, q: Tensor, cosine: Tensor, sine: Tensor) -> None:
    found = _rotate(x.index_select(1, p), x.index_select(1, q), cosine[..., None], sine[..., None])
    x.index_copy_(1, p, found[0]).index_copy_(1, q, found[1])


def _beside_identity(x: Tensor) -> Tensor:
    """Append an identity, whose rows gather the rotations that those of `x` undergo."""
    identity = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    return torch.cat([x, identity.expand(len(x), -1, -1)], 2)


def _sort_rows(keys: Tensor, x: Tensor, *, descending: bool) -> tuple[Tensor, Tensor]:
    keys, order = sort(keys, 1, descending)
    return keys, x.gather(1, order.unsqueeze(2).expand_as(x))


@rule("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    if triangle.upper() not in ("L", "U"):
        raise RuntimeError(f"Expected UPLO argument to be 'L' or 'U', but got {triangle}")
    lower, unit = _stack_and_scale((a if triangle.upper() == "L" else a.mT).tril(), square=True)
    n, both = a.shape[-1], _beside_identity(lower + lower.tril(-1).mT)
    x, limit = both[..., :n], both.new_full((), math.ldexp(1, -60))

    def rotate(p: Tensor, q: Tensor) -> Tensor:
        cosine, sine = _rotation(x[:, p, p], x[:, q, q], x[:, p, q], limit)
        _rotate_rows_(both, p, q, cosine, sine)
        x.copy_(x.mT.clone())  # whose rows are the columns
        _rotate_rows_(x, p, q, cosine, sine)
        x[:, p, q] = x[:, q, p] = x.new_zeros(())
        return sine != 0

    _sweep(n, a.device, rotate)
    values, vectors = _sort_rows(x.diagonal(0, 1, 2), both[..., n:], descending=False)
    vectors = vectors.mT.reshape(a.shape).to(a.dtype) if compute_v else a.new_empty(0)
    return (values * unit[:, 0]).view(a.shape[:-1]).to(a.dtype), vectors


def _inner_products(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return x * x, y * y, x * y


@rule("_linalg_svd")
def svd(
    a: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    if a.ndim > 1 and a.shape[-2] < a.shape[-1]:
        u, values, vh = svd(a.mT, full_matrices, compute_uv)
        return (vh.mT, values, u.mT) if compute_uv else (u, values, vh)
    x, unit = _stack_and_scale(a)
    n, stack = a.shape[-1], a.shape[:-2]
    outer, r = qr(x, "r" if not compute_uv else "complete" if full_matrices else "reduced")
    both = _beside_identity(r[:, :n].mT)

    def rotate(p: Tensor, q: Tensor) -> Tensor:
        rows = [both[..., :n].index_select(1, index) for index in (p, q)]
        first, second, off = total_of(_inner_products, rows, 2)
        # Far below the largest value, which is at least 1, a row is only rounding's noise.
        limit = (sqrt(first * second) * math.ldexp(1, -50)).add_(1e-100)
        cosine, sine = _rotation(first, second, off, limit)
        _rotate_rows_(both, p, q, cosine, sine)
        return sine != 0

    _sweep(n, a.device, rotate)
    lengths = sqrt(total(both[..., :n] * both[..., :n], 2))
    values, both = _sort_rows(lengths, both, descending=True)
    values = (values * unit[:, 0]).view(*stack, n).to(a.dtype)
    if not compute_uv:
        return a.new_empty(0), values, a.new_empty(0)
    inner, r = qr(both[..., :n].mT)  # which is orthogonal even where a value is zero
    inner = torch.where(r.diagonal(0, 1, 2).unsqueeze(1) < 0, -inner, inner)
    u = torch.cat([product(outer[..., :n], inner), outer[..., n:]], 2)
    vh = both[..., n:].reshape(*stack, n, n)
    return u.view(*stack, *u.shape[1:]).to(a.dtype), values, vh.to(a.dtype).contiguous()


@rule("linalg_lstsq")
def least_squares(
    a: Tensor, b: Tensor, rcond: float | None = None, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Solve with least norm. `driver`, by default the CPU's, only decides what is returned."""
    check_same_type(a, b)
    columns = (b.unsqueeze(-1) if are_vectors(a, b) else b).double()
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss") or columns.shape[-2] != a.shape[-2]:
        raise RuntimeError(f"lstsq cannot solve {a.shape} for {b.shape} with the driver {driver}")
    stack = torch.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    matrix, columns = a.double().expand(*stack, -1, -1), columns.expand(*stack, -1, -1)
    u, values, vh = svd(matrix)
    if rcond is None or rcond < 0:
        rcond = torch.finfo(a.dtype).eps * (max(a.shape[-2:]) if rcond is None else 1)
    is_kept = values > values[..., :1] * (0.0 if driver == "gels" else rcond)
    along = product(u.mT, columns) * values.reciprocal().where(is_kept, 0.0).unsqueeze(-1)
    x, rank, residuals = product(vh.mT, along), is_kept.sum(-1), a.new_empty(0)
    if a.shape[-2] > a.shape[-1] and driver != "gelsy" and (rank == a.shape[-1]).all():
        errors = product(matrix, x) - columns
        residuals = total(errors * errors, -2).to(a.dtype)
    return (
        (x.squeeze(-1) if are_vectors(a, b) else x).to(a.dtype),
        residuals,
        rank.new_empty(0) if driver == "gels" else rank,
        values.to(a.dtype) if driver in ("gelsd", "gelss") else a.new_empty(0),
    )


@rule("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    """Taylor's series of a fraction of the matrix, squared as often as that was halved."""
    x = working_copy(a, square=True).double()
    if x.numel() == 0:
        return a.clone()
    size = total(x.abs(), -1, True).amax(-2, keepdim=True).nan_to_num_(0.0, 0.0)
    divisor = (binade(size) * 2.0).clamp_(1.0, 1e300)
    x, identity = x / divisor, torch.eye(a.shape[-1], dtype=x.dtype, device=a.device)
    result = identity.expand_as(x)
    for k in range(20, 0, -1):
        result = divide(product(x, result), k).add_(identity)
    while (divisor > 1).any():
        result, divisor = torch.where(divisor > 1, product(result, result), result), divisor * 0.5
    return result.to(a.dtype)
