"""What numba lacks: vectors held in registers, pointer arithmetic, and atomic counters.

No operation here carries a fast-math flag, so LLVM neither reorders nor fuses any. The one fused
multiply-add is `add_product`, for sums in which nothing rounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from samebits.mlp.compiled.target import LANES

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    """LANES numbers. Arithmetic works lane by lane, and repeats a scalar in the vector's type."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))


SINGLES, DOUBLES = Vector(types.float32), Vector(types.float64)


def _instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes an intrinsic of `emit(builder, *values)`, whose type is `result(*types)`."""

    def define(emit: Callable[..., Any]) -> Any:
        def stub() -> None: ...

        @type_callable(stub)
        def _(context: Any) -> Any:
            def typer(a: Any = None, b: Any = None, c: Any = None, d: Any = None) -> Any:
                return result(*(kind for kind in (a, b, c, d) if kind is not None))

            return typer

        @lower_builtin(stub, types.VarArg(types.Any))
        def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.void else value

        return stub

    return define


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _spread(builder: Any, value: Any, kind: Any) -> Any:
    """`value` as a vector of type `kind`. A float64 for float32 lanes must be a float32's value."""
    if value.type == kind:
        return value
    if value.type != kind.element:
        is_single = kind.element == ir.FloatType()
        value = (builder.fptrunc if is_single else builder.fpext)(value, kind.element)
    first = builder.insert_element(ir.Constant(kind, ir.Undefined), value, _I32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _lanes_at(builder: Any, pointer: Any, lanes: int = LANES) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, lanes).as_pointer())


def _define_operator(function: Any, instruction: str) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            return a if isinstance(a, Vector) and (a == b or b in types.real_domain) else None

        return typer

    @lower_builtin(function, Vector, types.Any)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = values
        return getattr(builder, instruction)(a, _spread(builder, b, a.type))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@type_callable(operator.add)
def _type_offset(context: Any) -> Any:
    return lambda a, b: (
        a if isinstance(a, types.CPointer) and isinstance(b, types.Integer) else None
    )


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@_instruction(lambda pointer: Vector(pointer.dtype))
def load(builder: Any, pointer: Any) -> Any:
    return builder.load(_lanes_at(builder, pointer), align=1)


@_instruction(lambda pointer, vector: types.void if pointer.dtype == vector.dtype else None)
def store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, _lanes_at(builder, pointer), align=1)


@_instruction(lambda value: SINGLES)
def singles(builder: Any, value: Any) -> Any:
    """A scalar in every lane, or a vector of float64 or integers converted."""
    kind = ir.VectorType(ir.FloatType(), LANES)
    if not isinstance(value.type, ir.VectorType):
        return _spread(builder, value, kind)
    is_integer = isinstance(value.type.element, ir.IntType)
    return (builder.sitofp if is_integer else builder.fptrunc)(value, kind)


@_instruction(lambda value: DOUBLES)
def doubles(builder: Any, value: Any) -> Any:
    """A scalar in every lane, or a vector of float32 converted."""
    kind = ir.VectorType(ir.DoubleType(), LANES)
    is_vector = isinstance(value.type, ir.VectorType)
    return builder.fpext(value, kind) if is_vector else _spread(builder, value, kind)


@_instruction(lambda total, factor, vector: DOUBLES)
def add_product(builder: Any, total: Any, factor: Any, vector: Any) -> Any:
    """`total + factor * vector`, fused where the processor can."""
    factors = _spread(builder, factor, total.type)
    return _call(builder, f"llvm.fmuladd.v{LANES}f64", total.type, factors, vector, total)


