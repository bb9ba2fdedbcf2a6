"""What training and scoring must know of the split, beyond its row numbers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from samebits.base.storage import read_versioned
from samebits.data.decoded import Decoded


@dataclass(frozen=True)
class RowUse:
    group: str | None = None  # rows that share it are held out together
    pool: bool = False  # the val rows count as training rows wherever a model holds out its own

    @classmethod
    def read(cls, filtered: Path) -> "RowUse":
        path = filtered / "row_use.json"  # format 1 has none
        return cls(**read_versioned(path)) if path.exists() else cls()

    def groups(self, decoded: Decoded, rows: np.ndarray) -> np.ndarray | None:
        """Return each row's group. The copies of a row that was drawn twice are one too."""
        if self.group:
            return np.asarray(decoded.levels(self.group)[1][rows])
        return rows if len(np.unique(rows)) < len(rows) else None

    def fitted_on(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        """Return the rows to fit on: train, or with `pool`, train and val in the data's order."""
        return np.sort(np.concatenate([rows["train"], rows["val"]])) if self.pool else rows["train"]
