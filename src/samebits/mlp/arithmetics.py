"""The two arithmetics of `train.arithmetic`. Each module has the same functions."""

from types import ModuleType

from samebits.mlp import native, on_grid

ARITHMETICS: dict[str, ModuleType] = {"exact": on_grid, "native": native}
