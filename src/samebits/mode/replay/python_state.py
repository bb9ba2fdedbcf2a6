"""All that a step's Python can read or change, found by following references from its model.

Only the kinds of object named here pass. So a clock, a generator, a file or a library that nobody
thought of means that the step is not replayed.
"""

import builtins
import dis
import gc
import operator
import weakref
from abc import ABCMeta
from collections import OrderedDict, defaultdict, deque
from collections.abc import Container, Mapping
from enum import Enum, EnumType
from functools import cache, partial
from itertools import chain
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import torch
from torch import Tensor, nn

# These parts of torch keep no state that they do not hang on the objects that they are given.
_TRUSTED = (
    *("torch.nn.", "torch.functional", "torch._tensor", "torch.autograd.", "torch.distributions."),
    *("torch.amp.", "torch._jit_internal", "torch.utils._contextlib", "typing", "abc"),
)
_PURE_MODULES = (
    *("math", "itertools", "_operator", "_functools", "collections", "functools"),
    *("torch._C._nn", "torch._C._linalg", "torch._C._fft", "torch._C._special"),
)
_PURE_NAMES = """
    abs all any bool callable dict divmod enumerate filter float frozenset hasattr int isinstance
    iter len list map max min next object pow range reversed round set slice sorted str sum super
    tuple type zip Size dtype device finfo iinfo Tensor is_tensor is_grad_enabled get_default_dtype
""".split()  # noqa: SIM905
_PURE = {id(vars(builtins).get(name) or getattr(torch, name)) for name in _PURE_NAMES}
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...), torch.Size}
_ATOMS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
_HOLDERS = {list, tuple, set, frozenset, deque, slice, CellType, MethodType}
_HOLDERS |= {partial, property, staticmethod, classmethod}
_MAPPINGS = {dict, OrderedDict, defaultdict}
# They tell one tensor or call from the next, or read a tensor's values where no mode sees it.
_UNSEEN = """
    _version _cdata grad_fn data_ptr storage untyped_storage tensor_split tolist numpy apply_ map_
    map2_ attrgetter gi_frame from_file
""".split()  # noqa: SIM905
_PLAIN_DUNDERS = {"__init__", "__name__", "__class__", "__call__", "__getitem__", "__len__"}
_HEAP_TYPE = 1 << 9  # a flag of the classes that Python code makes
_TORCHS_FUNCTIONS = vars(nn.functional), vars(torch), vars(Tensor)
_GLOBAL_HOOKS = [v for k, v in vars(nn.modules.module).items() if k.startswith("_global_")]


class NotReplayableError(Exception):
    """Its message is a clause that says why."""


