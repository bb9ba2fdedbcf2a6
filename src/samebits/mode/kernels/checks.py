"""Before its first use on a device, each kernel must equal the definition, as the CPU computes it.

The shapes fill no tile, vector or block, and the values include every special kind.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from samebits.base import streams
from samebits.mode import definition
from samebits.mode.definition import BLOCK, Axis, Contraction
from samebits.mode.kernels.devices import backend_for
from samebits.mode.kernels.graph import Operand, Positions
from samebits.mode.kernels.interface import SLACK, Loop, LoopKernel, ProductRequest
from samebits.mode.kernels.tracing import Trace, by_definition, is_operand
from samebits.mode.refusal import UnsupportedError

PASSED: set[tuple[LoopKernel, torch.device]] = set()

_CPU = torch.device("cpu")
_SPECIAL = [0.0, -0.0, 1e-41, -1e-39, math.inf, -math.inf, math.nan, 3e38, -90.0, 1e-20]
_SHAPES = {"map": (2, 85), "sum inner": (3, BLOCK + 85), "sum middle": (BLOCK + 3, 17)}


def _sample(name: int, dtype: torch.dtype, *shape: int) -> Tensor:
    values = streams.uniform(streams.key(0, "check", name), math.prod(shape))
    found = torch.from_numpy(values).view(shape).double()
    if dtype.is_floating_point:
        return (found * 2.7).to(dtype)
    return found > 0 if dtype == torch.bool else (found * 99).floor().to(dtype)


def _compare(what: str, found: Tensor, expected: Tensor) -> None:
    ours = found.cpu()
    is_same = (ours == expected) & (ours.signbit() == expected.signbit())
    if not (is_same | (ours.isnan() & expected.isnan())).all():
        raise UnsupportedError(
            f"on {found.device}, the kernel for {what} gave other bits than its definition. Use "
            "another device, and report this with the device's name"
        )


@by_definition()
def check_loops(
    kernel: LoopKernel,
    device: torch.device,
    traced: Trace,
    function: Callable[..., Any],
    args: Sequence[Any],
) -> None:
    """Check `kernel` against `function`, on a real call's `args` with sample operands put in."""
    middle, inner = _SHAPES[kernel.kind]
    inputs: list[Operand] = []
    for place, x in enumerate(filter(is_operand, args)):
        step = kernel.inner_steps[place]
        shape = torch.Size((middle, inner) if x.ndim else ())
        strides = (2 * inner + 1, step)[: len(shape)]
        if not kernel.in_memory[place]:
            inputs.append(Positions(shape, strides, 5))
            continue
        memory = _sample(place, x.dtype, middle * (2 * inner + 1))
        if x.dtype.is_floating_point and x.ndim:
            special = _SPECIAL[place:] + _SPECIAL[:place]
            memory[: len(special)] = torch.tensor(special, dtype=x.dtype, device=_CPU)
        inputs.append(memory.as_strided(shape, strides))
    moved = [_move_to(x, device) if isinstance(x, Tensor) else x for x in inputs]
    # The definition gets tensors of the whole shape, which it may overwrite.
    plain = [x.clone() if isinstance(x, Tensor) else x.tensor(_CPU) for x in inputs]
    given = iter(plain)
    results = function(*(next(given) if is_operand(arg) else arg for arg in args))
    places = [traced.returned] if isinstance(results, Tensor) else traced.returned
    returned = dict(zip(places, [results] if isinstance(results, Tensor) else results))  # type: ignore[arg-type] # noqa: B905
    if not any(x.ndim for x in inputs):
        middle = inner = 1
    expected = [
        (returned[place] if target is None else plain[target]).expand(middle, inner)
        for place, target in enumerate(traced.targets)
    ]
    if kernel.kind == "sum inner":
        expected = [definition.block_totals(x) for x in expected]
    elif kernel.kind == "sum middle":
        expected = [definition.block_totals(x.T).T for x in expected]
    outputs = [
        torch.empty_strided(x.shape, (2 * inner + 1, max(step, 1)), dtype=x.dtype, device=device)
        for x, step in zip(expected, kernel.inner_steps[len(inputs) :], strict=True)
    ]
    steps = list(zip(*(x.stride() or (0, 0) for x in moved + outputs), strict=True))
    nest = [Loop(1, steps[0])] * (kernel.depth - 2) + [*map(Loop, (middle, inner), steps)]
    launch = backend_for(device).loops(kernel, nest, device)
    launch(*(x.data_ptr() for x in moved + outputs), *traced.constants)
    for found, best in zip(outputs, expected, strict=True):
        _compare("an elementwise function or a sum", found, best)
    PASSED.add((kernel, device))


def _move_to(x: Tensor, device: torch.device) -> Tensor:
    return definition.flat_storage(x).to(device).as_strided(x.shape, x.stride())


_ROWS, _COLUMNS, _TERMS = 9, 19, BLOCK + 11


@cache
def _product_case(dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    a, b = _sample(0, dtype, _ROWS, _TERMS), _sample(1, dtype, _TERMS, _COLUMNS)
    a[a.abs() < 1.6] = 0.0  # so that a kernel that can skip zeros does, where `b` is finite
    a[0] *= torch.finfo(dtype).tiny / 64
    a[1], a[2, 5], b[BLOCK, 3], b[BLOCK + 1, 9] = -0.0, math.inf, math.nan, -math.inf
    return a, b, definition.product(a, b)


@cache
@by_definition()
def check_product(kernel: object, dtype: torch.dtype, device: torch.device) -> None:
    """Check `kernel`. Each column of `b` meets its own copy of `a`, which suits every tile."""
    a, b, expected = _product_case(dtype)
    is_transposed = getattr(kernel, "is_transposed", None)  # only a kernel for one row says
    height, copies = (_ROWS, _COLUMNS) if is_transposed is None else (1, 1)
    left = torch.cat([a.flatten().repeat_interleave(copies), a.new_zeros(SLACK)]).to(device)
    for is_turned in (False, True) if is_transposed is None else [is_transposed]:
        right = (b.T.contiguous().T if is_turned else b).to(device)
        layout = expected.T.contiguous().T if is_turned and height > 1 else expected
        out = torch.zeros_like(layout).to(device)
        columns = (Axis(_COLUMNS, 0, right.stride(1), out.stride(1)),)
        rows = (Axis(_ROWS, _TERMS * copies, 0, out.stride(0)),) if height > 1 else ()
        how = Contraction((), rows, columns, (Axis(_TERMS, copies, right.stride(0)),))
        request = ProductRequest(how, dtype, device, may_split=False, has_slack=True, kernel=kernel)
        plan = backend_for(device).product(request)
        for row in range(0, _ROWS, height):
            plan.launch(left[row * _TERMS :].data_ptr(), right.data_ptr(), out[row].data_ptr())
        _compare("products", out, expected)


@cache
@by_definition()
def check_scatter(dtype: torch.dtype, device: torch.device) -> None:
    values, index = _sample(0, dtype, 41, 19), _sample(1, torch.int64, 41) % 5 * 2
    values[0, : len(_SPECIAL)] = torch.tensor(_SPECIAL, dtype=dtype, device=_CPU)
    out = torch.zeros(10, 19, dtype=dtype, device=device)
    backend_for(device).scatter(values.to(device), index.to(device), out)
    _compare("scattered sums", out, definition.scattered_total(values, index, 10))
