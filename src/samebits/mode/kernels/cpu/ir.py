"""Just enough to write a function in LLVM's text form, with loops and branches."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "i1",
}


def vector(width: int, element: str) -> str:
    return f"<{width} x {element}>"


def _operator(instruction: str) -> Callable[["Register", Any], "Register"]:
    def apply(x: "Register", other: Any) -> "Register":
        is_test = instruction.startswith("icmp")
        kind = x.with_element("i1") if is_test else x.type
        return x.code.let(kind, f"{instruction} {x}, {x.like(other).name}")

    return apply


class Register:
    """A value. Printed, it is its type and its name, as an instruction's argument needs."""

    def __init__(self, code: "Function", kind: str, name: object) -> None:
        self.code, self.type, self.name = code, kind, name
        width, _, element = kind.strip("<>").rpartition(" x ")
        self.width, self.element = int(width or 0), element

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __sub__, __mul__ = map(_operator, ("add", "sub", "mul"))
    __floordiv__, __mod__, __and__, __or__ = map(_operator, ("udiv", "urem", "and", "or"))
    __lt__, __le__, equals = map(_operator, ("icmp slt", "icmp sle", "icmp eq"))
    fadd = _operator("fadd")

    def with_element(self, element: str) -> str:
        return vector(self.width, element) if self.width else element

    def like(self, other: Any) -> "Register":
        """Return a number or a scalar in this register's type."""
        found = other if isinstance(other, Register) else Register(self.code, self.element, other)
        return found.splat(self.width) if self.width and not found.width else found

    def splat(self, width: int) -> "Register":
        kind = vector(width, self.type)
        first = self.code.let(kind, f"insertelement {kind} poison, {self}, i32 0")
        return first.shuffle([0] * width)

    def shuffle(self, places: Any, other: "Register | None" = None) -> "Register":
        """Return the elements at `places` of this vector, followed by `other`."""
        mask = self.code.numbers("i32", places)
        kind = vector(mask.width, self.element)
        return self.code.let(kind, f"shufflevector {self}, {other or self}, {mask}")

    def convert(self, instruction: str, element: str) -> "Register":
        kind = self.with_element(element)
        return self.code.let(kind, f"{instruction} {self} to {kind}")

    def choose(self, if_true: "Register", if_false: Any) -> "Register":
        return self.code.let(if_true.type, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def at_most(self, other: Any) -> "Register":
        return (self < other).choose(self, other)

    def at(self, element: str, offset: Any) -> "Register":
        """This pointer, moved by `offset` elements. A vector of offsets gives one of pointers."""
        offset = self.code.integer(offset)
        kind = offset.with_element("ptr")
        return self.code.let(kind, f"getelementptr {element}, {self}, {offset}")

    def load(self, kind: str = "i64") -> "Register":
        return self.code.let(kind, f"load {kind}, {self}, align 1")

    def prefetch(self) -> None:
        options = (Register(self.code, "i32", option) for option in (0, 3, 1))  # read, keep, data
        self.code.call("void", "prefetch", self, *options)

    def store(self, value: "Register") -> None:
        self.code.do(f"store {value}, {self}, align 1")


class Function:
    """`void kernel(i64* arguments)`. Every thread of a team calls it with the same arguments."""

    def __init__(self) -> None:
        self._names = itertools.count()
        self._declared: dict[str, None] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self.arguments = Register(self, "ptr", "%arguments")

    def __str__(self) -> str:
        head = [*self._declared, "define void @kernel(ptr %arguments) nounwind {"]
        return "\n".join([*head, *self._entry, *self._lines, "ret void", "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, kind: str, instruction: str) -> Register:
        result = Register(self, kind, f"%r{next(self._names)}")
        self.do(f"{result.name} = {instruction}")
        return result

    def integer(self, value: Any) -> Register:
        return value if isinstance(value, Register) else Register(self, "i64", value)

    def zero(self, kind: str) -> Register:
        return Register(self, kind, "zeroinitializer")

    def numbers(self, element: str, values: Any) -> Register:
        listed = [f"{element} {value}" for value in values]
        return Register(self, vector(len(listed), element), f"<{', '.join(listed)}>")

    def call(self, kind: str, name: str, *args: Register) -> Register:
        """Call an intrinsic, whose name LLVM completes from the types."""
        suffix = f"v{args[0].width}{args[0].element}" + kind.strip("<>").replace(" ", "")
        types = ", ".join(x.type for x in args)
        self._declared[f"declare {kind} @llvm.{name}.{suffix}({types})"] = None
        text = f"call {kind} @llvm.{name}.{suffix}({', '.join(map(str, args))})"
        if kind != "void":
            return self.let(kind, text)
        self.do(text)
        return args[0]

    def memory(self, kind: str, count: int = 1) -> Register:
        """Allocate on the stack. LLVM keeps a single value in a register."""
        result = Register(self, "ptr", f"%r{next(self._names)}")
        self._entry.append(f"{result.name} = alloca {kind}, i64 {count}, align 64")
        return result

    def variable(self, first: Register) -> Register:
        home = self.memory(first.type)
        home.store(first)
        return home

    def argument(self, place: Any) -> Register:
        return self.arguments.at("i64", place).load()

    def pointer(self, place: Any) -> Register:
        return self.argument(place).convert("inttoptr", "ptr")

    def fetch_add(self, place: int) -> Register:
        """Return the next number, for this thread alone, from the counter in argument `place`."""
        return self.let("i64", f"atomicrmw add {self.arguments.at('i64', place)}, i64 1 monotonic")

    @contextmanager
    def when(self, test: Register) -> Iterator[None]:
        yes, after = self._labels(2)
        self.do(f"br {test}, label %{yes}, label %{after}\n{yes}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    def branch(self, test: Register, then: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        yes, no, after = self._labels(3)
        self.do(f"br {test}, label %{yes}, label %{no}")
        for label, write in ((yes, then), (no, otherwise)):
            self.do(f"{label}:")
            write()
            self.do(f"br label %{after}")
        self.do(f"{after}:")

    @contextmanager
    def until(self, head: Callable[[], Register], stop: Any) -> Iterator[Register]:
        top, body, after = self._labels(3)
        self.do(f"br label %{top}\n{top}:")
        value = head()
        self.do(f"br {value < stop}, label %{body}, label %{after}\n{body}:")
        yield value
        self.do(f"br label %{top}\n{after}:")

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Register]:
        counter = self.variable(self.integer(start))
        with self.until(counter.load, stop) as index:
            yield index
            counter.store(index + step)

    def stop(self) -> None:
        self.do(f"ret void\n{self._labels(1)[0]}:")

    def tasks(self) -> Any:
        """A loop over the tasks that this thread wins. Argument 0 counts them, up to argument 1."""
        return self.until(lambda: self.fetch_add(0), self.argument(1))

    def _labels(self, count: int) -> list[str]:
        return [f"l{next(self._names)}" for _ in range(count)]
