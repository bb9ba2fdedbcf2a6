"""Decorators that tell numba how to compile a function, from its annotations."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import models, register_model

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing may allocate or raise: the machine code runs without numba's runtime, or Python's.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

EXPORTED: dict[str, Any] = {}


def helper(function: Function) -> Function:
    """A function for kernels to call."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(**options)(function)


def kernel(function: Function) -> Function:
    """A function that the machine code offers by its name, with C's calling convention."""
    parameters = [kind for name, kind in function.__annotations__.items() if name != "return"]
    signature = types.void(*map(_numba_type, parameters))
    EXPORTED[function.__name__] = numba.cfunc(signature, **_OPTIONS)(function)
    return function


class _Structure(types.Record):  # type: ignore[misc]
    """A record that may hold pointers, which no numpy dtype describes."""

    @property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype((np.void, self.size))


register_model(_Structure)(models.RecordModel)


@cache
def _numba_type(kind: Any) -> Any:
    if kind in (int, float):
        return types.int64 if kind is int else types.float64
    if not is_dataclass(kind):
        return types.CPointer(getattr(types, kind.__metadata__[0]))
    members, size = [], 0
    for field in fields(kind):
        member = _numba_type(cast(type, field.type))
        members.append((field.name, {"type": member, "offset": size}))
        size += member.size if is_dataclass(field.type) else 8
    return _Structure(members, size, aligned=True)
