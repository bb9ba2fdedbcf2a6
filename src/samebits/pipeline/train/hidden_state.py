"""A digest of what a model keeps outside its parameters and buffers.

A checkpoint holds tensors alone. If a counter, a generator or a cache changes during training, a
resumed run would differ from an unbroken one. Nothing here is ever unpickled.
"""

import gc
import hashlib
import pickle
import re
import weakref
from functools import cache, cached_property
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from torch import Tensor, nn

from samebits.mode import digest
from samebits.nn.architecture import Built

_WRAPPERS = (property, staticmethod, classmethod, type(cache(int)))
_NAMED = (nn.Module, type, FunctionType, ModuleType, weakref.ref, *_WRAPPERS)
_OPAQUE = (GetSetDescriptorType, MemberDescriptorType, cached_property)  # they hold no values
_OWN_PICKLING = {"__getstate__", "__reduce__", "__reduce_ex__"}


def digest_hidden_state(built: Built, *more: object) -> str | None:
    """Return the digest, or None if some of the state cannot be looked into."""
    describer = _Describer(built)
    try:
        describer.dump((built.network, built.modules, more))
    except Exception:  # an object's own __reduce__ may raise anything
        return None
    return describer.hash.hexdigest()


class _Describer(pickle.Pickler):
    def __init__(self, built: Built) -> None:
        super().__init__(self)
        self.hash, self._file = hashlib.sha256(), built.modules[0].__name__
        self._registered = {id(t) for t in (*built.network.parameters(), *built.network.buffers())}
        self._seen: dict[int, object] = {}

    def write(self, data: Any) -> None:
        self.hash.update(data)

    def persistent_id(self, obj: Any) -> Any:
        """Return what stands for `obj`, if pickle would refuse it or omit what it holds."""
        kind = type(obj)
        hides = self._is_own(kind) and not _OWN_PICKLING.isdisjoint(vars(kind))
        if not hides and not isinstance(obj, (Tensor, *_NAMED, *_OPAQUE)):
            return None
        if id(obj) in self._seen:
            return kind.__name__
        self._seen[id(obj)] = obj
        return [kind.__name__, *self._held_by(obj, hides=hides)]

    def _held_by(self, obj: Any, *, hides: bool) -> list[Any]:
        if isinstance(obj, Tensor):
            value = repr((obj.shape, id(obj) in self._registered or digest(obj)))
            return [value, vars(obj), obj._backward_hooks]
        if hides or isinstance(obj, nn.Module):
            return [type(obj), vars(obj)]
        if isinstance(obj, FunctionType) and (self._is_own(obj) or "<locals>" in obj.__qualname__):
            cells = [cell.cell_contents for cell in obj.__closure__ or ()]
            return [_public(vars(obj)), cells, obj.__defaults__, obj.__kwdefaults__]
        if isinstance(obj, _WRAPPERS) and (isinstance(obj, property) or self._is_own(obj)):
            return [_public(x) if type(x) is dict else x for x in gc.get_referents(obj)]
        if isinstance(obj, type | ModuleType) and self._is_own(obj):
            return [_public(vars(obj)), getattr(obj, "__bases__", None)]
        return []

    def _is_own(self, obj: Any) -> bool:
        name = obj.__name__ if isinstance(obj, ModuleType) else getattr(obj, "__module__", None)
        return str(name).startswith(self._file)


def _public(names: Any) -> dict[Any, Any]:
    """Return `names` without the entries that Python keeps for itself."""
    return {
        name: value
        for name, value in names.items()
        if isinstance(value, FunctionType) or not re.fullmatch("__.*__|_abc_impl", str(name))
    }
