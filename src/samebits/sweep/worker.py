"""What a Dask worker runs. It travels by value, so it imports only the standard library."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def run(
    sweep: dict[str, Any], own: dict[str, Any], data_only: bool, *_after: object
) -> dict[str, Any]:
    """Run a snapshot in a new folder, and push its outputs. `_after` only orders the tasks.

    Returns the log and, for a finished experiment, its commit and a git pack that holds it.
    """
    job = sweep | own
    log: list[str] = []
    with tempfile.TemporaryDirectory(prefix="samebits-") as scratch:
        folder = Path(scratch, "project")
        folder.mkdir()
        variables = {name: value for name, value in os.environ.items() if name not in job["unset"]}
        variables |= job["identity"] | {"DVC_SITE_CACHE_DIR": f"{scratch}/site"}
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])

        def call(*command: str, feed: bytes = b"") -> bytes:
            is_dvc = command[0] == "dvc"
            done = subprocess.run(
                [sys.executable, "-m", *command] if is_dvc else command,
                cwd=folder / job["place"] if is_dvc else folder,
                env=variables,
                input=feed,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if is_dvc else subprocess.PIPE,
                check=False,
            )
            log.append((done.stdout if is_dvc else done.stderr).decode(errors="replace"))
            done.check_returncode()
            return done.stdout

        try:
            call("git", "init", "--quiet")
            call("git", "unpack-objects", "-q", feed=job["pack"])
            (folder / ".git/shallow").write_text(job["head"] + "\n")
            call("git", "checkout", "--quiet", "-b", "sweep", job["head"])
            call("git", "read-tree", "--reset", "-u", job["tree"])
            config = folder / job["place"] / ".dvc/config.local"
            config.write_text("\n".join(job["config"]), encoding="utf-8")
            settings = [f"--set-param={override}" for override in job["overrides"]]
            experiment = "dvc", "exp", "run", "--pull", "--name", job["name"], *settings
            if data_only:
                call(*experiment, "filter")
                call("dvc", "push", "--run-cache", "fetch", "decode", "split", "filter")
                return {"log": "".join(log)}
            call(*experiment)
            call("dvc", "push", "--run-cache", "dvc.yaml")
            commit = call("git", "rev-parse", job["ref"]).decode().strip()
            wanted = f"{commit}\n^{job['head']}\n".encode()
            pack = call("git", "pack-objects", "--revs", "--stdout", "-q", feed=wanted)
        except subprocess.CalledProcessError:
            return {"log": "".join(log)}
    return {"log": "".join(log), "commit": commit, "pack": pack}
