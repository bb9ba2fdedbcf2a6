"""Complex operations. Each is written in real ones, which the mode makes exact."""

import math
import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from samebits.mode.rules.foreach import map_lists, map_lists_in_place
from samebits.mode.rules.random import register_draws
from samebits.mode.rules.registry import rule

aten = torch.ops.aten
PREFIX = "complex "  # of these rules' names in the table
_rule = partial(rule, prefix=PREFIX)
Operand = Tensor | complex


def _split(x: Tensor) -> tuple[Tensor, ...]:
    return torch.view_as_real(x.resolve_conj()).unbind(-1)


def _promote(*operands: Operand) -> list[Tensor]:
    dtype = torch.result_type(*operands)  # type: ignore[arg-type]
    devices = [x.device for x in operands if isinstance(x, Tensor) and not x.is_cpu]
    device = devices[0] if devices else torch.device("cpu")
    return [
        x.to(device, dtype)
        if isinstance(x, Tensor)
        else torch.full((), x, dtype=dtype, device=device)
        for x in operands
    ]


def _is_real(x: Operand) -> bool:
    return not (x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex))


def _linear(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `op` to the real parts of the complex arguments, and then to the imaginary ones."""
    x = x.to(kwargs.pop("dtype", None) or x.dtype)

    def of(part: int) -> Tensor:
        def pick(arg: Any) -> Any:
            return _split(arg)[part] if isinstance(arg, Tensor) and arg.is_complex() else arg

        return op(*tree_map(pick, (x, *args)), **kwargs)

    return torch.complex(of(0), of(1)) if x.is_complex() else of(0)


_LINEAR = """
    col2im cumsum embedding_dense_backward index_add index_copy index_put _index_put_impl mean
    scatter_add sum trace unfold_backward reflection_pad1d_backward reflection_pad2d_backward
"""
for _name in _LINEAR.split():
    _rule(_name)(partial(_linear, getattr(aten, _name)))


@_rule("add")
def add(a: Operand, b: Operand, alpha: complex = 1) -> Tensor:
    return _linear(torch.add, *_promote(a, b if alpha == 1 else b * alpha))


@_rule("sub")
def sub(a: Operand, b: Operand, alpha: complex = 1) -> Tensor:
    return _linear(torch.sub, *_promote(a, b if alpha == 1 else b * alpha))


@_rule("rsub")
def rsub(a: Operand, b: Operand, alpha: complex = 1) -> Tensor:
    return sub(b, a, alpha)


def _bilinear(op: Any, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype != y.dtype:
        raise RuntimeError(f"expected one dtype, but got {x.dtype} and {y.dtype}")
    (a, b), (c, d) = _split(x), _split(y)
    return torch.complex(op(a, c) - op(b, d), op(a, d) + op(b, c))


for _name in ("mm", "bmm", "mv", "dot"):
    _rule(_name)(partial(_bilinear, getattr(torch, _name)))


@_rule("mul")
def mul(a: Operand, b: Operand) -> Tensor:
    x, y = _promote(a, b)
    if _is_real(a) or _is_real(b):  # with no products of zeros, which an infinity would spoil
        x, y = (y, x) if _is_real(a) else (x, y)
        return _linear(torch.mul, x, _split(y)[0])
    return _bilinear(operator.mul, x, y)


@_rule("addmm", "addmv", "baddbmm")
def add_product(x: Tensor, a: Tensor, b: Tensor, beta: complex = 1, alpha: complex = 1) -> Tensor:
    result = _bilinear(torch.matmul, a, b) * alpha
    return result if beta == 0 else result + x * beta


@_rule("div")
def div(a: Operand, b: Operand) -> Tensor:
    x, y = _promote(a, b)
    if _is_real(b):
        return _linear(torch.div, x, _split(y)[0])
    size = magnitude(y)  # divided by twice, since its square could overflow
    c, d = _split(y)
    return div(x * torch.complex(c / size, -d / size), size)


@_rule("reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return div(1.0, x)


@_rule("abs")
def magnitude(x: Tensor) -> Tensor:
    return torch.hypot(*_split(x))


@_rule("angle")
def angle(x: Tensor) -> Tensor:
    return torch.atan2(*reversed(_split(x)))


@_rule("sgn")
def direction(x: Tensor) -> Tensor:
    size = magnitude(x)
    return div(x, size.masked_fill(size == 0, 1.0))


@_rule("exp")
def exp(x: Tensor) -> Tensor:
    real, imaginary = _split(x)
    return torch.polar(real.exp(), imaginary)


@_rule("log")
def log(x: Tensor) -> Tensor:
    return torch.complex(magnitude(x).log(), angle(x))


@_rule("sqrt")
def sqrt(x: Tensor) -> Tensor:
    real, imaginary = _split(x)
    large = (magnitude(x) * 0.5 + real.abs() * 0.5).sqrt()
    small = (imaginary.abs() * 0.5 / large).masked_fill(large == 0, 0.0)
    right = real >= 0
    return torch.complex(large.where(right, small), small.where(right, large).copysign(imaginary))


@_rule("pow")
def power(base: Operand, exponent: Operand) -> Tensor:
    x, y = _promote(base, exponent)
    if not isinstance(exponent, Tensor) and exponent in (1, 2):
        return x * x if exponent == 2 else x.clone()
    return exp(y * log(x)).masked_fill((x == 0) & (_split(y)[0] > 0), 0).masked_fill(y == 0, 1)


@_rule("linalg_vector_norm")
def norm(x: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Tensor:
    return aten.linalg_vector_norm(magnitude(x.to(dtype or x.dtype)), *args)


@_rule("normal_")
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    torch.view_as_real(x).normal_(mean, std / math.sqrt(2), generator=generator)
    return x


@_rule("uniform_")
def uniform_(x: Tensor, *bounds: float, generator: Any = None) -> Tensor:
    torch.view_as_real(x).uniform_(*bounds, generator=generator)
    return x


register_draws(uniform_, normal_, PREFIX)
for _name in ("add", "sub", "mul", "div"):
    _rule(f"_foreach_{_name}")(partial(map_lists, getattr(Tensor, _name)))
    _rule(f"_foreach_{_name}_")(partial(map_lists_in_place, getattr(Tensor, f"{_name}_")))
_rule("_foreach_norm")(partial(map_lists, aten.linalg_vector_norm))
