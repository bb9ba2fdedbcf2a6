"""What can be seen from here that would explain a mismatch."""

import os
import platform
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from samebits.audit.pipeline import Stage
from samebits.audit.stores import Stores
from samebits.base.errors import SamebitsError
from samebits.base.storage import read_json
from samebits.base.yaml12 import read_yaml
from samebits.project.catalog import CATALOG
from samebits.run.machine import describe_machine


def this_machine() -> dict[str, str]:
    return {
        **describe_machine(),
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("torch", "numpy")},
    }


def train_setting(copy: Path, key: str) -> object:
    """The value in params.yaml, or else the dataset's default."""
    with suppress(SamebitsError, OSError, AttributeError):
        params = read_yaml(copy / "params.yaml")
        if value := (params.get("train") or {}).get(key):
            return value
        defaults = read_yaml(copy / CATALOG / str(params.get("dataset")) / "defaults.yaml")
        return (defaults.get("train") or {}).get(key)
    return None


def stale_lock(stage: Stage) -> list[str]:
    """A cause if dvc.lock is out of date for the stage. Call it before the stage runs."""
    if stage.outputs and not any(output.claimed for output in stage.outputs):
        return [f"dvc.lock is stale: it has no run of {stage.name}."]
    if changed := ", ".join(stage.unrecorded_inputs()):
        return [
            f"dvc.lock is stale: since it recorded {stage.name}, these have changed: {changed}."
        ]
    return []


def native_arithmetic(copy: Path) -> list[str]:
    used = train_setting(copy, "arithmetic")
    with suppress(SamebitsError, KeyError):
        used = read_json(copy / "results/model/model.json")["settings"]["arithmetic"]
    if used != "native":
        return []
    return ["train.arithmetic is native, whose bits depend on the machine. Only exact's do not."]


def other_versions(copy: Path) -> list[str]:
    """A cause if the revision's direct dependencies are not at their pinned versions here."""
    try:
        pins = (copy / "requirements.lock").read_text("utf-8")
        wanted = tomllib.loads((copy / "pyproject.toml").read_text("utf-8"))["project"]
    except (OSError, ValueError, KeyError):
        return []
    asked = {_plain(re.split(r"[^\w.-]", line)[0]) for line in wanted.get("dependencies", [])}
    here = {_plain(found.name): found.version for found in reversed([*metadata.distributions()])}
    other = [
        f"{name} is {here.get(_plain(name), 'missing')}, not {version}"
        for name, version in re.findall(r"^([\w.-]+)==([^\s;+]+)", pins, re.MULTILINE)
        if _plain(name) in asked and here.get(_plain(name), "").partition("+")[0] != version
    ]
    if not other:
        return []
    return [
        f"libraries here are off the revision's requirements.lock: {'; '.join(other)}. "
        "`make setup` in a checkout of it installs its own."
    ]


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def failing_verify(copy: Path) -> list[str]:
    done = subprocess.run(
        [sys.executable, "-m", "samebits.verify"],
        cwd=copy,
        env=os.environ | {"PYTHONPATH": str(copy / "src")},
        capture_output=True,
        check=False,
    )
    fault = re.search(r"^error: (.*)", done.stderr.decode(errors="replace"), re.MULTILINE)
    if not fault:
        return []
    return [
        f"this machine fails the revision's `samebits verify`: {fault[1]} Either `exact` does not "
        "hold here, or the revision changed the arithmetic."
    ]


def poisoned_run_cache(stage: Stage, stores: Stores, project: Path) -> list[str]:
    """A cause if the run cache holds the wrong outputs. The inputs must match dvc.lock."""
    wrong = [output.claimed for output in stage.outputs if output.claimed != output.found()]
    with suppress(AssertionError):  # DVC's way to say that the stage is never cached
        for entry in stores.run_cache_entries(stage.run_cache_key()):
            if any(md5 and md5.encode() in entry.read_bytes() for md5 in wrong):
                return [
                    "DVC's run cache holds the claimed outputs, so `dvc repro` would restore them. "
                    f"Delete {os.path.relpath(entry.parent, project)}, and run `dvc repro --force`."
                ]
    return []
