"""One job of a local sweep: a process that reproduces run after run in its own folder.

Starting Python, DVC and torch takes several times as long as a small run, so a job does it once.
Its outputs stay from run to run, and DVC redoes only the stages that the next settings change.

It reads a line of JSON for each run, and answers PREPARED when only training is left to do, and
then DONE or FAILED.
"""

import gc
import json
import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from samebits.dvc_tools.cache_lock import CacheLock
from samebits.dvc_tools.git_and_dvc import git, pythonpath_with_copy

PREPARED, DONE, FAILED = "prepared", "done", "failed"


class _StageServer:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("stage_server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, module: str, variables: dict[str, str], log: str) -> int:
        assert self._process.stdin and self._process.stdout
        request = {"module": module, "variables": variables, "log": log}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline() or sys.exit("error: the job was killed"))


class _Job:
    def __init__(self, tree: str, config: dict[str, Any], answer: Callable[[str], None]) -> None:
        # Forking a process that has loaded torch is safe on Linux alone.
        self._server = _StageServer() if sys.platform == "linux" else None
        from dvc.stage import run as commands

        self._tree, self._config, self._answer = tree, config, answer
        self._lock, self._log = CacheLock(Path(os.environ["DVC_ROOT"])), os.devnull
        self._in_shell, commands._run = commands._run, self._run_command
        self._carries_on = False  # from the last run's outputs, and their lock

    def run(self, overrides: list[str], variables: dict[str, str], log: str) -> None:
        from dvc.repo import Repo

        self._log = log
        with open(log, "ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        if self._carries_on:
            git(Path(), "checkout", self._tree, "--", ":/", ":!dvc.lock")
        else:
            git(Path(), "read-tree", "--reset", "-u", self._tree)
        git(Path(), "clean", "--force", "--quiet", "-d" if self._carries_on else "-dx")
        with Repo(config=self._config) as repo:
            repo.scm_context.quiet = True
            repo.experiments.workspace_queue._update_params({"params.yaml": overrides})
            if not self._carries_on:
                with self._lock:
                    repo.checkout(force=True, allow_missing=True)
                # A stage adds to a `persist` output, so then each run starts afresh.
                self._carries_on = not any(out.persist for out in repo.index.outs)
            changed = repo.reproduce(
                repro_fn=self._reproduce_stage, run_env=variables | pythonpath_with_copy(Path.cwd())
            )
            # DVC would write the lock after every stage, and that is most of its time.
            for path in {stage.path for stage in changed}:
                stages = [stage for stage in changed if stage.path == path]
                stages[0].dvcfile.dump_stages(stages, update_pipeline=False)
            uncached = [out.fs_path for stage in changed for out in stage.outs if not out.use_cache]
            git(Path(), "add", "--force", "--", "dvc.lock", *uncached)

    def _reproduce_stage(self, stage: Any, **options: Any) -> Any:
        if stage.addressing == "train":
            self._answer(PREPARED)
        with self._lock:
            return stage.reproduce(**options)

    def _run_command(self, executable: str | None, command: str, **options: Any) -> None:
        """Run a stage's command, in place of DVC's function for that."""
        from dvc.stage.exceptions import StageCmdFailedError

        script = re.fullmatch(r"python -m (stages\.\w+)", command)
        with self._lock.released():
            if not (self._server and script and Path.cwd().samefile(options["cwd"])):
                self._in_shell(executable, command, **options, stdin=subprocess.DEVNULL)
            elif code := self._server.run(script[1], options["env"], self._log):
                raise StageCmdFailedError(command, code)


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep stops it, between writes to the cache
    gc.set_threshold(200_000)
    answers = open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(2, 1)
    job = _Job(**json.loads(sys.stdin.readline()), answer=lambda word: print(word, file=answers))
    for line in sys.stdin:
        try:
            job.run(**json.loads(line))
        except Exception:
            logging.getLogger("dvc").exception("")  # in one line, as the dvc command would
            print(FAILED, file=answers)
        else:
            print(DONE, file=answers)


if __name__ == "__main__":
    _main()
