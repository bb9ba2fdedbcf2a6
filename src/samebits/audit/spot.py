"""`--spot`: draw a few of training's stretches, and fetch only the snapshots that they need."""

import random
import re
from bisect import insort
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from samebits.audit.finding import Difference, Spot
from samebits.audit.pipeline import Output, Pipeline
from samebits.audit.stores import Stores, UnavailableError
from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest, write_json

SNAPSHOTS = "results/snapshots"
_SNAPSHOT = re.compile(r"([a-z]+_\d+\.)?([1-9]\d*)\.npz")


class SpotCheck:
    def __init__(self, count: int, pipeline: Pipeline, stores: Stores, folder: Path) -> None:
        outputs = (output for stage in pipeline.stages for output in stage.outputs)
        found = [output for output in outputs if output.name == SNAPSHOTS and output.claimed]
        try:
            self._files = stores.files(str(found[0].claimed)) if found else {}
            # By the prefix of a network's files, which only those of an ensemble have.
            epochs = defaultdict[str, list[int]](list)
            for match in filter(None, map(_SNAPSHOT.fullmatch, self._files)):
                insort(epochs[match[1] or ""], int(match[2]))
            if not epochs or any(stage.reads(found[0]) for stage in pipeline.stages):
                raise SamebitsError(
                    "--spot needs a run with train.snapshots, which no later stage reads. "
                    "Leave it out, for a full audit."
                )
            every = [(prefix, pair) for prefix in epochs for pair in pairwise([0, *epochs[prefix]])]
            # From the auditor's own randomness, which the claimant cannot foresee.
            self._drawn = sorted(random.SystemRandom().sample(every, min(count, len(every))))
            self._prefixes, self.folder = list(epochs), folder
            self.spot = Spot(
                len(every),
                [pair for _, pair in self._drawn],
                1 - len(self._drawn) / len(every),
                [prefix.removesuffix(".") for prefix, _ in self._drawn],
            )
            for prefix, own in epochs.items():
                stretches = [pair for whose, pair in self._drawn if whose == prefix]
                write_json(folder / f"{prefix}job.json", {"epochs": own, "stretches": stretches})
                for name in {f"{prefix}{n}.npz" for n in (own[-1], *dict(stretches)) if n}:
                    (folder / name).symlink_to(stores.get(self._files[name]))
        except UnavailableError as error:
            raise SamebitsError(
                f"--spot needs {SNAPSHOTS}: {error}. Have its owner `dvc push` it."
            ) from None

    def differences(self, output: Output) -> list[Difference]:
        claims = {
            f"{p}initial.json": "the initial state is not the claimed one" for p in self._prefixes
        }
        claims |= {
            f"{prefix}{end}.npz": f"epochs {begin + 1} to {end} do not lead to the claimed snapshot"
            for prefix, (begin, end) in self._drawn
        }
        return [
            Difference(f"{SNAPSHOTS}/{name}", [why])
            for name, why in claims.items()
            if not (made := output.path / name).is_file()
            or file_digest(made, "md5") != self._files.get(name)
        ]
