"""`samebits audit`: run a revision's stages in order, and stop at the first that differs."""

import logging
import re
import signal
import sys
import tempfile
from contextlib import chdir, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.utils.hydra import apply_overrides

from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest, read_json
from samebits.commands.audit import causes
from samebits.commands.audit.differences import HISTORY, describe, differences, first_epoch
from samebits.commands.audit.finding import Difference, Finding
from samebits.commands.audit.pipeline import Output, Pipeline, Stage
from samebits.commands.audit.revision import fresh_copy, resolve
from samebits.commands.audit.running import EpochDiffersError, StageError, environment, run_stage
from samebits.commands.audit.stores import Stores, UnavailableError
from samebits.data.history import History, read_history
from samebits.dvc_tools.calls import git
from samebits.project import catalog

WEIGHTS, METRICS = "results/model/weights.npz", "results/metrics.json"


def audit(revision: str | None, *, stop_early: bool) -> Finding:
    """Whatever goes wrong is "could not check": exit code 1 always means a mismatch."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    logging.getLogger("dvc").setLevel(logging.CRITICAL)  # it prints to stdout
    finding = Finding(causes.this_machine())
    try:
        project = catalog.require_project()
        finding.commit = resolve(project, revision or "HEAD")
        if not revision and git(project, "diff", "--name-only", "HEAD", "--", "dvc.lock"):
            finding.notices.append(
                "this is about HEAD, not the workspace, whose dvc.lock differs. "
                "To audit those results, commit them or name their experiment."
            )
        with tempfile.TemporaryDirectory(prefix="samebits-audit-") as name:
            scratch = Path(name).resolve()
            copy = fresh_copy(project, finding.commit, scratch / "copy")
            with (
                Repo(str(project)) as repo,
                chdir(copy),
                closing(Pipeline(copy, scratch / "dvc")) as pipeline,
            ):
                stores = Stores(repo, scratch / "claimed")
                _Audit(finding, project, copy, scratch, stores, stop_early).run(pipeline)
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

    def __post_init__(self) -> None:
        self.variables = environment(self.project, self.copy, self.scratch)

    def run(self, pipeline: Pipeline) -> None:
        finding = self.finding
        for stage, name in pipeline.unmade_claims():
            unmade = Difference(name, ["dvc.lock records it, but no stage makes it"])
            self._mismatch(stage, [unmade])
            finding.causes.append(f"dvc.lock is stale: {stage} in dvc.yaml has no such output.")
            return
        for name in (WEIGHTS, METRICS):
            if not pipeline.makes(name):
                raise SamebitsError(f"no stage of this revision makes {name}.")
        for source in pipeline.sources:
            self.stores.restore(source)
            finding.sources.append(source.name)
        if not all(map(self._holds, pipeline.stages)):
            return
        finding.scores = read_json(self.copy / METRICS)
        finding.weights_sha256 = file_digest(self.copy / WEIGHTS)
        finding.notices += [notice for name in (WEIGHTS, METRICS) for notice in self._altered(name)]
        finding.notices += [
            f"no stage makes the metrics in {name}, so they were not checked."
            for name in pipeline.unmade_metrics()
        ]
        finding.verdict = "match"

    def _holds(self, stage: Stage) -> bool:
        finding, stale = self.finding, causes.stale_lock(stage)
        try:
            found = self._recompute(stage)
        except StageError as error:
            finding.stage = stage.name
            finding.causes += stale + causes.other_versions(self.copy)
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
        in_git = {out.name: self._set_aside(out) for out in stage.outputs if out.path.exists()}
        history, params = self._claimed_history(stage), Path("params.yaml").read_bytes()
        if stage.name == "train" and causes.train_setting(self.copy, "device") in ("cuda", "mps"):
            apply_overrides("params.yaml", ["train.device=auto"])  # any device must give its bits
        try:
            printed = run_stage(stage, self.variables, self.scratch, history, stops=self.stop_early)
        except EpochDiffersError as error:
            self.finding.first_epoch = error.epoch
            stopped = f"epoch {error.epoch} is the first that differs, so training was stopped"
            return [Difference(HISTORY, [stopped, str(error)])]
        finally:
            Path("params.yaml").write_bytes(params)
        if device := re.search(r"^training .*?, on (.*), torch ", printed, re.MULTILINE):
            self.finding.machine["device"] = device[1]
        if history and (self.copy / HISTORY).exists():
            self.finding.first_epoch = first_epoch(history, read_history(self.copy / HISTORY))
        wrong = [out for out in stage.outputs if not out.claimed or out.found() != out.claimed]
        found = [entry for output in wrong for entry in differences(output, self.stores)]
        for name, path in in_git.items():
            if path and not wrong:  # the lock is true, but people read the copy in git
                how = describe(name, path, self.copy / name) if path.is_file() else []
                details = ["git holds a copy that dvc.lock does not record", *how]
                found.append(Difference(name, details))
        return sorted(found, key=lambda entry: entry.file not in (WEIGHTS, METRICS))

    def _set_aside(self, output: Output) -> Path | None:
        """Move an output that git holds out of the way. Returns where, unless it is as claimed."""
        is_claimed = output.found() == output.claimed
        moved = output.path.rename(Path(tempfile.mkdtemp(dir=self.scratch), "output"))
        return None if is_claimed else moved

    def _claimed_history(self, stage: Stage) -> History:
        for output in stage.outputs:
            if output.name == HISTORY and output.claimed:
                with suppress(UnavailableError, ValueError):
                    return read_history(self.stores.get(output.claimed))
        return []

    def _mismatch(self, stage: str, found: list[Difference]) -> None:
        self.finding.verdict, self.finding.stage = "mismatch", stage
        self.finding.differences = found

    def _look_for_causes(self, stage: Stage, stale: list[str]) -> None:
        found, files = self.finding.causes, [entry.file for entry in self.finding.differences]
        found += stale
        if stage.name in ("train", "evaluate"):
            found += causes.native_arithmetic(self.copy) + causes.failing_verify(self.copy)
        if not found:  # or else the run cache may well be true, for other code or another machine
            found += causes.poisoned_run_cache(stage, self.stores, self.project)
        found += causes.other_versions(self.copy)
        if WEIGHTS in files and HISTORY not in files:
            found.append("the weights were changed after training: every epoch is as claimed.")
        if not found:
            found.append(
                "none is visible here. The claimed file may have been edited and recorded with "
                "`dvc commit`, or restored from a run cache that held a wrong result."
            )

    def _altered(self, name: str) -> list[str]:
        """DVC hands out a stored file unhashed, so a true claim can come with a false copy."""
        md5 = file_digest(self.copy / name, "md5")
        copies, lock = [self.stores.cached(md5)], self.project / "dvc.lock"
        if lock.exists() and lock.read_bytes() == (self.copy / "dvc.lock").read_bytes():
            copies.append(self.project / name)
        return [
            f"{path} is not the {name} that dvc.lock records. Delete it, and get it again."
            for path in copies
            if path.is_file() and file_digest(path, "md5") != md5
        ]
