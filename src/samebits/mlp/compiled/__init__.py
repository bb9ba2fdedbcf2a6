"""The built-in MLP's `exact` step as machine code: the torch path's bits, in less time.

A sum in which nothing rounds may skip its zero terms, and most values after ReLU and dropout are
zero. `network` lays a step out as tasks, and `kernels/` has the code of each. numba runs only in
the process that `machine_code` starts to `build` them; its result is kept in the cache.
"""

import os
from typing import TYPE_CHECKING

from samebits.mlp.frozen import edited_files

if TYPE_CHECKING:
    from samebits.mlp.compiled.trainer import CompiledTrainer


class UnavailableError(Exception):
    """The compiled step cannot be used here. The message is a clause that says why."""


class EditedError(UnavailableError):
    pass


def trainer_class() -> "type[CompiledTrainer]":
    """It compiles the kernels if the cache has none. Raises UnavailableError."""
    if os.name != "posix":
        raise UnavailableError("it runs only on Linux and macOS")
    if edited := edited_files():
        raise EditedError(f"it does not follow the edits to {', '.join(edited)}")
    try:
        from samebits.mlp.compiled import machine_code
        from samebits.mlp.compiled.trainer import CompiledTrainer

        machine_code.kernels()
    except (ImportError, OSError) as error:  # llvmlite raises OSError for a missing library
        name = "platformdirs" if getattr(error, "name", None) == "platformdirs" else "numba"
        raise UnavailableError(f"{name} is missing or broken. Run: pip install {name}") from None
    return CompiledTrainer
