"""Datasets and models that give the same bytes on every machine."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from samebits.base.errors import NotInstalledError, SamebitsError

if TYPE_CHECKING:
    from samebits.api.dataset import Split, loader
    from samebits.api.estimators import Classifier, Regressor
    from samebits.api.loading import load, load_outputs
    from samebits.api.model import TrainedModel, load_model
    from samebits.mode import digest, exact

__version__ = "0.4.0"

# OpenMP's idle threads spin for milliseconds, and on a busy machine keep the cores from those that
# have work. OpenMP reads this when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

__all__ = [
    "Classifier",
    "Regressor",
    "SamebitsError",
    "Split",
    "TrainedModel",
    "digest",
    "exact",
    "load",
    "load_model",
    "load_outputs",
    "loader",
]

# Imported on first use: every stage passes through this file, and most never need torch.
_HOMES = {
    **dict.fromkeys(("Split", "loader"), "api.dataset"),
    **dict.fromkeys(("Classifier", "Regressor"), "api.estimators"),
    **dict.fromkeys(("load", "load_outputs"), "api.loading"),
    **dict.fromkeys(("TrainedModel", "load_model"), "api.model"),
    **dict.fromkeys(("exact", "digest"), "mode"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'samebits' has no attribute {name!r}")
    try:
        return getattr(import_module(f"samebits.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise NotInstalledError(error) from None
