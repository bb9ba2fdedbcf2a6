"""`train.snapshots`: the whole training state at evenly spaced epochs, the same on any machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from samebits.base.portable import canonical
from samebits.base.storage import atomic, write_versioned
from samebits.data.arrays import write_npz
from samebits.data.history import DIGESTS, SNAPSHOT_DIGEST, History, snapshot_prefix
from samebits.mode import digest
from samebits.pipeline.train.checkpoint import as_arrays


@dataclass(frozen=True)
class Snapshots:
    folder: Path | None  # None in a process that leaves the writing to another
    count: int
    most_epochs: int
    member: str = ""  # of an ensemble

    def name(self, ending: str) -> str:
        return snapshot_prefix(self.member) + ending

    def epochs(self, last: int) -> list[int]:
        """Return the epochs with a snapshot, for a run that ends with epoch `last`."""
        planned = (self.most_epochs * k // self.count for k in range(1, self.count))
        return [*(epoch for epoch in planned if epoch < last), last]

    def begin(self, state: Mapping[str, Tensor]) -> None:
        """Write the initial state's digest, which is enough since the seed gives that state."""
        if self.folder:
            write_versioned(self.folder / self.name("initial.json"), {"sha256": digest(state)})

    def after_epoch(self, state: Mapping[str, Tensor], history: History, *, is_last: bool) -> None:
        if is_last or len(history) in self.epochs(self.most_epochs):
            history[-1][SNAPSHOT_DIGEST] = state_digest(state)
            if self.folder:
                arrays = sorted(as_arrays(state, history).items())
                with atomic(self.folder / self.name(f"{len(history)}.npz")) as partial:
                    write_npz(partial, {name: canonical(values) for name, values in arrays})


def state_digest(state: Mapping[str, Tensor]) -> int:
    return int(digest(state), 16) % DIGESTS
