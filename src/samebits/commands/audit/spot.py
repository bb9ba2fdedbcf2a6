"""`--spot`: draw a few of training's stretches, and fetch only the snapshots that they need."""

import random
import re
from itertools import pairwise
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest, write_json
from samebits.commands.audit.finding import Difference, Spot
from samebits.commands.audit.pipeline import Output, Pipeline
from samebits.commands.audit.stores import Stores, UnavailableError

SNAPSHOTS = "results/snapshots"


class SpotCheck:
    def __init__(self, count: int, pipeline: Pipeline, stores: Stores, folder: Path) -> None:
        outputs = (output for stage in pipeline.stages for output in stage.outputs)
        found = [output for output in outputs if output.name == SNAPSHOTS and output.claimed]
        try:
            self._files = stores.files(str(found[0].claimed)) if found else {}
            epochs = sorted(int(n[:-4]) for n in self._files if re.fullmatch(r"[1-9]\d*\.npz", n))
            if not epochs or any(stage.reads(found[0]) for stage in pipeline.stages):
                raise SamebitsError(
                    "--spot needs a run with train.snapshots, which no later stage reads. "
                    "Leave it out, for a full audit."
                )
            # From the auditor's own randomness, which the claimant cannot foresee.
            drawn = random.SystemRandom().sample([*pairwise([0, *epochs])], min(count, len(epochs)))
            self.spot = Spot(len(epochs), sorted(drawn), 1 - len(drawn) / len(epochs))
            self.folder = folder
            write_json(folder / "job.json", {"epochs": epochs, "stretches": self.spot.checked})
            for name in {f"{epoch}.npz" for epoch in (epochs[-1], *dict(drawn)) if epoch}:
                (folder / name).symlink_to(stores.get(self._files[name]))
        except UnavailableError as error:
            raise SamebitsError(
                f"--spot needs {SNAPSHOTS}: {error}. Have its owner `dvc push` it."
            ) from None

    def differences(self, output: Output) -> list[Difference]:
        claims = {"initial.json": "the initial state is not the claimed one"} | {
            f"{end}.npz": f"epochs {begin + 1} to {end} do not lead to the claimed snapshot"
            for begin, end in self.spot.checked
        }
        return [
            Difference(f"{SNAPSHOTS}/{name}", [why])
            for name, why in claims.items()
            if not (made := output.path / name).is_file()
            or file_digest(made, "md5") != self._files.get(name)
        ]
