"""`samebits run --check`: run a receipt again, and compare."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samebits.base.edition import require_edition
from samebits.base.errors import SamebitsError
from samebits.base.storage import check_version, file_digest, read_json, read_versioned
from samebits.commands.run.launch import Job

Receipt = dict[str, Any]

MATCH, MISMATCH, UNCHECKED = 0, 1, 3  # as `samebits audit` exits
_FIELDS = {
    **dict.fromkeys(("command", "created", "appended"), list),
    **dict.fromkeys(("inputs", "outputs", "steps", "versions"), dict),
    **dict.fromkeys(("seed", "edition", "step_count"), int),
    "folder": str,
}
_LOG_NAME = re.compile(r"(^|[/_.-])(logs?|wandb|mlruns|tfevents)($|[/_.\d-])|\.(out|err)$", re.I)
# A time that a second run here could repeat. Any other shows itself by differing again.
_DURATION = re.compile(
    rb"\d ?(m?s|secs?|seconds)\b"
    rb"|(time|elapsed|duration|per_second)(_m?s|_sec\w*)?[\"']?\s*[:=]\s*\d",
    re.I,
)
_LISTED = 10


def check(path: Path) -> int:
    try:
        status, lines = _verdict(path)
    except (SamebitsError, OSError) as error:
        status, lines = UNCHECKED, [f"could not check: {error}"]
    except KeyboardInterrupt:
        status, lines = UNCHECKED, ["could not check: interrupted"]
    print("\n".join(lines))
    return status


def _read(path: Path) -> Receipt:
    fix = "Make one with `samebits run --receipt FILE SCRIPT`."
    try:
        receipt = read_json(path)
    except SamebitsError:
        raise SamebitsError(f"{path} is missing, or is not JSON. {fix}") from None
    is_whole = all(isinstance(receipt.get(name), kind) for name, kind in _FIELDS.items())
    if "steps" in receipt:
        check_version(path, receipt.get("format_version"))
    texts = [*receipt["command"], *receipt["created"]] if is_whole and receipt["command"] else [0]
    if not all(isinstance(text, str) for text in texts):
        raise SamebitsError(f"{path} is not a receipt, or is damaged. {fix}")
    require_edition(receipt["edition"])
    return receipt


def _verdict(path: Path) -> tuple[int, list[str]]:
    claimed, path = _read(path), path.absolute()
    folder = path.parent / claimed["folder"]
    if not claimed["steps"] and not claimed["outputs"]:
        raise SamebitsError(
            "the run took no optimizer step and wrote no file, so nothing can differ."
        )
    if changed := list(_changed_inputs(claimed, folder)):
        return MISMATCH, ["mismatch: an input is not the one that was recorded", *_some(changed)]
    with tempfile.TemporaryDirectory(prefix="samebits-check-") as scratch:
        rerun = _Rerun(path, claimed, folder, Path(scratch, "first"))
        if difference := _first_other_step(claimed, rerun.found):
            return MISMATCH, [f"mismatch: {difference}", *_causes(claimed, rerun.found)]
        different, excused = _compare_outputs(claimed, rerun, Path(scratch, "second"))
    if different:
        head = "mismatch: the outputs differ" + ", though the recorded steps agree" * bool(
            claimed["steps"]
        )
        return MISMATCH, [head, *_some(different), *_causes(claimed, rerun.found)]
    compared = len(claimed["outputs"]) - len(excused)
    if not compared and not claimed["steps"]:
        raise SamebitsError("the run took no optimizer step, and all that it wrote holds times.")
    return MATCH, [
        f"match: {shlex.join(claimed['command'])} gives its receipt's parameters (steps: "
        f"{claimed['step_count']:,}), and {compared} of its {len(claimed['outputs'])} outputs",
        *(
            f"notice: {name} differs, and is taken for a log or a file with times. Any scores in "
            "it are not checked."
            for name in excused
        ),
        *(
            f"notice: your {name} is not the receipt's."
            for name in _edited_since(claimed, folder, excused)
        ),
    ]


def _some(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _LISTED:,} more"] if lines[_LISTED:] else []
    return [f"  {line}" for line in lines[:_LISTED] + more]


def _changed_inputs(claimed: Receipt, folder: Path) -> Iterator[str]:
    for name, sha256 in claimed["inputs"].items():
        if name.startswith("cache:"):  # it may be downloaded only when the script asks
            continue
        if not (folder / name).is_file():
            raise SamebitsError(f"the run read {name}, which is not in {os.path.normpath(folder)}.")
        if (found := file_digest(folder / name)) == claimed["outputs"].get(name):
            raise SamebitsError(f"the run overwrote its own input {name}. Put back what it read.")
        if found != sha256:
            yield f"{name} has changed"


class _Rerun:
    def __init__(self, path: Path, claimed: Receipt, folder: Path, scratch: Path) -> None:
        scratch.mkdir()
        self.arguments, self._folder, self._scratch = (path, claimed, folder), folder, scratch
        own = scratch / "receipt.json"
        job = Job(claimed["command"], claimed["seed"], str(own), str(path))
        arguments, environment = job.invocation()
        done = subprocess.run(arguments, env=environment, cwd=folder, stdout=sys.stderr)
        if done.returncode or not own.exists():
            raise SamebitsError(f"the script ended with status {done.returncode}; see above.")
        self.found = read_versioned(own)

    def content(self, name: str) -> bytes:
        path = os.path.normpath(self._folder.resolve() / name)
        with Path(f"{self._scratch}/files{path}").open("rb") as file:
            return file.read(1 << 20)


def _first_other_step(claimed: Receipt, found: Receipt) -> str | None:
    steps = sorted(
        {*claimed["steps"], *found["steps"]}, key=lambda step: (step == "end", step.zfill(20))
    )
    for place, step in enumerate(steps):
        if claimed["steps"].get(step) == found["steps"].get(step):
            continue
        if step in claimed["steps"] and step in found["steps"]:
            where = "at the end" if step == "end" else f"at step {step}"
            return (
                f"the parameters first differ {where}"
                + f", and agree at step {steps[place - 1]}" * bool(place)
            )
        if claimed["step_count"] >= found["step_count"] and step in found["steps"]:
            return f"the receipt leaves out step {step}"
    if claimed["step_count"] != found["step_count"] or claimed["steps"] != found["steps"]:
        return f"the receipt has {claimed['step_count']:,} steps, and this run another number"
    return None


def _compare_outputs(claimed: Receipt, rerun: _Rerun, scratch: Path) -> tuple[list[str], list[str]]:
    """Those that differ, and those that are bound to. A name too may hold the time."""

    def pattern(name: str) -> str:
        return re.sub(r"\d+", "0", name)

    found, different, excused, again = rerun.found["outputs"], [], [], None
    renamed = {name: sha256 for name, sha256 in found.items() if name not in claimed["outputs"]}
    for name, sha256 in claimed["outputs"].items():
        alike = [name] if name in found else [x for x in renamed if pattern(x) == pattern(name)]
        if sha256 in ([found[name]] if name in found else renamed.values()):
            continue
        content = rerun.content(alike[0]) if alike else b"\0"
        is_text = b"\0" not in content
        is_log = _LOG_NAME.search(name) and (is_text or re.search(r"tfevents|\.(wandb|gz)$", name))
        has_time = _has_today(content) or (is_text and _DURATION.search(content))
        is_excused = name in claimed["appended"] or is_log or has_time
        if is_text and not is_excused:  # a time with no label shows only by differing once more
            again = again or _Rerun(*rerun.arguments, scratch)
            is_excused = again.found["outputs"].get(alike[0]) != found[alike[0]]
        if is_excused:
            excused.append(name)
        else:
            different.append(f"{name} has other bytes" if alike else f"{name} is not written")
    return different, excused


def _has_today(content: bytes) -> bool:
    return any(time.strftime(form).encode() in content for form in ("%Y-%m-%d", "%b%d_"))


def _edited_since(claimed: Receipt, folder: Path, excused: list[str]) -> Iterator[str]:
    for name, sha256 in claimed["outputs"].items():
        if (
            name not in excused
            and (folder / name).is_file()
            and file_digest(folder / name) != sha256
        ):
            yield name


def _causes(claimed: Receipt, found: Receipt) -> list[str]:
    inputs = [name for name, x in found["inputs"].items() if claimed["inputs"].get(name) != x]
    causes = [f"it read {name}, which the receipt does not record so" for name in inputs[:_LISTED]]
    causes += [
        f"{name} is {version} here, and was {claimed['versions'][name]}"
        for name, version in found["versions"].items()
        if claimed["versions"].get(name, version) != version
    ]
    unknown = (
        "the inputs and versions agree, so the receipt was edited, or the script uses something "
        "that it does not record: the clock, the environment, or numpy's own arithmetic. Files "
        "from gzip, from pickled tensors, and with safetensors' metadata differ on every run"
    )
    return [f"likely cause: {cause}." for cause in causes or [unknown]]
