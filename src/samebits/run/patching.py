"""Change a class that is written in C."""

import ctypes
import gc


def set_method(kind: type, name: str, method: object) -> None:
    """A subclass would show in pickles, and fail a test of `type(x)`."""
    gc.get_referents(vars(kind))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
