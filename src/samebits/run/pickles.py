"""Read a pickle, joblib's file or torch's without running its code, into inert objects.

Their bytes hold addresses and devices, and depend on which equal texts were one object.
"""

import io
import math
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import IO, Any, NamedTuple

import numpy as np

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # begins what torch.save wrote before it took up zip
_DTYPES = {
    "Double": "<f8",
    "Float": "<f4",
    "Half": "<f2",
    "BFloat16": "<u2",
    "Bool": "?",
    "Long": "<i8",
    "Int": "<i4",
    "Short": "<i2",
    "Char": "i1",
    "Byte": "u1",
    "Untyped": "u1",
    "ComplexFloat": "<c8",
    "ComplexDouble": "<c16",
}


class Inert:
    """Stands for any class or function, and an instance for what a call of it would have made."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    states: list[Any]
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments, made.keywords = arguments, keywords
        made.states, made.entries, made.elements = [], {}, []
        return made

    def __call__(self, /, *arguments: Any) -> "Inert":
        return _inert_class("call")(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.states.append(state)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.elements += values

    def append(self, value: Any) -> None:
        self.elements.append(value)

    add = append


@dataclass(eq=False)
class Storage:
    kind: str
    read: Callable[[], bytes]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_DTYPES[self.kind])


class Tensor(NamedTuple):
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    rest: tuple[Any, ...]

    def values(self) -> np.ndarray:
        dtype = self.storage.dtype
        if not math.prod(self.shape):
            return np.empty(self.shape, dtype)
        offset, *strides = (n * dtype.itemsize for n in (self.offset, *self.strides))
        return np.ndarray(self.shape, dtype, self.storage.read(), offset, strides)


@cache
def _inert_class(name: str) -> type[Inert]:
    return type(name, (Inert,), {})


def _load_one(data: bytes) -> Any:
    (found,) = load_all(io.BytesIO(data))
    return found


_KNOWN: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, encoding: text.encode(encoding),  # bytes, in protocol 2
    "torch.device": lambda *place: _inert_class("torch.device")(),
    "torch.storage._load_from_bytes": _load_one,
    "torch._utils._rebuild_tensor_v2": lambda a, b, c, d, *rest: Tensor(a, b, c, d, rest),
}


class _Unpickler(pickle._Unpickler):
    """Python's own unpickler does not read ahead, and joblib puts arrays between opcodes."""

    stack: list[Any]

    def __init__(self, file: IO[bytes], storage: Callable[[str, str], Storage] | None) -> None:
        super().__init__(file)
        self._file, self._storage = file, storage
        self.dispatch = self.dispatch | {pickle.BUILD[0]: _Unpickler._build}  # type: ignore[misc,assignment]

    def find_class(self, module: str, name: str) -> Any:
        return _KNOWN.get(f"{module}.{name}") or _inert_class(f"{module}.{name}")

    def persistent_load(self, key: Any) -> Storage:
        if not self._storage or key[0] != "storage" or any(key[5:]):
            raise pickle.UnpicklingError("it refers to something outside itself")
        return self._storage(key[1].__name__.rpartition(".")[2].removesuffix("Storage"), key[2])

    def _build(self) -> None:
        state, made = self.stack.pop(), self.stack[-1]
        made.states.append(state)
        if type(made).__name__ != "joblib.numpy_pickle.NumpyArrayWrapper":
            return
        if (dtype := np.dtype(state["dtype"].arguments[0])).hasobject:
            return made.append(_Unpickler(self._file, None).load())
        if state.get("numpy_array_alignment_bytes"):
            self._file.read(self._file.read(1)[0])
        made.append(_read_exactly(self._file, math.prod(state["shape"]) * dtype.itemsize))


def load(file: IO[bytes], read_storage: Callable[[str], bytes]) -> Any:
    """Load a pickle from torch's zip file."""
    found = _Unpickler(file, lambda kind, key: Storage(kind, lambda: read_storage(key))).load()
    if file.read(1):
        raise pickle.UnpicklingError("more follows")
    return found


def load_all(file: IO[bytes]) -> list[Any]:
    """Load the pickles that follow each other in a file. Raises any error if it holds more."""
    found = []
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        first = _Unpickler(file, None).load()
        found.append(
            _load_legacy_torch(file) if type(first) is int and first == _TORCH_MAGIC else first
        )
    return found


def _load_legacy_torch(file: IO[bytes]) -> Any:
    storages, data = dict[str, Storage](), dict[str, bytes]()

    def storage(kind: str, key: str) -> Storage:
        return storages.setdefault(key, Storage(kind, lambda: data[key]))

    _, _, found, keys = (_Unpickler(file, storage).load() for _ in range(4))
    for key in keys:
        count = int.from_bytes(_read_exactly(file, 8), "little")
        data[key] = _read_exactly(file, count * storages[key].dtype.itemsize)
    return found


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) != size:
        raise EOFError
    return data
