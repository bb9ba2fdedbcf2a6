"""All that a step's Python can read or change, found by following references from its model.

Only the kinds of object named here pass. So a clock, a generator, a file or a library that nobody
thought of means that the step is not replayed.
"""

import builtins
import dis
import gc
from collections import OrderedDict, defaultdict, deque
from enum import Enum
from functools import cache, partial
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
_PURE_MODULES = ("math", "itertools", "_operator", "_functools", "collections", "functools")
_PURE_MODULES += ("torch._C._nn", "torch._C._linalg", "torch._C._fft", "torch._C._special")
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
_UNSEEN = {
    "_version",
    "_cdata",
    "grad_fn",
    "data_ptr",
    "storage",
    "untyped_storage",
    "tensor_split",
}
_UNSEEN |= {"tolist", "numpy", "apply_", "map_", "map2_", "attrgetter", "gi_frame", "from_file"}
_PLAIN_DUNDERS = {"__init__", "__name__", "__class__", "__call__", "__getitem__", "__len__"}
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
        self._visit((roots, _GLOBAL_HOOKS))

    @property
    def addresses(self) -> list[int]:
        return list(self._storages)

    def _visit(self, obj: Any, *, is_called: bool = True) -> None:
        """A class that is only an object's type `is_called` never, so its `__init__` cannot run."""
        kind, note = type(obj), self.outline.append
        if kind in _ATOMS:
            return note(repr(obj))  # which tells 0.0 from -0.0, and 1 from 1.0
        if known := self._seen.get((id(obj), is_called)):
            return note(known[0])
        self._seen[id(obj), is_called] = len(self._seen), obj
        if kind in _MAPPINGS:
            note((kind, len(obj)))
            self._visit(getattr(obj, "default_factory", None))
            for key, value in obj.items():
                self._visit(key)
                self._visit(value)
        elif kind in _HOLDERS:
            held = list(obj) if kind in (list, tuple, deque) else gc.get_referents(obj)
            note((kind, len(held)))
            for value in held:
                self._visit(value)
        elif kind is FunctionType:
            self._function(obj)
        elif isinstance(obj, type):
            self._class(obj, is_called=is_called)
        elif kind in (BuiltinFunctionType, MethodDescriptorType) and _is_pure(obj):
            note(obj)
        elif isinstance(obj, Tensor):
            self._tensor(obj)
        elif isinstance(obj, Enum) or _has_only_attributes(kind):
            self._visit(kind, is_called=False)
            self._attributes(vars(obj))
        else:
            raise NotReplayableError(f"it can reach {_named(obj)}, which may differ between steps")

    def _attributes(self, names: dict[str, Any]) -> None:
        self.outline += names
        for value in names.values():
            if type(value) in (dict, OrderedDict, set) and not value:  # as most of a module's are
                self.outline.append(id(value) in self._seen)
            else:
                self._visit(value)

    def _tensor(self, x: Tensor) -> None:
        if x.layout is not torch.strided or not x.is_leaf:
            raise NotReplayableError("it keeps a sparse tensor, or one from an earlier step")
        storage = self._storages.setdefault(x.untyped_storage()._cdata, len(self._storages))
        self.outline += storage, x.dtype, x.device, x.shape, x.stride(), x.storage_offset()
        self.outline.append(x.requires_grad)
        self.tensors.append(x)
        self._visit(type(x), is_called=False)
        self._attributes(vars(x))
        for held in (x.grad, x._backward_hooks, x._post_accumulate_grad_hooks):
            self._visit(held)

    def _class(self, kind: type, *, is_called: bool) -> None:
        if _is_pure(kind) or issubclass(kind, BaseException) or _is_trusted(kind):
            self.outline += kind, *vars(kind).values()
            return
        if not kind.__flags__ & _HEAP_TYPE or kind.__module__.startswith("torch._C"):
            raise NotReplayableError(f"it can reach {_named(kind)}, which may differ between steps")
        self.outline.append(kind.__qualname__)
        for base in kind.__bases__:
            self._visit(base, is_called=is_called)
        self._attributes(
            {
                name: value
                for name, value in vars(kind).items()
                if (name != "__init__" or is_called) and name != "_abc_impl"
                if not name.startswith("__") or isinstance(value, FunctionType)
            }
        )

    def _function(self, function: FunctionType) -> None:
        code, names = function.__code__, function.__globals__
        self.outline.append(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":  # of `super()`
                self._visit(cell)
        self._visit(function.__defaults__)
        self._visit(function.__kwdefaults__)
        self._attributes(vars(function))
        if names.get("__name__", "").startswith(_TRUSTED) or id(function) in _PURE:
            return
        inner, paths = _read_through(code)
        self.code |= inner
        for first, *rest in paths:
            found = names.get(first, vars(builtins).get(first))
            while isinstance(found, ModuleType) and rest:
                found = getattr(found, rest.pop(0), None)
            try:
                self._visit(found)
            except NotReplayableError as error:
                where = "" if ", in `" in str(error) else f", in `{code.co_qualname}`"
                raise NotReplayableError(f"{error}{where}") from None


_HEAP_TYPE = 1 << 9


@cache
def _read_through(code: CodeType) -> tuple[set[CodeType], list[tuple[str, ...]]]:
    """It and the code nested in it, and the globals that they use, each with its attributes."""
    inner, paths, path = {code}, list[list[str]](), None
    for step in dis.get_instructions(code):
        name = step.argval
        is_attribute = step.opname.endswith(("_ATTR", "_METHOD")) and isinstance(name, str)
        is_hidden = is_attribute and name.startswith("__") and name not in _PLAIN_DUNDERS
        if step.opname == "IMPORT_NAME" or is_hidden or (is_attribute and name in _UNSEEN):
            raise NotReplayableError(f"`{code.co_qualname}` uses `{name}`")
        if step.opname.endswith(("_GLOBAL", "_NAME")):
            paths.append(path := [name])
        elif path and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(name)
        elif step.opname != "EXTENDED_ARG":
            path = None
    found = list(map(tuple, paths))
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            inner |= _read_through(nested)[0]
            found += _read_through(nested)[1]
    return inner, list(dict.fromkeys(found))


def _is_trusted(kind: type) -> bool:
    return kind.__module__.startswith(_TRUSTED)


def _is_pure(obj: Any) -> bool:
    """For a class or a function in C: whether its result follows from its arguments."""
    if (name := obj.__name__) in _UNSEEN:
        return False
    return (
        id(obj) in _PURE
        or getattr(obj, "__module__", None) in _PURE_MODULES
        or getattr(torch._C._VariableFunctions, name, None) is obj
        or getattr(obj, "__objclass__", None) is torch._C.TensorBase
    )


@cache
def _has_only_attributes(kind: type) -> bool:
    """Whether an instance holds nothing outside its `__dict__`."""
    return kind.__basicsize__ <= nn.Module.__basicsize__ and all(
        base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__")
        for base in kind.__mro__[:-1]
    )


def _named(obj: Any) -> str:
    name = getattr(obj, "__qualname__", getattr(obj, "__name__", None))
    return f"`{name}`" if isinstance(name, str) else f"a {type(obj).__name__}"
