"""Small gathers, scatters, maxima and checks, so that a replayed loss needs no call of torch."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial

import torch
from torch import Tensor

from samebits.mode.kernels.cpu import runtime
from samebits.mode.kernels.cpu.ir import Function, Register
from samebits.mode.safe import Args, Kwargs

_MOST, _RANK = 1 << 13, 3  # they take one value at a time, so torch is faster on more
_ELEMENTS = {torch.float32: "float", torch.int64: "i64", torch.bool: "i8"}


def kernel_for(name: str, args: Args, kwargs: Kwargs) -> Callable[..., None] | None:
    """Return a native form of torch's `name`, which takes its tensors and its result, or None."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if kwargs or not tensors or tensors[0].dtype not in _ELEMENTS:
        return None
    x = tensors[0]
    if not all(0 < tensor.numel() <= _MOST and tensor.ndim <= _RANK for tensor in tensors):
        return None
    if name == "_assert_async" and x.dtype == torch.bool:
        return lambda x: _launch("assert", x, x)
    if name == "all" and len(args) == 1 and x.dtype == torch.bool:
        return lambda x, out: _launch("all", x, out.expand(x.shape))
    if name == "amax" and args[2:] == (True,) and x.dtype == torch.float32:
        return lambda x, out: _launch("amax", x, out.expand(x.shape))
    if name in ("gather", "scatter") and x.ndim and args[2].dtype == torch.int64 and args[2].ndim:
        axis = args[1] % x.ndim
        if name == "gather":
            return lambda x, index, out: _launch(name, x, out, index, axis)
        if len(tensors) == 3:
            return partial(_scatter, axis)
    return None


def _scatter(axis: int, x: Tensor, index: Tensor, values: Tensor, out: Tensor) -> None:
    if out.data_ptr() != x.data_ptr():
        _launch("copy", x, out)
    _launch("scatter", values, out, index, axis)


def _launch(
    kind: str, source: Tensor, target: Tensor, index: Tensor | None = None, axis: int = 0
) -> None:
    shape, limit, jump = source.shape, 0, 0
    steps = [list(x.stride()) for x in (source, target, source if index is None else index)]
    if index is not None:
        side = 1 if kind == "scatter" else 0
        shape, limit, jump = index.shape, (source, target)[side].shape[axis], steps[side][axis]
        steps[side][axis] = 0
    loops = [(1, 0, 0, 0)] * (_RANK - len(shape)) + list(zip(shape, *steps, strict=True))
    fixed = [limit, jump, *(number for loop in loops for number in loop)]
    launch = runtime.make_launcher(_compile(kind, _ELEMENTS[source.dtype]), 1, 1, fixed)
    launch(source.data_ptr(), target.data_ptr(), 0 if index is None else index.data_ptr())


@cache
def _compile(kind: str, element: str) -> runtime.Kernel:
    code = Function()

    def fail_unless(holds: Register) -> None:
        with code.when(holds.equals(0)):
            code.arguments.store(code.integer(runtime.FAILED))
            code.stop()

    offsets, later = [code.integer(0)] * 3, code.integer(0)
    with ExitStack() as nest:
        for first in range(4, 4 + 4 * _RANK, 4):
            turn = nest.enter_context(code.loop(0, code.argument(first)))
            steps = [code.argument(first + n) for n in (1, 2, 3)]
            offsets = [offset + turn * step for offset, step in zip(offsets, steps, strict=True)]
            later += steps[1].equals(0).choose(turn, 0)  # 0 for a result's first value
        bases = [code.pointer(4 + 4 * _RANK + n) for n in range(3)]
        if kind in ("gather", "scatter"):
            index = bases[2].at("i64", offsets[2]).load()
            fail_unless((code.integer(0) <= index) & (index < code.argument(2)))
            offsets[1 if kind == "scatter" else 0] += index * code.argument(3)
        value = bases[0].at(element, offsets[0]).load(element)
        home = bases[1].at(element, offsets[1])
        if kind == "assert":
            fail_unless(value)
        elif kind == "all":
            home.store(later.equals(0).choose(value, value & home.load(element)))
        elif kind == "amax":
            old = home.load(element)
            is_larger = code.let("i1", f"fcmp ogt {value}, {old.name}")
            is_nan = code.let("i1", f"fcmp uno {value}, {value.name}")
            home.store((later.equals(0) | is_larger | is_nan).choose(value, old))
        else:
            home.store(value)
    return runtime.compile_kernel(code)
