"""Replace other libraries' functions. It needs only the standard library."""

import copy
import ctypes
import gc
import inspect
import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any


class Builtin:
    """Stands in for a function in C: a class that holds it does not make it a method."""

    def __init__(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        self.__wrapped__, self._function = getattr(owner, name), function
        self.__module__, self.__name__, self.__qualname__ = owner.__name__, name, name
        self.__doc__ = self.__wrapped__.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name`. `wrapper` gets the original, and then the call's arguments."""
    original, stored = getattr(owner, name), inspect.getattr_static(owner, name)

    @wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    new: Any = call
    if inspect.ismodule(owner):
        call.__module__, call.__qualname__ = owner.__name__, name  # where pickle will look for it
        if not inspect.isfunction(original):
            new = Builtin(owner, name, partial(wrapper, original))
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(new)
    setattr(owner, name, staticmethod(new) if isinstance(stored, staticmethod) else new)


def wrap_result(owner: Any, name: str, change: Callable[[Any], Any]) -> None:
    wrap(owner, name, lambda original, *args, **kwargs: change(original(*args, **kwargs)))


class _Importing:
    """A finder that finds nothing of its own. It has the others' loaders run what is waiting."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[Any], object]]] = {}

    def find_spec(self, name: str, *where: Any) -> Any:
        if name not in self.waiting:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = copy.copy(spec.loader)
            wrap(spec.loader, "exec_module", partial(self._execute, name, spec.loader))
        return spec

    def _execute(self, name: str, loader: Any, execute: Any, module: Any) -> None:
        del loader.exec_module
        execute(module)
        for change in self.waiting.pop(name, []):
            change(sys.modules.get(name, module))


_IMPORTING = _Importing()


def when_imported(name: str, change: Callable[[Any], object]) -> None:
    """Call `change` on a module before its importer gets it, or now if it has been imported."""
    if module := sys.modules.get(name):
        change(module)
        return
    _IMPORTING.waiting.setdefault(name, []).append(change)
    if _IMPORTING not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTING)


def set_method(kind: type, name: str, method: object) -> None:
    """Change a class that is written in C. A subclass would show in pickles and in `type(x)`."""
    gc.get_referents(vars(kind))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
