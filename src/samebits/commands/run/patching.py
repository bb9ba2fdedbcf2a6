"""Puts a function of ours around one of another library's."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original, and then the call's arguments."""
    original, stored = getattr(owner, name), inspect.getattr_static(owner, name)

    @wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if inspect.ismodule(owner):  # where pickle will look for it
        call.__module__, call.__qualname__ = owner.__name__, name
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(call)
    setattr(owner, name, staticmethod(call) if isinstance(stored, staticmethod) else call)
