"""`samebits audit`: run a revision's stages in order, and stop at the first that differs."""

import logging
import re
import signal
import sys
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from samebits.audit import causes
from samebits.audit.finding import METRICS, WEIGHTS, Difference, Finding
from samebits.audit.library import judge_library
from samebits.audit.outputs import read_values
from samebits.audit.pipeline import Pipeline, Stage
from samebits.audit.recompute import Recomputer
from samebits.audit.revision import Checkout, check_out_sources, resolve_revision
from samebits.audit.run_stage import StageError
from samebits.audit.spot import SNAPSHOTS, SpotCheck
from samebits.audit.stores import Stores
from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest, read_json
from samebits.data.history import FALSE_SNAPSHOTS
from samebits.dvc_tools.git_and_dvc import find_dvc_root, git
from samebits.run.guard import guard_command


def audit(revision: str | None, *, stop_early: bool, spot: int | None = None) -> Finding:
    """Return the finding. Whatever goes wrong is "could not check", and never a mismatch."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    logging.getLogger("dvc").setLevel(logging.CRITICAL)  # it prints to stdout
    finding = Finding(causes.this_machine())
    try:
        project = find_dvc_root()
        finding.commit = resolve_revision(project, revision or "HEAD")
        if not revision and git(project, "diff", "--name-only", "HEAD", "--", "*dvc.lock"):
            finding.notices.append(
                "this is about HEAD, not the workspace, whose dvc.lock differs. "
                "To audit those results, commit them or name their experiment."
            )
        with tempfile.TemporaryDirectory(prefix="samebits-audit-") as name:
            (scratch := Path(name).resolve() / "work").mkdir()
            copy = check_out_sources(project, finding.commit, scratch / "copy")
            with (
                Repo(str(project)) as repo,
                chdir(copy),
                closing(Pipeline(copy, scratch / "dvc")) as pipeline,
            ):
                checkout = Checkout(project, copy, scratch, Stores(repo, scratch / "claimed"))
                _audit_pipeline(finding, checkout, pipeline, stop_early, spot)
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


def _audit_pipeline(
    finding: Finding, checkout: Checkout, pipeline: Pipeline, stop_early: bool, spot: int | None
) -> None:
    if unmade := next(pipeline.unmade_claims(), None):
        stage, name = unmade
        why = "dvc.lock records it, but no stage makes it"
        finding.set_mismatch(stage, [Difference(name, [why])])
        finding.causes.append(f"dvc.lock is stale: {stage} in dvc.yaml has no such output.")
        return
    for name in (WEIGHTS, METRICS):
        if checkout.is_samebits and not pipeline.makes(name):
            raise SamebitsError(f"no stage of this revision makes {name}.")
    if not any(stage.outputs for stage in pipeline.stages):
        raise SamebitsError("no stage of this revision has an output. Declare them in dvc.yaml.")
    if checkout.is_samebits:
        finding.library = judge_library(checkout.project, checkout.root)
    if not guard_command([]):
        print("notice: this system has no guard, so stages can write anywhere.", file=sys.stderr)
    spot_check = None
    if spot:
        spot_check = SpotCheck(spot, pipeline, checkout.stores, checkout.scratch / "spot")
        finding.spot = spot_check.spot
    recomputer = Recomputer(finding, checkout, pipeline.metrics(), stop_early, spot_check)
    for source in pipeline.sources:
        checkout.stores.restore(source)
        finding.sources.append(source.name)
    if all(_audit_stage(finding, recomputer, stage) for stage in pipeline.stages):
        _note_results(finding, checkout, pipeline)
        finding.verdict = "spot check passed" if spot else "match"


def _audit_stage(finding: Finding, recomputer: Recomputer, stage: Stage) -> bool:
    """Return whether the stage gives its claimed outputs."""
    stale = causes.stale_lock(stage)
    try:
        found = recomputer.recompute(stage)
    except StageError as error:
        finding.stage = stage.name
        finding.causes += stale + causes.other_versions(recomputer.checkout.root)
        if str(error).startswith(FALSE_SNAPSHOTS):
            finding.set_mismatch(stage.name, [Difference(SNAPSHOTS, [str(error)])])
        # Fetch checks a file that the revision itself holds against the revision's checksum.
        elif altered := re.match(r"(data/catalog/.*?): (wrong checksum \(.*?\))", str(error)):
            finding.set_mismatch(stage.name, [Difference(altered[1], [altered[2]])])
        else:
            raise SamebitsError(f"stage {stage.name} failed: {error}") from None
        return False
    print(f"{stage.name}: {'differs' if found else 'same'}", file=sys.stderr)
    if found:
        finding.set_mismatch(stage.name, found)
        finding.causes += stale
        causes.add_likely_causes(finding, recomputer.checkout, stage)
    else:
        finding.matched.append(stage.name)
        finding.notices += [f"{notice} Its outputs are the same." for notice in stale]
    return not found


def _note_results(finding: Finding, checkout: Checkout, pipeline: Pipeline) -> None:
    """Add the recomputed scores and weights to the finding, once every stage has matched."""
    listed = pipeline.metrics()  # anew, for the files in folders that the stages made
    made = [name for name in listed if pipeline.makes(name)]
    for name in made:
        with suppress(DvcException, UnicodeError):  # DVC would show no scores either
            finding.metrics[name] = read_values(name, checkout.root / name)
    if checkout.is_samebits:
        finding.scores = read_json(checkout.root / METRICS)
        finding.weights_sha256 = file_digest(checkout.root / WEIGHTS)
        finding.notices += causes.native_arithmetic(checkout.root)
    for name in dict.fromkeys([WEIGHTS, *made] if checkout.is_samebits else made):
        finding.notices += _false_copies(checkout, str(finding.commit), name)
    finding.notices += [
        f"no stage makes the metrics in {name}, so they were not checked."
        for name in listed
        if name not in made
    ]


def _false_copies(checkout: Checkout, commit: str, name: str) -> list[str]:
    """Return a notice for each wrong copy of a true output. DVC hands out stored files unhashed."""
    md5 = file_digest(checkout.root / name, "md5")
    copies = [checkout.stores.cached(md5)]
    if not git(checkout.project, "diff", "--name-only", commit, "--", "*dvc.lock"):
        copies.append(checkout.project / name)
    return [
        f"{path} is not the {name} that dvc.lock records. Delete it, and get it again."
        for path in copies
        if path.is_file() and file_digest(path, "md5") != md5
    ]
