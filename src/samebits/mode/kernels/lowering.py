"""torch's elementwise operations, in the few that a graph has."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from samebits.mode.kernels.graph import Node, bits_of

_COMPARISONS = ("lt", "le", "eq", "ne")


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Node, Value] = {}

    def add(self, node: Node) -> "Value":
        if node not in self._known:
            self._known[node] = Value(self, len(self.nodes), node.dtype)
            self.nodes.append(node)
        return self._known[node]

    def literal(self, number: float, dtype: torch.dtype) -> "Value":
        rounded = torch.tensor(number, dtype=dtype, device="cpu").item()
        return self.add(Node("literal", dtype, (), bits_of(rounded, dtype)))

    def apply(self, op: str, *sources: "Value", dtype: torch.dtype | None = None) -> "Value":
        dtype = torch.bool if op in _COMPARISONS else dtype or sources[-1].dtype
        if sources[0].dtype == torch.bool and op in ("add", "sub", "mul", "lt", "le"):
            raise TypeError("arithmetic on booleans")
        return self.add(Node(op, dtype, tuple(source.place for source in sources)))

    def converter(self, dtype: torch.dtype) -> "Convert":
        return lambda x: x.to(dtype) if isinstance(x, Value) else self.literal(x, dtype)


def _operator(op: str, *, is_swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(x: "Value", other: Any) -> "Value":
        pair = x, x.builder.converter(x.dtype)(other)
        return x.builder.apply(op, *(reversed(pair) if is_swapped else pair))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    builder: Builder
    place: int
    dtype: torch.dtype

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __and__, __or__, __xor__ = map(_operator, ("and", "or", "xor"))
    __lshift__, __rshift__ = map(_operator, ("shl", "shr"))
    __lt__, __le__, equals, differs = map(_operator, _COMPARISONS)
    __gt__, __ge__ = (_operator(op, is_swapped=True) for op in ("lt", "le"))

    def __invert__(self) -> "Value":
        return self ^ (True if self.dtype == torch.bool else -1)

    def unary(self, op: str) -> "Value":
        """Apply one of neg, abs, round, floor and trunc."""
        if self.dtype.is_floating_point:
            return self.builder.apply(op, self)
        if op not in ("neg", "abs"):
            return self
        return self * -1 if op == "neg" else (self < 0).choose(self * -1, self)

    def choose(self, if_true: Any, if_false: Any) -> "Value":
        dtype = (if_true if isinstance(if_true, Value) else if_false).dtype
        return self.builder.apply(
            "where", self, *map(self.builder.converter(dtype), (if_true, if_false))
        )

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.differs(0)
        return self.builder.apply("cast", self, dtype=dtype)

    def view(self, dtype: torch.dtype) -> "Value":
        if dtype.itemsize != self.dtype.itemsize:
            raise TypeError("a view of another width")
        return self if dtype == self.dtype else self.builder.apply("view", self, dtype=dtype)

    @property
    def bits(self) -> "Value":
        return self.view(torch.int32 if self.dtype == torch.float32 else torch.int64)


Convert = Callable[[Any], Value]  # to the type in which an operation computes


def _binary(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def lower(to: Convert, a: Any, b: Any, alpha: float = 1) -> Value:
        if alpha != 1:
            raise TypeError("a scale, which torch might fuse")
        return function(to(a), to(b))

    return lower


def _unary(op: str) -> Callable[..., Value]:
    return lambda to, x: to(x).unary(op)


def _larger(a: Value, b: Value) -> Value:
    return ((a < b) | b.differs(b)).choose(b, a)


def _smaller(a: Value, b: Value) -> Value:
    return ((b < a) | b.differs(b)).choose(b, a)


def _clamp(to: Convert, x: Value, low: Any = None, high: Any = None) -> Value:
    x = to(x)
    for bound, is_beyond, general in ((low, operator.lt, _larger), (high, operator.gt, _smaller)):
        if isinstance(bound, Value) or bound != bound:
            x = general(x, to(bound))
        elif bound is not None:
            x = is_beyond(x, bound).choose(bound, x)
    return x


def _nan_to_num(to: Convert, x: Value, nan: Any = None, high: Any = None, low: Any = None) -> Value:
    limits = torch.finfo(x.dtype)
    x = x.differs(x).choose(0.0 if nan is None else nan, x)
    x = x.equals(math.inf).choose(limits.max if high is None else high, x)
    return x.equals(-math.inf).choose(limits.min if low is None else low, x)


def _copysign(size: Value, sign: Value) -> Value:
    return (sign.bits < 0).choose(size.unary("abs").unary("neg"), size.unary("abs"))


def _frexp(to: Convert, x: Value) -> tuple[Value, Value]:
    digits, bias = (23, 126) if x.dtype == torch.float32 else (52, 1022)
    size = x.unary("abs")
    is_denormal, is_ordinary = size < torch.finfo(x.dtype).tiny, (size > 0) & (size < math.inf)
    bits = is_denormal.choose(x * 2.0**digits, x).bits
    exponent = ((bits >> digits) & 2 * bias + 3) - bias
    fraction = (bits - (exponent << digits)).view(x.dtype)
    exponent = is_denormal.choose(exponent - digits, exponent)
    return is_ordinary.choose(fraction, x), is_ordinary.choose(exponent, 0)


OPERATORS: dict[str, Callable[[Any, Any], Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge")},
    "div": operator.truediv,
    "rsub": lambda a, b: b - a,
    "eq": Value.equals,
    "ne": Value.differs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "__lshift__": operator.lshift,
    "__rshift__": operator.rshift,
    "maximum": _larger,
    "minimum": _smaller,
    "copysign": _copysign,
}

# Each takes a converter, and then the operation's own arguments.
LOWERED: dict[str, Callable[..., Any]] = {
    **{name: _binary(function) for name, function in OPERATORS.items()},
    **{name: _unary(name) for name in ("neg", "abs", "round", "floor", "trunc")},
    "reciprocal": lambda to, x: to(1.0) / x,
    "sign": lambda to, x: to(x > 0) - (x < 0),
    "signbit": lambda to, x: x.bits < 0,
    "isnan": lambda to, x: x.differs(x),
    "isinf": lambda to, x: x.unary("abs").equals(math.inf),
    "bitwise_not": lambda to, x: ~x,
    "where": lambda to, test, a, b: test.choose(to(a), to(b)),
    "masked_fill": lambda to, x, test, value: test.choose(to(value), x),
    "threshold": lambda to, x, limit, value: (x <= limit).choose(value, x),
    "threshold_backward": lambda to, grad, x, limit: (to(x) <= limit).choose(0, to(grad)),
    "fill": lambda to, x, value: to(value),
    "zero": lambda to, x: to(0),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda to, x, high: _clamp(to, x, None, high),
    "hardtanh": lambda to, x, low=-1, high=1: _clamp(to, x, low, high),
    "nan_to_num": _nan_to_num,
    "frexp": _frexp,
    "clone": lambda to, x, **options: x,
    "_to_copy": lambda to, x, **options: to(x),
    "copy": lambda to, target, source, non_blocking=False: to(source),
}
