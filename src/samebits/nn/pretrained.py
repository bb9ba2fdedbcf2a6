"""What a model downloads, kept in a folder that stands in for the libraries' caches."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from samebits.base.errors import SamebitsError
from samebits.base.storage import CLUTTER
from samebits.project.catalog import MODELS, PRETRAINED

# Hugging Face's snapshots are links to its blobs, and a copy holds their content.
_NOT_KEPT = shutil.ignore_patterns("blobs", ".locks", "CACHEDIR.TAG", "*.partial", *CLUTTER)
_INERT = ("", ".safetensors", ".json", ".txt", ".model")
_DOWNLOAD = re.compile(r"/models--[^/]+/(snapshots|refs|blobs)/|/hub/checkpoints/")
_PINNED = ContextVar("pinned", default="")  # the folder


def pinned_for(model: Path) -> Path | None:
    """Return the folder that `samebits pin` has made for a file of src/models, if any."""
    folder = model.parents[len(MODELS.parts)] / PRETRAINED / model.stem
    if not folder.is_dir() and folder.with_name(f"{folder.name}.dvc").exists():
        raise SamebitsError(f"{PRETRAINED / model.stem} is missing. Get it with `dvc pull`.")
    return folder if folder.is_dir() else None


def copy_pinned(folder: Path, target: Path) -> None:
    shutil.copytree(folder, target, ignore=_NOT_KEPT, copy_function=shutil.copyfile)


def may_hold_code(folder: Path) -> bool:
    """Return whether it has torch.hub's Python files, or a checkpoint that may be a pickle."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return any(file.suffix not in _INERT or file.parts[0] == "torch" for file in files)


@contextmanager
def caches_in(folder: Path, *, offline: bool) -> Iterator[None]:
    """Point Hugging Face's cache (timm, transformers) and torch.hub's (torchvision) at `folder`."""
    changes: list[tuple[Any, str, object]] = [(torch.hub, "_hub_dir", str(folder / "torch"))]
    if hub := _hub_settings():
        changes.append((hub, "HF_HUB_CACHE", str(folder / "huggingface")))
        if offline:
            changes.append((hub, "HF_HUB_OFFLINE", True))
    if old := _settings_of_transformers_4():
        changes.append((old, "TRANSFORMERS_CACHE", str(folder / "huggingface")))
        changes.append((old, "_is_offline_mode", offline or old._is_offline_mode))
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def only_from(folder: Path | None) -> Iterator[None]:
    """With a folder, this thread reaches neither the network nor the user's caches."""
    with ExitStack() as stack:
        if folder:
            _install_guard()
            stack.enter_context(caches_in(folder.absolute(), offline=True))
            stack.callback(_PINNED.reset, _PINNED.set(os.path.realpath(folder)))
        yield


@cache
def _hub_settings() -> Any:
    return find_spec("huggingface_hub") and import_module("huggingface_hub.constants")


@cache
def _settings_of_transformers_4() -> Any:
    """It copies the hub's as it is imported, which must not happen while they are changed."""
    is_old = any(found.version.startswith("4.") for found in distributions(name="transformers"))
    return is_old and import_module("transformers.utils.hub")


@cache
def _install_guard() -> None:
    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.getaddrinfo") and _PINNED.get():
            raise OSError("the network is closed to a pinned model")
        path = str(arguments[0]) if event == "open" and _PINNED.get() else ""
        if _DOWNLOAD.search(path) and not Path(path).resolve().is_relative_to(_PINNED.get()):
            # Not an OSError, which a library would take for a missing file, and work around.
            raise SamebitsError(
                f"a pinned model reads {path}, which is not among its pinned files. "
                "Remove any cache_dir from the model's file, and run `samebits pin` again."
            )

    sys.addaudithook(refuse)
