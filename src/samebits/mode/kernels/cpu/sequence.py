"""A list of launches, repeated for many steps in one native call."""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from functools import cache

from torch import Tensor

from samebits.mode.kernels.cpu import runtime
from samebits.mode.kernels.cpu.ir import Function, Register

Pairs = Sequence[tuple[Tensor, Tensor]]  # a source, and its target
_ROW = 4  # a launch's kernel, arguments, threads, and the third argument as it was


class Launches:
    def __init__(self) -> None:
        self._rows: list[int] = []
        self._held: list[object] = []  # all that the rows point to
        self._errors: list[BaseException] = []

    def add(self, run: Callable[[], object], *, in_python: bool) -> None:
        """Append the kernels that `run` launches, or with `in_python` a call of `run` itself."""
        errors = self._errors

        def call(address: int) -> None:
            try:
                run()
            except BaseException as error:  # it cannot pass through native code
                errors.append(error)
                ctypes.c_int64.from_address(address).value = runtime.FAILED

        callback = runtime.KERNEL(call), array("q", [0] * 3), 1
        launches = [callback] if in_python else runtime.capture_launches(run)
        for kernel, arguments, threads, *held in launches:
            self._rows += _address(kernel), arguments.buffer_info()[0], threads, arguments[2]
            self._held.append((kernel, arguments, held))

    def repeat(self, steps: int, before: Pairs, after: Pairs) -> int:
        """Run the launches `steps` times, and return how many steps were taken before one failed.

        Around each, the next row of every source in `before`, and of every target in `after`, is
        copied.
        """
        before = [(rows.contiguous(), x) for rows, x in before]
        copies = [[rows.data_ptr(), x.data_ptr(), x.nbytes, x.nbytes, 0] for rows, x in before]
        copies += [[x.data_ptr(), rows.data_ptr(), x.nbytes, 0, x.nbytes] for x, rows in after]
        arguments = [array("q", [0, 0, 0, *numbers]) for numbers in copies]
        rows = [[_address(_compile_copy()), own.buffer_info()[0], 1, 0] for own in arguments]
        rows.insert(len(before), self._rows)
        table = array("q", [0, steps, sum(map(len, rows)), _address(runtime.OMP_PARALLEL)])
        for row in rows:
            table.extend(row)
        _compile_driver()(table.buffer_info()[0])
        if self._errors and not isinstance(error := self._errors.pop(), Exception):
            raise error
        return table[0]


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


@cache
def _compile_driver() -> runtime.Kernel:
    """It takes the steps done and wanted, the table's length, OpenMP's entry, and the table."""
    code = Function()

    with code.loop(0, code.argument(1)) as step:
        with code.loop(4, code.argument(2) + 4, _ROW) as row:
            kernel, arguments, threads = (
                code.pointer(row),
                code.pointer(row + 1),
                code.argument(row + 2),
            )
            # Kernels count their tasks and their threads in these two.
            arguments.store(code.integer(0))
            arguments.at("i64", 2).store(code.argument(row + 3))
            team = (
                f"{code.pointer(3).name}({kernel}, {arguments}, {threads.convert('trunc', 'i32')}"
            )
            code.branch(
                code.integer(1) < threads,
                lambda: code.do(f"call void {team}, i32 0)"),
                lambda: code.do(f"call void {kernel.name}({arguments})"),
            )
            with code.when(arguments.load().equals(runtime.FAILED)):
                code.stop()
        code.arguments.store(step + 1)
    return runtime.compile_kernel(code)


@cache
def _compile_copy() -> runtime.Kernel:
    """The kernel copies from argument 3 to 4 as many bytes as 5 says, and moves them by 6 and 7."""
    code = Function()
    source, target = (code.pointer(n) for n in (3, 4))
    code.call("void", "memcpy", target, source, code.argument(5), Register(code, "i1", 0))
    for n in (3, 4):
        code.arguments.at("i64", n).store(code.argument(n) + code.argument(n + 3))
    return runtime.compile_kernel(code)
