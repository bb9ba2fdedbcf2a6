"""`results/history.csv`: each epoch's figures, and a digest of the weights that it ended with."""

import csv
from pathlib import Path

from samebits.base.storage import write_text

History = list[dict[str, float]]  # a row for each epoch done

DIGEST = "weights_digest"
SNAPSHOT_DIGEST = "snapshot_digest"  # of the whole state, in an epoch that has a snapshot
# A digest is a number, like every other cell, and short enough for a float or a spreadsheet.
DIGESTS = 10**15
# The variable that names a file to which training adds "COLUMN EPOCH DIGEST" as each epoch ends.
LIVE_DIGESTS = "SAMEBITS_LIVE_DIGESTS"
# The variable that names a folder of claimed snapshots, from which training recomputes a few
# stretches. Each network's job.json has the `epochs` of its own, and the `stretches` as pairs.
SPOT = "SAMEBITS_SPOT"
FALSE_SNAPSHOTS = "the claimed snapshots are false: "  # starts an error that is a mismatch


def digest_column(network: str = "", digest: str = DIGEST) -> str:
    """Return the column of an ensemble's `network`, such as "plain 2/5", or of the whole."""
    return "_".join([digest, *network.partition("/")[0].split()])


def snapshot_prefix(network: str) -> str:
    """Return what its snapshots' names start with, such as "plain_2.", or "" if it is alone."""
    return "_".join(network.partition("/")[0].split()) + "." if network else ""


def write_history(path: Path, history: History) -> None:
    """Write the file. `val_loss` is there even with no val rows, because dvc.yaml plots it."""
    names = dict.fromkeys(name for row in reversed(history) for name in row)
    digests = [name for name in names if name.startswith((DIGEST, SNAPSHOT_DIGEST))]
    figures = dict.fromkeys(
        name for name in (*history[0], "val_loss", *names) if name not in digests
    )
    lines = [[*figures, *digests]] + [
        [f"{row[name]:.8g}" if name in row else "" for name in figures]
        + [str(row.get(name, "")) for name in digests]
        for row in history
    ]
    write_text(path, "".join(",".join(line) + "\n" for line in lines))


def read_history(path: Path) -> History:
    """Return the rows without their blank cells. Raise ValueError for one that is no number."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, restkey="", restval="")
        return [{name: float(str(cell)) for name, cell in row.items() if cell} for row in rows]
