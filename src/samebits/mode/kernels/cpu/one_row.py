"""A row times a matrix. Each value of the matrix is used once, so it is read where it lies."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from samebits.mode.definition import BLOCK, Contraction
from samebits.mode.kernels.cpu import runtime
from samebits.mode.kernels.cpu.ir import TYPES, Function, Register, vector
from samebits.mode.kernels.cpu.packing import SIDE, load_transposed
from samebits.mode.kernels.interface import Launch

_WIDTH = 2048  # of a task at most


class OneRow(NamedTuple):
    is_transposed: bool  # the matrix's terms lie side by side, as a linear layer's do
    vectors: int  # of results at a time, whose chains do not wait for each other


def kernel_for(how: Contraction, dtype: torch.dtype) -> OneRow | None:
    if how.batch or how.rows or len(how.columns) != 1 or len(how.terms) != 1:
        return None
    (columns,), (terms,) = how.columns, how.terms
    fits = columns.size >= SIDE and columns.out == terms.a == 1 and 1 in (terms.b, columns.b)
    # Lines that lie whole pages apart share one set of the cache, which holds eight.
    is_paired = terms.b == 1 and columns.size >= 2 * SIDE and columns.b * dtype.itemsize % 4096
    return OneRow(terms.b == 1, 2 if is_paired else 1) if fits else None


def make_launcher(how: Contraction, kernel: OneRow, dtype: torch.dtype) -> Launch:
    (columns,), (terms,) = how.columns, how.terms
    threads = runtime.thread_count(columns.size * terms.size / 4)
    most_tasks = columns.size // (SIDE * kernel.vectors)
    tasks = min(threads * -(-columns.size // (_WIDTH * threads)), most_tasks)
    step = columns.b if kernel.is_transposed else terms.b
    fixed = [columns.size, terms.size, step, *how.starts]
    return runtime.make_launcher(_compile(kernel, dtype), tasks, threads, fixed)


@cache
def _compile(kernel: OneRow, dtype: torch.dtype) -> runtime.Kernel:
    code, element = Function(), TYPES[dtype]
    width, terms, step = map(code.argument, range(2, 5))
    a, b, out = (code.pointer(8 + n).at(element, code.argument(5 + n)) for n in range(3))
    line, unit = vector(SIDE, element), SIDE * kernel.vectors

    def take(chain: Register, term: Register, values: Register) -> None:
        factor = a.at(element, term).load(element).splat(SIDE)
        chain.store(code.call(line, "fma", factor, values, chain.load(line)))

    def move(chain: Register, total: Register) -> None:
        total.store(total.load(line).fadd(chain.load(line)))
        chain.store(code.zero(line))

    def each_vector(write: Callable[[Register, Register], object]) -> None:
        """With its number and first column. The last overlaps the one before, to be whole."""
        with code.loop(0, (right - left + (unit - 1)) // unit) as n:
            write(n, (left + n * unit).at_most(right - unit))

    def along_terms(_: Register, column: Register) -> None:
        lines = [b.at(element, (column + n) * step) for n in range(unit)]
        squares = [lines[n : n + SIDE] for n in range(0, unit, SIDE)]
        chains, totals = ([code.variable(code.zero(line)) for _ in squares] for _ in range(2))
        with code.loop(0, terms, BLOCK) as start:
            end = terms.at_most(start + BLOCK)
            with code.loop(start, edge := end - end % 4, 4) as term:
                for chain, own in zip(chains, squares, strict=True):
                    starts = [x.at(element, term) for x in own]
                    for n, values in enumerate(load_transposed(starts, element, 1)):
                        take(chain, term + n, values)
            with code.loop(edge, end) as term:
                for chain, own in zip(chains, squares, strict=True):
                    values = code.zero(line)
                    for lane, x in enumerate(own):
                        value = x.at(element, term).load(element)
                        values = code.let(line, f"insertelement {values}, {value}, i32 {lane}")
                    take(chain, term, values)
            for chain, total in zip(chains, totals, strict=True):
                move(chain, total)
        for n, total in enumerate(totals):
            out.at(element, column + n * SIDE).store(total.load(line))

    def along_columns() -> None:
        chains, totals = (code.memory(line, _WIDTH // SIDE + 1) for _ in range(2))

        def take_rows(first: Register, count: int) -> None:
            factors = [a.at(element, first + k).load(element).splat(SIDE) for k in range(count)]

            def write(n: Register, column: Register) -> None:
                chain = chains.at(line, n).load(line)
                for k, factor in enumerate(factors):
                    values = b.at(element, (first + k) * step + column).load(line)
                    chain = code.call(line, "fma", factor, values, chain)
                chains.at(line, n).store(chain)

            each_vector(write)

        each_vector(lambda n, _: [x.at(line, n).store(code.zero(line)) for x in (chains, totals)])  # type: ignore[func-returns-value]
        with code.loop(0, terms, BLOCK) as start:
            end = terms.at_most(start + BLOCK)
            with code.loop(start, edge := end - end % 8, 8) as term:
                take_rows(term, 8)
            with code.loop(edge, end) as term:
                take_rows(term, 1)
            each_vector(lambda n, _: move(chains.at(line, n), totals.at(line, n)))
        each_vector(lambda n, column: out.at(element, column).store(totals.at(line, n).load(line)))

    with code.tasks() as task:
        left, right = ((task + n) * width // code.argument(1) for n in (0, 1))
        if kernel.is_transposed:
            each_vector(along_terms)
        else:
            along_columns()
    return runtime.compile_kernel(code)
