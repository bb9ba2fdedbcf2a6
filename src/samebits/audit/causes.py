"""Likely causes of a mismatch. Each finder returns a list with one sentence, or with none."""

import os
import platform
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from samebits.audit.finding import UNRECORDED_COPY, WEIGHTS, Finding
from samebits.audit.outputs import HISTORY
from samebits.audit.pipeline import Stage
from samebits.audit.revision import Checkout
from samebits.base.errors import SamebitsError
from samebits.base.storage import read_json
from samebits.base.yaml12 import read_yaml
from samebits.project.catalog import CATALOG
from samebits.run.machine import describe_machine


def add_likely_causes(finding: Finding, checkout: Checkout, stage: Stage) -> None:
    found, files = finding.causes, [entry.file for entry in finding.differences]
    if all(entry.details[0] == UNRECORDED_COPY for entry in finding.differences):
        found.append("dvc.lock is true, and the copy in git was edited or is out of date.")
        return
    if finding.outside:
        found.append("a file that was read outside the revision has changed, or differs here.")
    if checkout.is_samebits and stage.name in ("train", "evaluate"):
        found += native_arithmetic(checkout.root) + _failing_verify(checkout.root)
    if not found:  # or else the run cache may well be true, for other code or another machine
        found += _poisoned_run_cache(stage, checkout)
    found += other_versions(checkout.root)
    if checkout.is_samebits and WEIGHTS in files and HISTORY not in files:
        checked = "the last snapshot has others" if finding.spot else "every epoch is as claimed"
        found.append(f"the weights were changed after training: {checked}.")
    if not checkout.is_samebits and stage.is_plain_python:
        found.append(f"{stage.name} runs in plain Python. Write `samebits run` in its place.")
    if not found:
        found.append(
            "none is visible here. The claimed file may have been edited and recorded with "
            "`dvc commit`, or restored from a run cache that held a wrong result."
        )


def this_machine() -> dict[str, str]:
    return {
        **describe_machine(),
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("torch", "numpy")},
    }


def train_setting(copy: Path, key: str) -> object:
    """Return the value in params.yaml, or else the dataset's default."""
    with suppress(SamebitsError, OSError, AttributeError):
        params = read_yaml(copy / "params.yaml")
        if value := (params.get("train") or {}).get(key):
            return value
        defaults = read_yaml(copy / CATALOG / str(params.get("dataset")) / "defaults.yaml")
        return (defaults.get("train") or {}).get(key)
    return None


def stale_lock(stage: Stage) -> list[str]:
    """Say if dvc.lock is out of date for the stage. Call it before the stage runs."""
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
    """Say if the revision's direct dependencies are not at their pinned versions here."""
    try:
        pins = (copy / "requirements.lock").read_text("utf-8")
        wanted = tomllib.loads((copy / "pyproject.toml").read_text("utf-8"))["project"]
    except (OSError, ValueError, KeyError):
        return []
    asked = {_normalise(re.split(r"[^\w.-]", line)[0]) for line in wanted.get("dependencies", [])}
    here = {
        _normalise(found.name): found.version for found in reversed([*metadata.distributions()])
    }
    other = [
        f"{name} is {here.get(_normalise(name), 'missing')}, not {version}"
        for name, version in re.findall(r"^([\w.-]+)==([^\s;+]+)", pins, re.MULTILINE)
        if _normalise(name) in asked and here.get(_normalise(name), "").partition("+")[0] != version
    ]
    if not other:
        return []
    return [
        f"libraries here are off the revision's requirements.lock: {'; '.join(other)}. "
        "`make setup` in a checkout of it installs its own."
    ]


def _normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _failing_verify(copy: Path) -> list[str]:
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


def _poisoned_run_cache(stage: Stage, checkout: Checkout) -> list[str]:
    """Say if the run cache holds the wrong outputs. The inputs must match dvc.lock."""
    wrong = [output.claimed for output in stage.outputs if output.claimed != output.current_hash()]
    with suppress(AssertionError):  # DVC's way to say that the stage is never cached
        for entry in checkout.stores.run_cache_entries(stage.run_cache_key()):
            if any(md5 and md5.encode() in entry.read_bytes() for md5 in wrong):
                folder = os.path.relpath(entry.parent, checkout.project)
                return [
                    "DVC's run cache holds the claimed outputs, as it does after an edit and `dvc "
                    f"commit`, so `dvc repro` would restore them. Delete {folder}, and run `dvc "
                    "repro --force`."
                ]
    return []
