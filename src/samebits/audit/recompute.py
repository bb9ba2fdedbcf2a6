"""Run one stage in the checkout, and compare its outputs with the claimed ones."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from filecmp import cmp
from pathlib import Path

from dvc.utils.hydra import apply_overrides

from samebits.audit.causes import train_setting
from samebits.audit.finding import METRICS, UNRECORDED_COPY, WEIGHTS, Difference, Finding
from samebits.audit.outputs import (
    HISTORY,
    file_differences,
    first_differing_epoch,
    output_differences,
)
from samebits.audit.pipeline import Output, Stage
from samebits.audit.revision import Checkout
from samebits.audit.run_stage import (
    EpochDiffersError,
    run_stage,
    stage_environment,
    take_outside_reads,
)
from samebits.audit.spot import SNAPSHOTS, SpotCheck
from samebits.audit.stores import UnavailableError
from samebits.data.history import SPOT, History, read_history

_WARNING = re.compile(r"^(?:notice: |\S+:\d+: (?:User|Runtime)Warning: )(.*)", re.MULTILINE)


@dataclass
class Recomputer:
    finding: Finding
    checkout: Checkout
    metrics: list[str]
    stop_early: bool
    spot: SpotCheck | None

    def __post_init__(self) -> None:
        self._root, self._scratch = self.checkout.root, self.checkout.scratch
        self._variables = stage_environment(self.checkout.project, self._root, self._scratch)
        if self.spot:
            self._variables[SPOT] = str(self.spot.folder)

    def recompute(self, stage: Stage) -> list[Difference]:
        """Return how the stage's outputs differ, and add what else it shows to the finding."""
        finding, in_git = self.finding, dict[str, Path]()
        for output in stage.outputs:
            if output.path.exists():
                in_git |= self._set_aside(output)
        history = self._claimed_history(stage)
        try:
            with self._on_any_device(stage):
                printed = run_stage(stage, self._variables, self._scratch, history, self.stop_early)
        except EpochDiffersError as error:
            finding.first_epoch = error.epoch
            stopped = f"epoch {error.epoch} is the first that differs, so training was stopped"
            return [Difference(HISTORY, [stopped, str(error)])]
        finally:
            outside = dict.fromkeys([*stage.outside_inputs(), *take_outside_reads(self._scratch)])
            finding.outside += [f"{name}, by {stage.name}" for name in outside]
        finding.warnings += [f"{stage.name}: {x}" for x in dict.fromkeys(_WARNING.findall(printed))]
        if device := re.search(r"^training .*?, on (.*), torch ", printed, re.MULTILINE):
            finding.machine["device"] = device[1]
        if history and (self._root / HISTORY).exists():
            finding.first_epoch = first_differing_epoch(history, read_history(self._root / HISTORY))
        found = self._compare(stage, in_git)
        return sorted(found, key=lambda entry: entry.file not in (WEIGHTS, METRICS))

    def _compare(self, stage: Stage, in_git: dict[str, Path]) -> list[Difference]:
        found, of_snapshots = list[Difference](), list[Difference]()
        for output in stage.outputs:
            if self.spot and output.name == SNAPSHOTS:
                of_snapshots += self.spot.differences(output)
            elif not output.claimed or output.current_hash() != output.claimed:
                found += output_differences(output, self.checkout.stores)
        if found:
            return found + of_snapshots
        return of_snapshots + self._compare_with_git(in_git)

    def _compare_with_git(self, in_git: dict[str, Path]) -> list[Difference]:
        """Compare the copies that git holds: the lock may be true, but people read those."""
        found = []
        for name, path in in_git.items():
            made = self._root / name
            if not (path.is_file() and made.is_file()):
                found.append(Difference(name, [UNRECORDED_COPY]))
            elif not cmp(path, made, shallow=False):
                how = file_differences(name, path, made)
                found.append(Difference(name, [UNRECORDED_COPY, *how]))
        return found

    @contextmanager
    def _on_any_device(self, stage: Stage) -> Iterator[None]:
        """Train with `auto` in place of `cuda` or `mps`, since any device must give those bits."""
        is_training = self.checkout.is_samebits and stage.name == "train"
        if not is_training or train_setting(self._root, "device") not in ("cuda", "mps"):
            yield
            return
        params = Path("params.yaml").read_bytes()
        apply_overrides("params.yaml", ["train.device=auto"])
        try:
            yield
        finally:
            Path("params.yaml").write_bytes(params)

    def _set_aside(self, output: Output) -> dict[str, Path]:
        """Move an output that git holds out of the way.

        Returns where its unrecorded parts now lie. Metrics count, since .dvcignore may hide them.
        """
        md5 = output.current_hash()
        moved = output.path.rename(Path(tempfile.mkdtemp(dir=self._scratch), "output"))
        self.checkout.stores.offer(moved, md5)
        inside = [name for name in self.metrics if Path(name).is_relative_to(output.name)]
        names = inside if md5 == output.claimed else [output.name]
        places = {name: moved / Path(name).relative_to(output.name) for name in names}
        return {name: place for name, place in places.items() if place.exists()}

    def _claimed_history(self, stage: Stage) -> History:
        for output in stage.outputs:
            if self.checkout.is_samebits and output.name == HISTORY and output.claimed:
                with suppress(UnavailableError, ValueError):
                    return read_history(self.checkout.stores.get(output.claimed))
        return []
