"""`samebits audit`: run a revision's stages in order, and stop at the first that differs."""

import logging
import re
import signal
import sys
import tempfile
from contextlib import chdir, closing, suppress
from dataclasses import dataclass
from filecmp import cmp
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.utils.hydra import apply_overrides

from samebits.audit import causes
from samebits.audit.differences import (
    HISTORY,
    describe,
    differences,
    first_epoch,
    read_values,
)
from samebits.audit.finding import METRICS, WEIGHTS, Difference, Finding
from samebits.audit.library import judge_library
from samebits.audit.pipeline import Output, Pipeline, Stage
from samebits.audit.revision import dvc_project, fresh_copy, resolve
from samebits.audit.running import (
    EpochDiffersError,
    StageError,
    environment,
    outside_reads,
    run_stage,
    warnings_in,
)
from samebits.audit.spot import SNAPSHOTS, SpotCheck
from samebits.audit.stores import Stores, UnavailableError
from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest, read_json
from samebits.data.history import FALSE_SNAPSHOTS, SPOT, History, read_history
from samebits.dvc_tools.calls import git
from samebits.project import catalog

_UNRECORDED_COPY = "git holds a copy that dvc.lock does not record"


def audit(revision: str | None, *, stop_early: bool, spot: int | None = None) -> Finding:
    """Whatever goes wrong is "could not check": exit code 1 always means a mismatch."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    logging.getLogger("dvc").setLevel(logging.CRITICAL)  # it prints to stdout
    finding = Finding(causes.this_machine())
    try:
        project = dvc_project()
        finding.commit = resolve(project, revision or "HEAD")
        if not revision and git(project, "diff", "--name-only", "HEAD", "--", "*dvc.lock"):
            finding.notices.append(
                "this is about HEAD, not the workspace, whose dvc.lock differs. "
                "To audit those results, commit them or name their experiment."
            )
        with tempfile.TemporaryDirectory(prefix="samebits-audit-") as name:
            (scratch := Path(name).resolve() / "work").mkdir()
            copy = fresh_copy(project, finding.commit, scratch / "copy")
            with (
                Repo(str(project)) as repo,
                chdir(copy),
                closing(Pipeline(copy, scratch / "dvc")) as pipeline,
            ):
                stores = Stores(repo, scratch / "claimed")
                _Audit(finding, project, copy, scratch, stores, stop_early).run(pipeline, spot)
    except KeyboardInterrupt:
        finding.verdict, finding.reason = "could not check", "the audit was interrupted."
    except Exception as error:
        is_explained = isinstance(error, SamebitsError | DvcException | OSError)
        reason = str(error) if is_explained else f"{error!r}. Please report it."
        if finding.verdict == "mismatch":
            finding.notices.append(f"looking for causes failed: {reason}")
        else:
            finding.verdict, finding.reason = "could not check", reason
    return finding


@dataclass
class _Audit:
    finding: Finding
    project: Path
    copy: Path
    scratch: Path
    stores: Stores
    stop_early: bool
    spot: SpotCheck | None = None

    def __post_init__(self) -> None:
        self.variables = environment(self.project, self.copy, self.scratch)
        self.is_ours = all(
            (self.copy / part).is_dir() for part in (catalog.CATALOG, "src/samebits")
        )

    def run(self, pipeline: Pipeline, spot: int | None) -> None:
        finding, self.metrics = self.finding, pipeline.metrics()
        for stage, name in pipeline.unmade_claims():
            unmade = Difference(name, ["dvc.lock records it, but no stage makes it"])
            self._mismatch(stage, [unmade])
            finding.causes.append(f"dvc.lock is stale: {stage} in dvc.yaml has no such output.")
            return
        for name in (WEIGHTS, METRICS) if self.is_ours else ():
            if not pipeline.makes(name):
                raise SamebitsError(f"no stage of this revision makes {name}.")
        if not any(stage.outputs for stage in pipeline.stages):
            raise SamebitsError(
                "no stage of this revision has an output. Declare them in dvc.yaml."
            )
        if self.is_ours:
            finding.library = judge_library(self.project, self.copy)
        if spot:
            self.spot = SpotCheck(spot, pipeline, self.stores, self.scratch / "spot")
            self.variables[SPOT], finding.spot = str(self.spot.folder), self.spot.spot
        for source in pipeline.sources:
            self.stores.restore(source)
            finding.sources.append(source.name)
        if not all(map(self._holds, pipeline.stages)):
            return
        listed = pipeline.metrics()  # anew, for the files in folders that the stages made
        made = [name for name in listed if pipeline.makes(name)]
        for name in made:
            with suppress(DvcException, UnicodeError):  # DVC would show no scores either
                finding.metrics[name] = read_values(name, self.copy / name)
        if self.is_ours:
            finding.scores = read_json(self.copy / METRICS)
            finding.weights_sha256 = file_digest(self.copy / WEIGHTS)
            finding.notices += causes.native_arithmetic(self.copy)
        shown = dict.fromkeys([WEIGHTS] * self.is_ours + made)
        finding.notices += [notice for name in shown for notice in self._altered(name)]
        finding.notices += [
            f"no stage makes the metrics in {name}, so they were not checked."
            for name in listed
            if name not in made
        ]
        finding.verdict = "spot check passed" if self.spot else "match"

    def _holds(self, stage: Stage) -> bool:
        finding, stale = self.finding, causes.stale_lock(stage)
        try:
            found = self._recompute(stage)
        except StageError as error:
            finding.stage = stage.name
            finding.causes += stale + causes.other_versions(self.copy)
            if str(error).startswith(FALSE_SNAPSHOTS):
                self._mismatch(stage.name, [Difference(SNAPSHOTS, [str(error)])])
                return False
            # Fetch checks a file that the revision itself holds against the revision's checksum.
            if altered := re.match(r"(data/catalog/.*?): (wrong checksum \(.*?\))", str(error)):
                self._mismatch(stage.name, [Difference(altered[1], [altered[2]])])
                return False
            raise SamebitsError(f"stage {stage.name} failed: {error}") from None
        print(f"{stage.name}: {'differs' if found else 'same'}", file=sys.stderr)
        if found:
            self._mismatch(stage.name, found)
            self._look_for_causes(stage, stale)
        else:
            finding.matched.append(stage.name)
            finding.notices += [f"{notice} Its outputs are the same." for notice in stale]
        return not found

    def _recompute(self, stage: Stage) -> list[Difference]:
        in_git: dict[str, Path] = {}
        for output in stage.outputs:
            in_git |= self._set_aside(output) if output.path.exists() else {}
        history, params = self._claimed_history(stage), None
        if (
            self.is_ours
            and stage.name == "train"
            and causes.train_setting(self.copy, "device") in ("cuda", "mps")
        ):
            params = Path("params.yaml").read_bytes()
            apply_overrides("params.yaml", ["train.device=auto"])  # any device must give its bits
        try:
            printed = run_stage(stage, self.variables, self.scratch, history, stops=self.stop_early)
        except EpochDiffersError as error:
            self.finding.first_epoch = error.epoch
            stopped = f"epoch {error.epoch} is the first that differs, so training was stopped"
            return [Difference(HISTORY, [stopped, str(error)])]
        finally:
            if params:
                Path("params.yaml").write_bytes(params)
            outside = dict.fromkeys([*stage.outside_inputs(), *outside_reads(self.scratch)])
            self.finding.outside += [f"{name}, by {stage.name}" for name in outside]
        self.finding.warnings += [f"{stage.name}: {text}" for text in warnings_in(printed)]
        if device := re.search(r"^training .*?, on (.*), torch ", printed, re.MULTILINE):
            self.finding.machine["device"] = device[1]
        if history and (self.copy / HISTORY).exists():
            self.finding.first_epoch = first_epoch(history, read_history(self.copy / HISTORY))
        whole = [out for out in stage.outputs if not (self.spot and out.name == SNAPSHOTS)]
        wrong = [out for out in whole if not out.claimed or out.found() != out.claimed]
        found = [entry for output in wrong for entry in differences(output, self.stores)]
        for output in stage.outputs:
            found += self.spot.differences(output) if self.spot and output not in whole else []
        for name, path in in_git.items():  # the lock may be true, but people read the copy in git
            made = self.copy / name
            if not wrong and not (path.is_file() and made.is_file() and cmp(path, made, False)):
                how = describe(name, path, made) if path.is_file() and made.is_file() else []
                found.append(Difference(name, [_UNRECORDED_COPY, *how]))
        return sorted(found, key=lambda entry: entry.file not in (WEIGHTS, METRICS))

    def _set_aside(self, output: Output) -> dict[str, Path]:
        """Move an output that git holds out of the way.

        Returns where its unrecorded parts now lie. Metrics count, since .dvcignore may hide them.
        """
        md5 = output.found()
        moved = output.path.rename(Path(tempfile.mkdtemp(dir=self.scratch), "output"))
        self.stores.offer(moved, md5)
        inside = [name for name in self.metrics if Path(name).is_relative_to(output.name)]
        names = inside if md5 == output.claimed else [output.name]
        places = {name: moved / Path(name).relative_to(output.name) for name in names}
        return {name: place for name, place in places.items() if place.exists()}

    def _claimed_history(self, stage: Stage) -> History:
        for output in stage.outputs:
            if self.is_ours and output.name == HISTORY and output.claimed:
                with suppress(UnavailableError, ValueError):
                    return read_history(self.stores.get(output.claimed))
        return []

    def _mismatch(self, stage: str, found: list[Difference]) -> None:
        self.finding.verdict, self.finding.stage = "mismatch", stage
        self.finding.differences = found

    def _look_for_causes(self, stage: Stage, stale: list[str]) -> None:
        found, files = self.finding.causes, [entry.file for entry in self.finding.differences]
        found += stale
        if all(entry.details[0] == _UNRECORDED_COPY for entry in self.finding.differences):
            found.append("dvc.lock is true, and the copy in git was edited or is out of date.")
            return
        if self.finding.outside:
            found.append("a file that was read outside the revision has changed, or differs here.")
        if self.is_ours and stage.name in ("train", "evaluate"):
            found += causes.native_arithmetic(self.copy) + causes.failing_verify(self.copy)
        if not found:  # or else the run cache may well be true, for other code or another machine
            found += causes.poisoned_run_cache(stage, self.stores, self.project)
        found += causes.other_versions(self.copy)
        if self.is_ours and WEIGHTS in files and HISTORY not in files:
            checked = "the last snapshot has others" if self.spot else "every epoch is as claimed"
            found.append(f"the weights were changed after training: {checked}.")
        if not self.is_ours and stage.is_plain_python:
            found.append(f"{stage.name} runs in plain Python. Write `samebits run` in its place.")
        if not found:
            found.append(
                "none is visible here. The claimed file may have been edited and recorded with "
                "`dvc commit`, or restored from a run cache that held a wrong result."
            )

    def _altered(self, name: str) -> list[str]:
        """DVC hands out a stored file unhashed, so a true claim can come with a false copy."""
        md5 = file_digest(self.copy / name, "md5")
        copies = [self.stores.cached(md5)]
        if not git(
            self.project, "diff", "--name-only", str(self.finding.commit), "--", "*dvc.lock"
        ):
            copies.append(self.project / name)
        return [
            f"{path} is not the {name} that dvc.lock records. Delete it, and get it again."
            for path in copies
            if path.is_file() and file_digest(path, "md5") != md5
        ]
