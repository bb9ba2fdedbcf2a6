"""New tensors: ranges of floats, and memory that torch would leave uninitialised."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.mode.definition import flat_storage
from samebits.mode.numerics.exponential import power
from samebits.mode.rules.arithmetic import saturate
from samebits.mode.rules.registry import Type, rule

aten = torch.ops.aten
_EMPTY = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"


def _make_zeroed(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    result: Tensor = op(*args, **kwargs)
    (flat_storage(result) if result.layout is torch.strided else result).zero_()
    return result


for _name in _EMPTY.split():
    rule(_name)(partial(_make_zeroed, getattr(aten, _name)))
rule("_efficientzerotensor")(aten.zeros)


def _resize_zeroed(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    before = len(flat_storage(x))
    flat_storage(op(x, *args, **kwargs))[before:].zero_()
    return x


for _name in ("resize_", "resize_as_"):
    rule(_name)(partial(_resize_zeroed, getattr(aten, _name)))


def _to_output(values: Tensor, dtype: Type, options: dict[str, Any]) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    result = torch.empty(len(values), dtype=dtype, **options)
    values = values if dtype.is_floating_point else saturate(values)
    return result.copy_(values.to(dtype), non_blocking=True)


def _arange_float64(steps: int) -> Tensor:
    return torch.arange(steps, device="cpu").double()


@rule("arange")
def arange(*bounds: float, dtype: Type = None, **options: Any) -> Tensor:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"arange cannot go from {start} to {end} in steps of {step}")
    if dtype is not None and not dtype.is_floating_point:
        return torch.arange(start, end, step, dtype=dtype, **options)
    count = math.ceil((end - start) / step)
    return _to_output(_arange_float64(count) * step + start, dtype, options)


def _space_evenly(start: float, end: float, steps: int, dtype: Type) -> Tensor:
    """Return `linspace` in float64. Each half is measured from its own end, so both are exact."""
    number = float if dtype is None or dtype.is_floating_point else int  # as torch cuts the ends
    start, end = float(number(start)), float(number(end))
    index, step = _arange_float64(steps), (end - start) / max(steps - 1, 1)
    from_end = (index - (steps - 1)) * step + end
    return torch.where(index < max(steps // 2, 1), index * step + start, from_end)


@rule("linspace")
def linspace(start: float, end: float, steps: int, dtype: Type = None, **options: Any) -> Tensor:
    return _to_output(_space_evenly(start, end, steps, dtype), dtype, options)


@rule("logspace")
def logspace(
    start: float, end: float, steps: int, base: float = 10.0, dtype: Type = None, **options: Any
) -> Tensor:
    exponents = _space_evenly(start, end, steps, dtype)
    return _to_output(power(exponents.new_full((), base), exponents), dtype, options)
