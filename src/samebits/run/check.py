"""`samebits run --check`: run a receipt again, in a scratch folder, and compare everything."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from samebits.base.credentials import SECRET_FILES
from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest
from samebits.dvc_tools.git_and_dvc import REPOSITORY_VARIABLES
from samebits.dvc_tools.watching import within
from samebits.run import tape
from samebits.run.content import Content
from samebits.run.differences import content_differences
from samebits.run.guard import guard_command
from samebits.run.job import Job, environment, short_temporary_folder
from samebits.run.journal import LINK, Journal
from samebits.run.machine import describe_machine, zone_variable
from samebits.run.places import Places
from samebits.run.receipt import Receipt, originals_folder, read_receipt
from samebits.run.scratch import Scratch
from samebits.run.stdout import has_grown, printed_difference
from samebits.run.steps import CLAIMED_STEPS
from samebits.run.supervisor import (
    STDOUT,
    Outcome,
    require_unhindered,
    supervise,
    torchrun_variables,
)
from samebits.run.verdict import MATCH, MISMATCH, UNCHECKED, printable_text, shorten

_LISTED = 50


def check(path: Path, ignored: Sequence[str] = (), *, unguarded: bool = False) -> tuple[int, str]:
    """Return the exit status and the verdict. `unguarded` allows programs with no sandbox."""
    try:
        receipt = read_receipt(path)
        with short_temporary_folder() as root, short_temporary_folder() as shared:
            start, home, temp = (receipt.paths[key] for key in ("folder", "home", "temp"))
            places = Places.find(start, home, temp, shared)
            places.root, places.here = root, os.path.realpath(path.parent / receipt.folder)
            status, lines = _Check(receipt, places, ignored).run(path, unguarded)
    except (SamebitsError, OSError) as error:
        status, lines = UNCHECKED, [f"could not check: {error}"]
    except KeyboardInterrupt:
        status, lines = UNCHECKED, ["could not check: interrupted"]
    except Exception as error:  # status 1 must always mean a mismatch
        status, lines = UNCHECKED, [f"could not check: {error!r}. The receipt may be damaged."]
    return status, printable_text(lines)


@dataclass
class _Check:
    claimed: Receipt
    places: Places
    patterns: Sequence[str]
    set_aside: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scratch, self.journal = Scratch(self.claimed, self.places), Journal(self.places)
        self.content = Content(self.places.root)

    def run(self, path: Path, unguarded: bool) -> tuple[int, list[str]]:
        if changed := self.scratch.find_inputs(originals_folder(path), self._is_ignored):
            head = "mismatch: an input is not the one that was recorded"
            return MISMATCH, [head, *_indented(changed)]
        outcome = self._rerun(unguarded)
        written = {self.places.name(file): file for file in self.journal.finish()}
        if outcome.was_signalled:
            raise KeyboardInterrupt
        refused = [x for x in self.journal.refused if not self._is_ignored(self.places.name(x))]
        require_unhindered(outcome, refused)
        if outcome.reports["stopped"]:
            return MISMATCH, [
                f"mismatch: {self._step_difference(outcome)}",
                *self._likely_causes(outcome),
            ]
        if outcome.status:
            failure = f"could not check: the script ended with status {outcome.status}; see above."
            lacking = [
                f"the run read {name}, which a receipt does not hold"
                for name in self.claimed.present
                if os.path.basename(name) in SECRET_FILES and not self.scratch.checkers_copies(name)
            ]
            return UNCHECKED, [failure, *_indented([*self._input_differences(), *lacking])]
        differences = list(self._input_differences())
        if step := self._step_difference(outcome):
            differences.append(step)
        differences += [*self._output_differences(written), *self._stdout_differences(outcome)]
        if differences:
            head = "mismatch: the run, the receipt and the files beside it do not agree"
            if all(line.startswith(("your ", " ")) for line in differences):
                causes = ["likely cause: the run repeats, so the file was changed after it."]
            else:
                causes = self._likely_causes(outcome)
            return MISMATCH, [head, *_indented(differences), *causes]
        return MATCH, self._describe_match(written, outcome, path)

    def _rerun(self, unguarded: bool) -> Outcome:
        claimed, places = self.claimed, self.places
        guard = guard_command([places.root, places.shared])
        job = Job(
            claimed.command,
            claimed.seed,
            places.shared,
            asdict(places),
            may_start_programs=bool(guard) or unguarded,
            blas_threads=claimed.blas_threads,
        )
        variables = {k: v for k, v in environment(job).items() if k not in REPOSITORY_VARIABLES}
        variables |= self.scratch.build(may_link=bool(guard)) | zone_variable(claimed.zone)
        if claimed.ranks:
            variables |= torchrun_variables(claimed.ranks)
        Path(job.path(tape.PLAYED)).write_text(json.dumps(claimed.tape))
        Path(job.path(CLAIMED_STEPS)).write_text(json.dumps(claimed.steps))
        self.journal.scan()
        return supervise(job, claimed.ranks or 1, self.journal, variables, guard)

    def _is_ignored(self, name: str) -> bool:
        """Whether --ignore covers it. Ask only of what differs, since the verdict names those."""
        folders = [name, *map(str, Path(name).parents[:-1]), name.partition(" of rank ")[0]]
        if any(fnmatchcase(x, os.path.normpath(p)) for x in folders for p in self.patterns):
            self.set_aside[name] = None
        return name in self.set_aside

    def _input_differences(self) -> Iterator[str]:
        """Yield a line for each unrecorded file that was read from outside the scratch folder."""
        known = {os.path.realpath(x) for x in self.scratch.sources.values()}
        for key, sha256 in self.journal.inputs.items():
            if key in known or within(key, self.places.root) or not sha256:
                continue
            name = key if key.startswith("cache:") else self.places.name(key)
            # A library may keep its downloads' small files in another way.
            recorded = self.claimed.inputs.get(name, sha256 if key.startswith("cache:") else None)
            if recorded != sha256 and not self._is_ignored(name):
                why = "has changed" if recorded else "the receipt lacks it"
                yield f"{name} is read, and {why}"

    def _step_difference(self, outcome: Outcome) -> str | None:
        claimed, found, agreed = self.claimed.steps, outcome.reports["steps"], ""
        for step, digest in found.items():
            where = step.replace("end", "the end") if step.startswith("end") else f"step {step}"
            if step not in claimed:
                return f"the receipt leaves out the parameters at {where}"
            if claimed[step] != digest:
                return f"the parameters first differ at {where}{agreed}"
            agreed = f", and agree at {where}"
        count = sum(outcome.reports["counts"].values())
        if count != self.claimed.step_count:
            return f"the receipt has {self.claimed.step_count:,} steps, and this run {count:,}"
        if extra := [step for step in claimed if step not in found]:
            return f"the receipt has parameters for step {extra[0]}, and this run has none"
        return None

    def _output_differences(self, written: dict[str, str]) -> Iterator[str]:
        for name in sorted(self.claimed.outputs.keys() | written.keys()):
            lines = list(self._file_differences(name, written.get(name)))
            if lines and not self._is_ignored(name):
                yield from lines

    def _file_differences(self, name: str, made: str | None) -> Iterator[str]:
        recorded = self.claimed.outputs.get(name)
        if made is None:
            yield f"{name} is in the receipt, and is not written"
            return
        beside = self.scratch.checkers_copies(name)
        if recorded is None:
            yield f"{name} is written, and the receipt lacks it"
        elif not _is_recorded(made, recorded, self.content):
            yield f"{name} is not what the receipt records"
        elif edited := [x for x in beside if not self._is_authors(x, name, recorded)]:
            beside = edited
            yield f"your {os.path.relpath(edited[0], self.places.here)} is not the recorded one"
        else:
            return
        if os.path.islink(made):
            yield f"  it is a {LINK}{self.places.original(os.readlink(made))}"
        elif beside and os.path.isfile(beside[0]):
            lines = content_differences(Path(beside[0]), Path(made), "", self.places.root)
            yield from (f"  {line}" for line in lines)

    def _is_authors(self, file: str, name: str, recorded: str) -> bool:
        """Return whether it is the recorded output, or the input that this replaced in the run."""
        if recorded.startswith(LINK):  # a copy may have followed it; its files are then compared
            return not os.path.islink(file) or LINK + os.readlink(file) == recorded
        if not os.path.isfile(file):
            return not os.path.exists(file)
        if _is_recorded(os.path.realpath(file), recorded, Content()):
            return True
        was_read = self.places.root + self.places.path(name) in self.journal.inputs
        return was_read and file_digest(Path(file)) == self.claimed.inputs.get(name)

    def _stdout_differences(self, outcome: Outcome) -> Iterator[str]:
        if (claimed := self.claimed.printed) is None:
            return
        for name in {**claimed, **outcome.printed}:
            if name not in claimed or name not in outcome.printed:
                difference: str | None = "the receipt and the run do not both have it"
            else:
                difference = printed_difference(claimed[name], outcome.printed[name], self.content)
            if difference and not self._is_ignored(name):
                yield f"{name}: {difference}"
        for name, file in self._stdout_logs():
            difference = printed_difference(claimed.get(STDOUT, {}), file, Content())
            if difference and not self._is_ignored(name):
                yield f"your {name} is not what was printed: {difference}"

    def _stdout_logs(self) -> Iterator[tuple[str, Path]]:
        """Yield the checker's copies of the shell's logs, but for those that others added to."""
        if not (printed := self.claimed.printed):
            return
        for name in self.claimed.logs:
            for file in map(Path, self.scratch.checkers_copies(name)):
                if not has_grown(printed.get(STDOUT, {}), file):
                    yield name, file

    def _describe_match(
        self, written: dict[str, str], outcome: Outcome, receipt: Path
    ) -> list[str]:
        claimed = self.claimed
        has_printed = any(file.stat().st_size for file in outcome.printed.values())
        if claimed.printed is None and has_printed and not self._is_ignored(STDOUT):
            raise SamebitsError(
                "the files and steps agree, but a receipt of version 1 does not record what is "
                f"printed. Pass --ignore {STDOUT}, or make the receipt again."
            )
        files = [name for name in written if name not in self.set_aside]
        agreeing = {
            f"its parameters (steps: {claimed.step_count:,})": claimed.steps,
            f"its files ({len(files):,})": files,
            "what it printed": has_printed and not outcome.printed.keys() <= self.set_aside.keys(),
        }
        if not (found := [text for text, is_there in agreeing.items() if is_there]):
            raise SamebitsError("the run leaves no step, file or printed text to compare.")
        verdict = "match, apart from what --ignore set aside" if self.set_aside else "match"
        logs = [name for name, _ in self._stdout_logs() if name not in self.set_aside]
        present = [name for name in files + logs if self.scratch.checkers_copies(name)]
        changed = [name for name in files if name in claimed.inputs]
        lists = {
            "set aside, and different": list(self.set_aside),
            f"as recorded in {self.places.here}": present,
            "recomputed, with no copy here": sorted({*files} - {*present}),
            "changed by the run, from the author's earlier content": changed,
            "here, but not in the folder as the author's run listed it": self._unlisted_files(
                receipt
            ),
            "of another size here than the author's run saw": self._resized_files(),
        }
        return [
            f"{verdict}: {shlex.join(claimed.command)} repeats {', '.join(found)}",
            *(f"{title}: {', '.join(shorten(x, _LISTED))}" for title, x in lists.items() if x),
        ]

    def _unlisted_files(self, receipt: Path) -> list[str]:
        """Return the checker's further files in the folders that the script lists."""
        # Python itself lists each folder that it imports from.
        of_code = {os.path.dirname(x) for x in self.journal.inputs if x.endswith(".py")}
        found, ours = set(), {receipt.resolve(), originals_folder(receipt).resolve()}
        folders = [x for x in self.journal.listed - of_code if within(x, self.places.root)]
        for folder in folders:
            for copy in self.scratch.checkers_copies(self.places.name(folder)):
                with suppress(OSError):  # it is a file here, or cannot be listed
                    entries = (x for x in Path(copy).iterdir() if x.resolve() not in ours)
                    found |= {os.path.join(folder, entry.name) for entry in entries}
        names = {self.places.name(path) for path in found if not os.path.lexists(path)}
        return sorted(names - self.claimed.present.keys() - self.claimed.inputs.keys())

    def _resized_files(self) -> list[str]:
        """Return the checker's files that differ from those of which the script saw the size."""
        seen = {self.places.name(path) for path in self.journal.looked_at}
        seen -= {*self.claimed.inputs, *self.claimed.outputs, *self.claimed.logs}
        return [
            name
            for name in sorted(seen)
            if isinstance(size := self.claimed.present.get(name), int)
            and any(
                os.path.isfile(copy) and os.path.getsize(copy) != size
                for copy in self.scratch.checkers_copies(name)
            )
        ]

    def _likely_causes(self, outcome: Outcome) -> list[str]:
        then = self.claimed.machine | self.claimed.versions
        now = describe_machine() | outcome.reports["machine"] | outcome.reports["versions"]
        others = [
            f"{k} is {v} here, and was {then[k]}" for k, v in now.items() if then.get(k, v) != v
        ]
        recorded = {self.places.root + self.places.path(name) for name in self.scratch.sources}
        unknown = [
            x for x in self.journal.inputs if within(x, self.places.root) and x not in recorded
        ]
        causes = [
            f"it read {self.places.name(x)}, which is no input of the receipt" for x in unknown
        ]
        if self.claimed.printed is None:
            causes.append("release 0.3 neither recorded the clock, nor fixed numpy's arithmetic")
        entered = outcome.reports["entries"].items()
        if key := next((k for k, x in entered if self.claimed.entries.get(k, x) != x), None):
            causes.append(
                f"other values enter torch at {key.rpartition(' #')[0]}. `samebits diagnose` "
                "finds the line that makes them"
            )
        else:
            causes.append(
                "the script uses what a receipt does not record (an environment variable, standard "
                "input, a cache, os.urandom, the clock in compiled code, the order of threads), "
                "or the receipt was edited"
            )
        notes = [f"note: {x}." for x in others[:_LISTED]]
        return notes + [f"likely cause: {x}." for x in causes[-5:]]


def _is_recorded(file: str, recorded: str, content: Content) -> bool:
    if os.path.islink(file):
        return recorded == LINK + os.fsdecode(content.clean(os.fsencode(os.readlink(file))))
    # Version 1 has every file's SHA-256.
    return recorded == content.digest(Path(file)) or recorded == file_digest(Path(file))


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in shorten(lines, _LISTED)]
