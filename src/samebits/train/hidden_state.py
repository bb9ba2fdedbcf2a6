"""A digest of what a model keeps outside its parameters and buffers.

A checkpoint holds tensors alone. If a counter or a generator in a plain attribute moves during
training, a resumed run would differ from an unbroken one. Nothing here is ever unpickled.
"""

import hashlib
import pickle
import weakref
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from samebits.mode import digest
from samebits.nn.architecture import Built


def hidden_state(built: Built) -> str | None:
    """None if some of it cannot be looked into."""
    describer = _Describer(built)
    try:
        describer.dump((built.network, _public(vars(built.module))))
    except Exception:  # an object's own __reduce__ may raise anything
        return None
    return describer.hash.hexdigest()


class _Describer(pickle.Pickler):
    def __init__(self, built: Built) -> None:
        super().__init__(self)
        self.hash, self._file = hashlib.sha256(), built.module.__name__
        self._registered = {id(t) for t in (*built.network.parameters(), *built.network.buffers())}
        self._seen: set[int] = set()

    def write(self, data: Any) -> None:
        self.hash.update(data)

    def persistent_id(self, obj: Any) -> Any:
        """What stands for `obj`, where pickle would refuse it or give only its name."""
        if isinstance(obj, Tensor):
            return repr((obj.shape, id(obj) in self._registered or digest(obj)))
        if not isinstance(obj, nn.Module | type | FunctionType | ModuleType | weakref.ref):
            return None
        is_new = id(obj) not in self._seen
        self._seen.add(id(obj))
        if is_new and isinstance(obj, nn.Module):
            return [vars(obj)]
        if is_new and getattr(obj, "__module__", None) == self._file:
            cells = getattr(obj, "__closure__", None) or ()
            defaults = getattr(obj, "__defaults__", None)
            return [_public(vars(obj)), [cell.cell_contents for cell in cells], defaults]
        return type(obj).__name__


def _public(names: Any) -> dict[str, Any]:
    """Without Python's own entries, and descriptors such as properties."""
    return {
        name: value
        for name, value in names.items()
        if not name.startswith(("__", "_abc_"))
        and (isinstance(value, FunctionType) or not hasattr(type(value), "__get__"))
    }
