"""Import torch and the stages once, then run each stage in a fork, which starts at once.

This is a script, run in a job's folder. It imports nothing of the live samebits, so that the
stages get the snapshot's. A fork leaves nothing behind for the next.

It reads a line of JSON for each stage, and answers with the exit code.
"""

import gc
import json
import multiprocessing
import os
import runpy
import sys
from contextlib import suppress
from importlib import import_module

_PRELOADED = (
    *("stages", "torch", "samebits.project.stage", "samebits.pipeline.check.stage"),
    *("samebits.pipeline.train.stage", "samebits.pipeline.evaluate.stage"),
)


def _run(module: str, variables: dict[str, str], log: str) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(variables)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _serve() -> None:
    answers = open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(2, 1)
    sys.path.insert(0, os.getcwd())
    for name in _PRELOADED:
        with suppress(Exception):  # a stage that needs the module will say what is wrong with it
            import_module(name)
    gc.freeze()
    for line in sys.stdin:
        stage = multiprocessing.get_context("fork").Process(target=_run, kwargs=json.loads(line))
        stage.start()
        stage.join()
        print(stage.exitcode, file=answers)


if __name__ == "__main__":
    _serve()
