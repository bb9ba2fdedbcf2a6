"""Matrix products. linear, matmul and einsum break down into these."""

import torch
from torch import Tensor

from samebits.mode.numerics.products import product
from samebits.mode.numerics.sums import total
from samebits.mode.rules.registry import check_same_type, rule, run_on_cpu


def check_factors(a: Tensor, b: Tensor, a_rank: int, b_rank: int) -> None:
    check_same_type(a, b)
    if (
        (a.ndim, b.ndim) != (a_rank, b_rank)
        or a.shape[:-2] != b.shape[:-2]
        or a.shape[-1] != b.shape[-min(2, b_rank)]
    ):
        shapes = " and ".join("x".join(map(str, x.shape)) for x in (a, b))
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({shapes})")


def _product(a: Tensor, b: Tensor) -> Tensor:
    return product(a, b) if a.is_floating_point() else run_on_cpu(torch.matmul, a, b)


@rule("bmm")
def bmm(a: Tensor, b: Tensor) -> Tensor:
    check_factors(a, b, 3, 3)
    return _product(a, b)


@rule("mm")
def mm(a: Tensor, b: Tensor) -> Tensor:
    check_factors(a, b, 2, 2)
    return _product(a, b)


@rule("mv")
def mv(a: Tensor, b: Tensor) -> Tensor:
    check_factors(a, b, 2, 1)
    return mm(a, b.unsqueeze(1)).squeeze(1)


@rule("dot", "vdot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    check_factors(a, b, 1, 1)
    return bmm(a.view(1, 1, len(a)), b.view(1, len(b), 1)).squeeze()


def scale_and_add(result: Tensor, x: Tensor, beta: float, alpha: float) -> Tensor:
    check_same_type(result, x)
    if not result.is_floating_point():
        alpha, beta = int(alpha), int(beta)
    if alpha != 1:
        result.mul_(alpha)
    # As in BLAS, a beta of zero ignores even NaNs.
    return result if beta == 0 else result.add_(x if beta == 1 else x * beta)


@rule("addmm")
def addmm(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return scale_and_add(mm(a, b), x, beta, alpha)


@rule("addmv")
def addmv(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    check_factors(a, b, 2, 1)
    return scale_and_add(bmm(a[None], b[None, :, None]).view(len(a)), x, beta, alpha)


@rule("baddbmm")
def baddbmm(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return scale_and_add(bmm(a, b), x, beta, alpha)


@rule("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return scale_and_add(total(bmm(a, b), 0), x, beta, alpha)


@rule("addr")
def addr(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return scale_and_add(torch.outer(a, b), x, beta, alpha)


@rule("linalg_cross")
def cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    if a.ndim != b.ndim or a.shape[dim] != 3 or b.shape[dim] != 3:
        raise RuntimeError(
            f"linalg.cross: inputs must have one rank, and length 3 in dimension {dim}"
        )
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)