@_instruction(lambda vector: SINGLES)
def root(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{LANES}f32", vector.type, vector)


@_instruction(lambda vector: SINGLES)
def magnitude(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{LANES}f32", vector.type, vector)


@_instruction(lambda vector, test, limit: vector)
def where_above(builder: Any, vector: Any, test: Any, limit: Any) -> Any:
    """`vector`, with zero in the lanes where `test <= limit`. A NaN counts as above."""
    is_above = builder.fcmp_unordered(">", test, _spread(builder, limit, test.type))
    return builder.select(is_above, vector, ir.Constant(vector.type, None))


@_instruction(lambda a, b: SINGLES)
def larger(builder: Any, a: Any, b: Any) -> Any:
    """The larger of two magnitudes. Their bits are compared, so that a NaN wins."""
    kind = ir.VectorType(_I32, LANES)
    bits = builder.bitcast(a, kind), builder.bitcast(b, kind)
    return builder.bitcast(_call(builder, f"llvm.smax.v{LANES}i32", kind, *bits), a.type)


@_instruction(lambda vector: types.float32)
def largest(builder: Any, vector: Any) -> Any:
    """The largest of a vector of magnitudes."""
    bits = builder.bitcast(vector, ir.VectorType(_I32, LANES))
    most = _call(builder, f"llvm.vector.reduce.smax.v{LANES}i32", _I32, bits)
    return builder.bitcast(most, ir.FloatType())


@_instruction(lambda vector: types.int64)
def nonzero_lanes(builder: Any, vector: Any) -> Any:
    """A bit for each lane that is not zero."""
    flags = builder.fcmp_unordered("!=", vector, ir.Constant(vector.type, None))
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), _I64)


@_instruction(lambda bits: types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.true_bit)


@_instruction(lambda value: types.int64 if value == types.float64 else None)
def bits_of(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _I64)


@_instruction(lambda bits: types.float64)
def from_bits(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@_instruction(lambda bits, places: types.int64)
def shift_right(builder: Any, bits: Any, places: Any) -> Any:
    """`bits >> places`, bringing in zeros."""
    return builder.lshr(bits, places)


@_instruction(lambda source, source_stride, target, target_stride: types.void)
def transpose_four(builder: Any, source: Any, step: Any, target: Any, target_step: Any) -> None:
    """Copy a square of four rows of four, transposed."""

    def row(start: Any, stride: Any, number: int) -> Any:
        return _lanes_at(builder, builder.gep(start, [builder.mul(stride, _I64(number))]), 4)

    a, b, c, d = (builder.load(row(source, step, number), align=1) for number in range(4))
    for half, woven in enumerate(([0, 4, 1, 5], [2, 6, 3, 7])):
        upper, lower = _shuffle(builder, a, b, woven), _shuffle(builder, c, d, woven)
        for number, pairs in enumerate(([0, 1, 4, 5], [2, 3, 6, 7]), 2 * half):
            column = _shuffle(builder, upper, lower, pairs)
            builder.store(column, row(target, target_step, number), align=1)


@_instruction(lambda pointer: types.void)
def prefetch(builder: Any, pointer: Any) -> None:
    """Start to fetch a vector of float32 into the second-level cache. No address can fault."""
    for line in range(0, LANES, 16):
        at = builder.bitcast(builder.gep(pointer, [_I64(line)]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), at, _I32(0), _I32(2), _I32(1))


@_instruction(lambda counter: types.int64)
def count_up(builder: Any, counter: Any) -> Any:
    """Add one, and return the count before. What this thread wrote is published with it."""
    return builder.atomic_rmw("add", counter, _I64(1), "acq_rel")


@_instruction(lambda counter: types.int64)
def count_of(builder: Any, counter: Any) -> Any:
    return builder.load_atomic(counter, "acquire", 8)


@_instruction(lambda: types.void)
def yield_core(builder: Any) -> None:
    _call(builder, "sched_yield", _I32)


@_instruction(lambda task, step, scratch: types.void)
def call_task(builder: Any, task: Any, step: Any, scratch: Any) -> None:
    """Call the kernel of one row of `Queue.tasks`."""
    kernel, job, part = (builder.load(builder.gep(task, [_I64(field)])) for field in range(3))
    kind = ir.FunctionType(ir.VoidType(), [scratch.type, _I64, _I64, scratch.type])
    arguments = [builder.inttoptr(job, scratch.type), step, part, scratch]
    builder.call(builder.inttoptr(kernel, kind.as_pointer()), arguments)
