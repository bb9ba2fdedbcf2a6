"""Starts the two runs, compares their samples as they come, and names the first difference."""

import marshal
import os
import re
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError
from samebits.run import pins
from samebits.run.content import Content
from samebits.run.diagnose.advice import suggest_fix
from samebits.run.diagnose.overlay import Overlay
from samebits.run.diagnose.probes import SAMPLES, SEPARATOR
from samebits.run.diagnose.values import describe_gap, is_significant
from samebits.run.differences import content_differences
from samebits.run.guard import guard_command
from samebits.run.job import Job, environment, short_temporary_folder
from samebits.run.places import CACHE_VARIABLES, Places
from samebits.run.supervisor import Outcome, require_unhindered, supervise
from samebits.run.verdict import MATCH, MISMATCH, UNCHECKED, printable_text

Event = tuple[str, str, Any]  # a site, a path within its value, and a sample of that
# What the process uses of its machine, which is harmless unless written down
_USAGE = re.compile(r"\0.*\0.*(psutil|memory_\w+|rusage|nvml|loadavg)")
_THERE = "on an imitated x86-64 processor without AVX2"


def diagnose(job: Job, *, unguarded: bool = False) -> tuple[int, str]:
    """Return the exit status and the verdict."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if pins.family() != pins.MODERN:
            raise SamebitsError(
                "only an x86-64 processor with AVX2 can imitate another family. Make a receipt "
                "here and check it on such a machine: a mismatch names the line."
            )
        with ExitStack() as stack:
            job = replace(job, twins=stack.enter_context(short_temporary_folder()))
            here, there = (_Run.start(job, x, unguarded, stack) for x in (pins.MODERN, pins.OLDER))
            status, lines = _Comparison(here, there).verdict()
    except (SamebitsError, OSError) as error:
        status, lines = UNCHECKED, [f"could not diagnose: {error}"]
    except KeyboardInterrupt:
        status, lines = UNCHECKED, ["could not diagnose: interrupted"]
    finally:
        signal.signal(signal.SIGTERM, before)
    return status, printable_text(lines)


@dataclass
class _Run:
    overlay: Overlay
    outcome: Future[Outcome]
    samples: Any
    waiting: dict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def start(cls, job: Job, kind: str, unguarded: bool, stack: ExitStack) -> "_Run":
        root = stack.enter_context(short_temporary_folder())
        os.mkdir(shared := f"{job.twins}/{kind}")
        home, temp = os.path.realpath(Path.home()), os.path.realpath(tempfile.gettempdir())
        places = Places.find(os.getcwd(), home, temp, job.twins)
        places.root, places.here = root, places.start
        overlay, guard = Overlay(places), guard_command([root, job.twins])
        if job.command[0] != "-m":  # so that it finds its own folder there
            overlay.uncover("update", root + os.path.realpath(job.command[0]))
        job = replace(job, shared=shared, places=asdict(places))
        job = replace(job, may_start_programs=bool(guard) or unguarded)
        variables = environment(job, kind)
        moved = {name: os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name)}
        moved |= {"HOME": home, "TMPDIR": temp if len(root + temp) < 70 else "/tmp", "PWD": "."}
        variables |= {k: root + os.path.abspath(os.path.expanduser(x)) for k, x in moved.items()}
        variables.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // 2, 1)))
        said, sampled = Path(shared, "errors"), Path(shared, SAMPLES)
        processes: list[subprocess.Popen[bytes]] = []
        errors = stack.enter_context(said.open("wb")) if kind == pins.OLDER else None
        samples = stack.enter_context(sampled.open("w+b", buffering=0))
        options = {"stdin": subprocess.DEVNULL, "stderr": errors, "start_new_session": True}
        outcome = stack.enter_context(ThreadPoolExecutor(1)).submit(
            supervise, job, 1, overlay, variables, guard, processes, **options
        )
        stack.callback(_stop, processes, outcome)
        return cls(overlay, outcome, samples)

    def written(self, outcome: Outcome) -> dict[str, Path]:
        files = {self.overlay.places.name(x): Path(x) for x in self.overlay.finish()}
        return files | outcome.printed

    def read_batch(self) -> str | None:
        """Read the next batch, if it is all there, and return the process that wrote it."""
        start = self.samples.tell()
        size = int.from_bytes(head := self.samples.read(8), "little")
        if len(head) < 8 or len(data := self.samples.read(size)) < size:
            self.samples.seek(start)
            return None
        process, events = marshal.loads(data)
        self.waiting[process] += events
        return process


def _stop(processes: list[subprocess.Popen[bytes]], outcome: Future[Outcome]) -> None:
    while True:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if wait([outcome], 0.05).done:
            return


@dataclass
class _Comparison:
    here: _Run
    there: _Run
    compared: int = 0
    doubts: dict[str, tuple[Event, Event]] = field(default_factory=dict)

    def verdict(self) -> tuple[int, list[str]]:
        runs = self.here, self.there
        while True:
            has_ended = all(run.outcome.done() for run in runs)
            # The run that is ahead is read only as far as it must be, which spares memory.
            behind, ahead = sorted(runs, key=lambda run: run.samples.tell())
            is_free = (
                behind.outcome.done() or ahead.samples.tell() - behind.samples.tell() < 1 << 26
            )
            if process := behind.read_batch() or (is_free and ahead.read_batch()):
                if pair := self._first_difference(process):
                    return MISMATCH, self._describe(*pair)
            elif has_ended:
                return self._compare_results()
            else:
                time.sleep(0.05)

    def _first_difference(self, process: str) -> tuple[Event, Event] | None:
        first, second = self.here.waiting[process], self.there.waiting[process]
        count = min(len(first), len(second))
        a, b = first[:count], second[:count]
        del first[:count], second[:count]
        self.compared += count
        if a == b:
            return None
        for x, y in zip(a, b, strict=True):
            if x != y and repr(x) != repr(y):  # a NaN equals nothing
                is_value = (is_significant(x[2]) or is_significant(y[2])) and not _USAGE.search(
                    x[0]
                )
                if x[:2] != y[:2] or is_value:
                    return x, y
                self.doubts.setdefault(x[0], (x, y))
        return None

    def _describe(self, ours: Event, theirs: Event) -> list[str]:
        doubts = list(self.doubts.values())
        if ours[:2] != theirs[:2] and doubts:
            ours, theirs = doubts.pop(0)
        name, number, expression = ours[0].split(SEPARATOR)
        source = Path(name).read_text(errors="replace") if os.path.isfile(name) else ""
        line = "".join(source.split("\n")[int(number) - 1 : int(number)]).strip()
        if ours[:2] == theirs[:2]:
            how = describe_gap(ours[2], theirs[2])
        else:
            how = f"the other run has gone to {_file_and_line(theirs)} instead"
        return [
            f"{_file_and_line(ours)} is the first line that differs {_THERE}",
            f"  {line:.200}",
            f"  {expression:.80}{ours[1]}: {how}",
            f"fix: {suggest_fix(expression, line, source)}.",
            *_describe_doubts(doubts),
        ]

    def _compare_results(self) -> tuple[int, list[str]]:
        outcomes = [run.outcome.result() for run in (self.here, self.there)]
        for run, outcome in zip((self.here, self.there), outcomes, strict=True):
            require_unhindered(outcome, run.overlay.refused)
        if outcomes[0].status:
            raise SamebitsError(f"the script ended with status {outcomes[0].status}; see above.")
        if outcomes[1].status:
            errors = Path(self.there.overlay.places.shared, pins.OLDER, "errors")
            last = errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise SamebitsError(f"the second run ended with status {outcomes[1].status}: {last}")
        if found := list(self._result_differences(*outcomes))[:10]:
            head = f"the results differ {_THERE}, though no array or float of your code does"
            return MISMATCH, [head, *found, *_describe_doubts(list(self.doubts.values()))]
        return MATCH, [
            f"no difference {_THERE}: {self.compared:,} values of your code agree, and so do the "
            "parameters, the files and what is printed"
        ]

    def _result_differences(self, ours: Outcome, theirs: Outcome) -> Iterator[str]:
        if ours.reports["steps"] != theirs.reports["steps"]:
            yield "  the parameters differ"
        here, there = self.here.written(ours), self.there.written(theirs)
        roots = self.here.overlay.places.root, self.there.overlay.places.root
        for name in sorted(here.keys() | there.keys()):
            if name not in here or name not in there:
                yield f"  {name} is written by one run alone"
            elif Content(roots[0]).digest(here[name]) != Content(roots[1]).digest(there[name]):
                line = [*content_differences(here[name], there[name], *roots), "it differs"][0]
                yield f"  {name}: " + line.replace("claimed", "here").replace("recomputed", "there")


def _file_and_line(event: Event) -> str:
    return ":".join(event[0].split(SEPARATOR)[:2])


def _describe_doubts(doubts: list[tuple[Event, Event]]) -> Iterator[str]:
    for ours, theirs in doubts[:3]:
        how = describe_gap(ours[2], theirs[2])
        yield f"note: this differs earlier, and may be the cause: {_file_and_line(ours)}: {how}."
