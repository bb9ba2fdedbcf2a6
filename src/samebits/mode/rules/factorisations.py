"""QR, for `init.orthogonal_`, and Cholesky and triangular systems, for multivariate normals.

Each is the textbook's loop over columns, on copies.
"""

import torch
from torch import Tensor

from samebits.mode.numerics.basic import sqrt
from samebits.mode.numerics.products import product
from samebits.mode.numerics.sums import total
from samebits.mode.rules.registry import check_same_type, rule


def working_copy(a: Tensor, *, square: bool = False) -> Tensor:
    if a.ndim < 2 or not a.is_floating_point() or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"Expected floating point {kind}, but got {a.dtype} {list(a.shape)}")
    return a.clone(memory_format=torch.contiguous_format)


def _reflect_(block: Tensor, vector: Tensor, factor: Tensor) -> None:
    block.sub_(vector * (total(vector * block, -2, True) * factor))


def _triangulate_(r: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Apply Householder's reflections, with LAPACK's signs. Return their vectors and factors."""
    reflections = []
    for k in range(min(r.shape[-2:])):
        head, below = r[..., k : k + 1, k : k + 1], r[..., k + 1 :, k : k + 1]
        is_done = (rest := total(below * below, -2, True)) == 0
        length = sqrt(head * head + rest)
        diagonal = torch.where(head < 0, length, -length)
        vector = torch.cat([torch.ones_like(head), below / (head - diagonal)], -2)
        factor = (diagonal - head) / diagonal
        reflections.append((vector.masked_fill_(is_done, 0.0), factor.masked_fill_(is_done, 0.0)))
        _reflect_(r[..., k:, k:], *reflections[-1])
    return reflections


def _build_q(reflections: list[tuple[Tensor, Tensor]], like: Tensor, columns: int) -> Tensor:
    q = torch.eye(like.shape[-2], columns, dtype=like.dtype, device=like.device)
    q = q.repeat(*like.shape[:-2], 1, 1)
    for k in reversed(range(len(reflections))):
        _reflect_(q[..., k:, k:], *reflections[k])
    return q


@rule("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr received unrecognized mode {mode!r}")
    reflections = _triangulate_(r := working_copy(a))
    rank = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    q = a.new_empty(0) if mode == "r" else _build_q(reflections, r, rank)
    return q.to(a.dtype), r[..., :rank, :].triu().to(a.dtype)


@rule("geqrf")
def packed_qr(a: Tensor) -> tuple[Tensor, Tensor]:
    reflections = _triangulate_(r := working_copy(a))
    factors = r.new_zeros(*a.shape[:-2], len(reflections))
    for k, (vector, factor) in enumerate(reflections):
        r[..., k + 1 :, k], factors[..., k] = vector[..., 1:, 0], factor[..., 0, 0]
    return r, factors


def _unpack_q(packed: Tensor, factors: Tensor, columns: int) -> Tensor:
    vectors = working_copy(packed)
    vectors.diagonal(0, -2, -1).fill_(1.0)
    each = enumerate(factors[..., None, None].unbind(-3))
    reflections = [(vectors[..., k:, k : k + 1], factor) for k, factor in each]
    return _build_q(reflections, vectors, columns)


@rule("linalg_householder_product")
def householder_product(packed: Tensor, factors: Tensor) -> Tensor:
    return _unpack_q(packed, factors, packed.shape[-1])


@rule("ormqr")
def times_q(
    packed: Tensor, factors: Tensor, x: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    q = _unpack_q(packed, factors, packed.shape[-2])
    q = q.mT if transpose else q
    return product(q, x) if left else product(x, q)


@rule("linalg_cholesky_ex")
def cholesky(a: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """Return the factor, and the order of the first minor that is not positive, or 0."""
    lower = working_copy(a.mT if upper else a, square=True)
    failed_at = a.new_zeros(a.shape[:-2], dtype=torch.int32)
    for k in range(a.shape[-1]):
        pivot = lower[..., k, k]
        failed_at.masked_fill_(~(pivot > 0) & (failed_at == 0), k + 1)
        column = lower[..., k:, k].div_(sqrt(pivot).unsqueeze(-1))[..., 1:]
        lower[..., k + 1 :, k + 1 :].sub_(column.unsqueeze(-1) * column.unsqueeze(-2))
    if check_errors:
        torch.ops.aten._linalg_check_errors(failed_at, "linalg.cholesky_ex", is_matrix=a.ndim == 2)
    return (lower.tril().mT if upper else lower.tril()).to(a.dtype), failed_at


@rule("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    check_same_type(a, b)
    matrix, size = working_copy(a, square=True), a.shape[-1]
    x = working_copy(b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), size, -1))
    if b.shape[-2] != size:
        raise RuntimeError(f"solve_triangular: Incompatible shapes {a.shape} and {b.shape}")
    for k in reversed(range(size)) if upper else range(size):
        row, later = x[..., k : k + 1, :], slice(k) if upper else slice(k + 1, size)
        if not unitriangular:
            row.div_(matrix[..., k : k + 1, k : k + 1])
        x[..., later, :].sub_(matrix[..., later, k : k + 1] * row)
    return x.to(b.dtype)
