"""The Python processes that a script starts are in the mode too, each with a seed of its own.

A pool hands its tasks to whichever worker is free, so there each task has the seed.
"""

import inspect
import itertools
import json
import multiprocessing.spawn
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict
from functools import partial
from typing import Any

from samebits.base.patching import when_imported, wrap
from samebits.run import seeding, tape
from samebits.run.job import ENTRY, Job

_SITE = os.path.join(os.path.dirname(__file__), "site")
_PINNED = re.compile("NPY_|OPENBLAS_|OPENCV_|NUMBA_|LOKY_|VECLIB_|GLIBC_|PYTHONHASH")

# Each is entered around a task, and given its seed.
AROUND_TASKS: list[Callable[[int], AbstractContextManager[object]]] = []
BEFORE_TASKS: list[Callable[[], None]] = []  # in the process that hands them out


class _Call:
    """A spawned process unpickles this, and so makes the call, before it imports the script."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def follow_processes(job: Job, seed: int, enter: Callable[..., object]) -> None:
    """Have each new Python process enter the mode. A spawned one calls `enter`."""
    pins = {name: value for name, value in os.environ.items() if _PINNED.match(name)}
    spawned = itertools.count()

    def prepare_spawn(original: Any, name: str) -> dict[str, Any]:
        own_seed = seeding.derive_seed(seed, "process", next(spawned))
        data = original(name)
        process = tape.current.next_child() if job.shared else ""
        return {**data, "samebits": _Call(enter, job, own_seed, process)}

    def with_entry(given: Any, is_direct: bool = False) -> dict[str, str]:
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        folders = [x for x in given.get("PYTHONPATH", "").split(os.pathsep) if x and x != _SITE]
        entry = json.dumps([asdict(job), seeding.next_seed("program"), is_direct])
        return given | pins | {"PYTHONPATH": os.pathsep.join([_SITE, *folders]), ENTRY: entry}

    def popen(start: Any, *args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        given = call.arguments.get("env")
        words = call.arguments["args"]
        is_direct = isinstance(words, list | tuple) and sys.executable in words[:1]
        call.arguments["env"] = with_entry(os.environ if given is None else given, is_direct)
        start(*call.args, **call.kwargs)

    def system(start: Any, command: Any) -> int:
        os.environ[ENTRY] = with_entry({})[ENTRY]
        return start(command)

    signature = inspect.signature(subprocess.Popen.__init__)
    wrap(multiprocessing.spawn, "get_preparation_data", prepare_spawn)
    wrap(subprocess.Popen, "__init__", popen)
    wrap(os, "system", system)
    os.environ.update(with_entry(os.environ))  # for other ways to start one, such as joblib's


class _SeededTask:
    def __init__(self, function: Any, seed: int) -> None:
        self._function, self._seed, self._origin = function, seed, os.getpid()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            if os.getpid() == self._origin:  # threads share their generators
                stack.enter_context(tape.thread_task(self._seed))
            else:
                seeding.seed_task(self._seed)
                for context in AROUND_TASKS:
                    stack.enter_context(context(self._seed))
            return self._function(*args, **kwargs)


def _task_wrappers(pool: Any) -> Iterator[Callable[[Any], Any]]:
    """Yield a wrapper that seeds each next task. A lone worker keeps its own seed."""
    size = getattr(pool, "_processes", None), getattr(pool, "_max_workers", None)
    if 1 in size and getattr(pool, "_initializer", None) and "loky" not in pool.__module__:
        return itertools.repeat(lambda function: function)
    numbers = (x for x in getattr(pool, "_initargs", ()) if type(x) is int)
    first = seeding.derive_seed(seeding.tasks_seed(), *numbers)
    for prepare in BEFORE_TASKS:
        prepare()
    return (partial(_SeededTask, seed=seeding.derive_seed(first, n)) for n in itertools.count())


def _submit(submit: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, *rest = args or [kwargs.pop("func")]
    return submit(pool, next(_task_wrappers(pool))(function), *rest, **kwargs)


def _seed_chunks(generate: Any, pool: Any, *args: Any) -> Iterator[tuple[Any, ...]]:
    pairs = zip(generate(pool, *args), _task_wrappers(pool), strict=False)
    return ((job, n, task(function), *rest) for (job, n, function, *rest), task in pairs)


def _seed_joblib_calls(call: Any, parallel: Any, iterable: Iterable[Any]) -> Any:
    pairs = zip(iterable, _task_wrappers(parallel), strict=False)
    tasks = ((task(function), *rest) for (function, *rest), task in pairs)
    return call(parallel, list(tasks) if isinstance(iterable, list | tuple) else tasks)


def follow_tasks() -> None:
    def of_pools(module: Any) -> None:
        wrap(module.Pool, "apply_async", _submit)
        wrap(module.Pool, "_guarded_task_generation", _seed_chunks)

    def in_thread(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, _SeededTask(function, seeding.next_seed("thread")), *args, **kwargs)

    wrap(ThreadPoolExecutor, "submit", in_thread)
    when_imported("multiprocessing.pool", of_pools)
    when_imported(
        "joblib.parallel", lambda module: wrap(module.Parallel, "__call__", _seed_joblib_calls)
    )
    for name in ("concurrent.futures.process", "joblib.externals.loky.process_executor"):
        when_imported(name, lambda module: wrap(module.ProcessPoolExecutor, "submit", _submit))