class PythonState:
    """What can be reached from `roots`. Raises `NotReplayableError` if not all of it can be known.

    Two with equal `outline`s differ in nothing but their `tensors`' values and addresses.
    """

    def __init__(self, roots: object) -> None:
        self.outline: list[Any] = [torch.get_default_dtype()]
        self.tensors: list[Tensor] = []
        self.code: set[CodeType] = set()  # that was read through
        self._seen: dict[tuple[int, bool], tuple[int, object]] = {}
        self._storages: dict[int, int] = {}
        self._mappings: list[Mapping[Any, Any]] = []
        self._lookups: list[tuple[Mapping[str, Any], str]] = []  # of globals
        self._visit((roots, _GLOBAL_HOOKS))
        for names in _TORCHS_FUNCTIONS:  # which its layers call, and a user's code may replace
            self._mappings.append(names)
            self.outline += map(id, filter(callable, names.values()))
        self._holders = [x for _, x in self._seen.values() if type(x) not in _MAPPINGS]
        self._sized: list[Any] = [x for x in self._holders if type(x) in (list, set, deque)]
        self._sized += self._mappings
        self._addresses = [x.data_ptr() for x in self.tensors]
        self._then = self._snapshot()

    def is_current(self) -> bool:
        """Whether nothing has changed since. That takes a tenth of the time of a new search."""
        (objects, facts), (old_objects, old_facts) = self._snapshot(), self._then
        return facts == old_facts and all(map(operator.is_, objects, old_objects))

    def _snapshot(self) -> tuple[list[object], list[object]]:
        objects = [
            *gc.get_referents(*self._holders),
            *chain.from_iterable(self._mappings),
            *chain.from_iterable(map(operator.methodcaller("values"), self._mappings)),
            *(names.get(name) for names, name in self._lookups),
            *chain.from_iterable(map(_grad_and_hooks, self.tensors)),
        ]
        facts: list[object] = [len(objects), torch.get_default_dtype(), *map(len, self._sized)]
        return objects, facts + [(x.data_ptr(), *_metadata(x)) for x in self.tensors]

    def is_like(self, other: "PythonState") -> bool:
        """Return whether the two are equal, and have their tensors in the same memory."""
        return self.outline == other.outline and self._addresses == other._addresses

    def _visit(self, obj: Any, *, is_called: bool = True) -> None:
        """Note all that `obj` leads to. A class's `__init__` counts only if it `is_called`."""
        kind, note = type(obj), self.outline.append
        if kind in _ATOMS:
            return note(repr(obj))  # which tells 0.0 from -0.0, and 1 from 1.0
        if known := self._seen.get((id(obj), is_called)):
            return note(known[0])
        self._seen[id(obj), is_called] = len(self._seen), obj
        if kind in _MAPPINGS:
            note((kind, len(obj)))
            self._mappings.append(obj)
            self._visit(getattr(obj, "default_factory", None))
            for key, value in obj.items():
                self._visit(key)
                self._visit(value)
        elif kind in _HOLDERS:
            held = list(obj) if kind in (list, tuple, deque) else gc.get_referents(obj)
            note((kind, len(held)))
            for value in held:
                self._visit(value)
        elif kind is weakref.ref:  # as a recurrent layer has
            self._visit(obj())
        elif kind is FunctionType:
            self._visit_function(obj)
        elif isinstance(obj, type):
            self._visit_class(obj, is_called=is_called)
        elif kind in (BuiltinFunctionType, MethodDescriptorType) and _is_pure(obj):
            note(obj)
        elif isinstance(obj, Tensor):
            self._visit_tensor(obj)
        elif isinstance(obj, Enum) or _has_only_attributes(kind):
            self._visit(kind, is_called=False)
            self._visit_attributes(vars(obj))
        else:
            raise _reach_error(obj)

    def _visit_attributes(self, names: Mapping[str, Any], left_out: Container[str] = ()) -> None:
        self._mappings.append(names)
        for name, value in names.items():
            if name not in left_out:
                self.outline.append(name)
                self._visit(value)

    def _visit_tensor(self, x: Tensor) -> None:
        if x.layout is not torch.strided or not x.is_leaf:
            raise NotReplayableError("it keeps a sparse tensor, or one from an earlier step")
        storage = self._storages.setdefault(x.untyped_storage()._cdata, len(self._storages))
        self.outline += storage, *_metadata(x)
        self.tensors.append(x)
        self._visit(type(x), is_called=False)
        self._visit_attributes(vars(x))
        for held in _grad_and_hooks(x):
            self._visit(held)

    def _visit_class(self, kind: type, *, is_called: bool) -> None:
        if _is_pure(kind) or issubclass(kind, BaseException) or _is_trusted(kind):
            self.outline += kind, *vars(kind).values()
            self._mappings.append(vars(kind))
            return
        if not kind.__flags__ & _HEAP_TYPE or kind.__module__.startswith("torch._C"):
            raise _reach_error(kind)
        self.outline.append(kind.__qualname__)
        if type(kind) not in (type, ABCMeta, EnumType):
            self._visit(type(kind), is_called=False)
        for base in kind.__bases__:
            self._visit(base, is_called=is_called)
        own = vars(kind)
        unused = {n for n in own if n.startswith("__") and not isinstance(own[n], FunctionType)}
        if not is_called:
            unused.add("__init__")
        self._visit_attributes(own, {*unused, "_abc_impl"})

    def _visit_function(self, function: FunctionType) -> None:
        code, names = function.__code__, function.__globals__
        self.outline.append(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":  # of `super()`
                self._visit(cell)
        self._visit(function.__defaults__)
        self._visit(function.__kwdefaults__)
        self._visit_attributes(vars(function))
        if names.get("__name__", "").startswith(_TRUSTED) or id(function) in _PURE:
            return
        inner, paths = _scan_code(code)
        self.code |= inner
        for first, *rest in paths:
            self._lookups.append((names, first))
            found = names.get(first, vars(builtins).get(first))
            while isinstance(found, ModuleType) and rest:
                self._lookups.append((vars(found), rest[0]))
                found = getattr(found, rest.pop(0), None)
            try:
                self._visit(found)
            except NotReplayableError as error:
                where = "" if ", in `" in str(error) else f", in `{code.co_qualname}`"
                raise NotReplayableError(f"{error}{where}") from None


@cache
def _scan_code(code: CodeType) -> tuple[set[CodeType], list[tuple[str, ...]]]:
    """Return `code` with its nested code, and the globals that they use, with their attributes."""
    inner, paths, path = {code}, list[list[str]](), None
    for step in dis.get_instructions(code):
        name = step.argval
        is_attribute = step.opname.endswith(("_ATTR", "_METHOD")) and isinstance(name, str)
        is_hidden = is_attribute and name.startswith("__") and name not in _PLAIN_DUNDERS
        if step.opname == "IMPORT_NAME" or is_hidden or (is_attribute and name in _UNSEEN):
            verb = "imports" if step.opname == "IMPORT_NAME" else "uses"
            raise NotReplayableError(f"`{code.co_qualname}` {verb} `{name}`")
        if step.opname.endswith(("_GLOBAL", "_NAME")):
            paths.append(path := [name])
        elif path and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(name)
        elif step.opname != "EXTENDED_ARG":
            path = None
    found = list(map(tuple, paths))
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            inner |= _scan_code(nested)[0]
            found += _scan_code(nested)[1]
    return inner, list(dict.fromkeys(found))


def _grad_and_hooks(x: Tensor) -> tuple[object, ...]:
    return x.grad, x._backward_hooks, x._post_accumulate_grad_hooks


def _metadata(x: Tensor) -> tuple[object, ...]:
    return x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.requires_grad


def _is_trusted(kind: type) -> bool:
    return kind.__module__.startswith(_TRUSTED)


def _is_pure(obj: Any) -> bool:
    """Return whether the result of a class, or a function in C, follows from its arguments."""
    if (name := obj.__name__) in _UNSEEN:
        return False
    return (
        id(obj) in _PURE
        or getattr(obj, "__module__", None) in _PURE_MODULES
        or getattr(torch._C._VariableFunctions, name, None) is obj
        or getattr(obj, "__objclass__", None) is torch._C.TensorBase
    )


def _has_only_attributes(kind: type) -> bool:
    """Return whether an instance holds nothing outside its `__dict__`."""
    return kind.__basicsize__ <= nn.Module.__basicsize__ and all(
        base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__")
        for base in kind.__mro__[:-1]
    )


def _reach_error(obj: Any) -> NotReplayableError:
    name = getattr(obj, "__qualname__", getattr(obj, "__name__", None))
    what = f"`{name}`" if isinstance(name, str) else f"an object of type {type(obj).__name__}"
    return NotReplayableError(f"it can reach {what}, which may differ between steps")
