"""Products and scattered sums."""

from functools import lru_cache

import torch
from torch import Tensor

from samebits.mode import definition
from samebits.mode.definition import Contraction, extent
from samebits.mode.kernels import checks
from samebits.mode.kernels.devices import backend_for, check_buffers, launch
from samebits.mode.kernels.interface import SLACK, Product, ProductRequest, merge_axes
from samebits.mode.kernels.tracing import STATE
from samebits.mode.scope import THREAD


def contract(how: Contraction, a: Tensor, b: Tensor, out: Tensor, has_slack: bool = False) -> None:
    """`definition.contract`, with no empty group. `has_slack` promises `SLACK` after `a`."""
    device = out.device
    if a.device != device or b.device != device:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found {a.device} and {b.device}"
        )
    if STATE.is_plain:
        return definition.contract(how, a, b, out)
    size = out.numel() if out.is_contiguous() else 0
    nonzero = THREAD.recorder.nonzero(a, b) if THREAD.recorder else (1, 1)
    plan, (left, right, own) = _plan(
        how, size, has_slack, nonzero, out.dtype, device, torch._C.get_num_threads()
    )
    check_buffers(out.dtype, (a, *left), (b, *right), (out, *own))
    parts = out if plan.parts == 1 else out.new_empty(plan.parts, size)
    reads = [a, b] if extent(how.batch + how.rows + how.columns) == out.numel() else [a, b, parts]
    launch(
        lambda a, b, *out: plan.launch(a.data_ptr(), b.data_ptr(), out[0].data_ptr()),
        reads,
        [parts],
    )
    if parts is not out:
        first = torch.zeros(plan.parts, dtype=torch.int64, device=device)
        _scatter(parts, first, out.view(1, size).zero_())


@lru_cache(4096)
def _plan(
    how: Contraction,
    size: int,
    has_slack: bool,
    nonzero: tuple[float, float],
    dtype: torch.dtype,
    device: torch.device,
    threads: int,
) -> tuple[Product, list[tuple[int, int]]]:
    """Return the checked `Product`, and how far it reaches in `a`, `b` and `out`."""
    batch, rows, columns, terms = map(merge_axes, how[:4])
    how = Contraction(batch, rows, columns, terms, how.starts)
    may_split = extent(batch + rows + columns) == size
    request = ProductRequest(how, dtype, device, may_split, has_slack, nonzero=nonzero)
    plan = backend_for(device).product(request)
    checks.check_product(plan.kernel, dtype, device)
    reaches = []
    for operand, start in enumerate(how.starts, 1):
        moves = [(axis.size - 1) * axis[operand] for axis in batch + rows + columns + terms]
        slack = SLACK if has_slack and operand == 1 else 0
        end = start + sum(max(n, 0) for n in moves) + slack
        reaches.append((start + sum(min(n, 0) for n in moves), end))
    return plan, reaches


def scattered_total(values: Tensor, index: Tensor, size: int) -> Tensor:
    """`definition.scattered_total`, for int64 indices that are known to be in range."""
    if STATE.is_plain:
        return definition.scattered_total(values, index, size)
    result = values.new_zeros(size, values.shape[1])
    _scatter(values.contiguous(), index.contiguous(), result)
    return result


def _scatter(values: Tensor, index: Tensor, out: Tensor) -> None:
    check_buffers(out.dtype, (values, 0, len(index) * out.shape[1] - 1))
    checks.check_scatter(out.dtype, out.device)
    add = backend_for(out.device).scatter
    launch(lambda values, index, _, out: add(values, index, out), [values, index, out], [out])


def copy(source: Tensor, target: Tensor) -> None:
    """`target.copy_(source)`, quick also where one has its channels last and the other has not."""
    if STATE.is_plain:
        target.copy_(source)
    else:
        last = sum((n - 1) * step for n, step in zip(target.shape, source.stride(), strict=True))
        check_buffers(target.dtype, (source, 0, last))
        launch(backend_for(target.device).copy, [source], [target])
