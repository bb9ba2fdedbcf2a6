"""A progress bar on a terminal, and about ten lines anywhere else."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tqdm import tqdm

from samebits.data.history import DIGEST, LIVE_DIGESTS, SNAPSHOT_DIGEST, digest_column

_LINES = 10
_UNSHOWN = ("epoch", "lr", DIGEST, SNAPSHOT_DIGEST)

Report = Callable[[dict[str, float]], None]
Reporter = Callable[[int, str], AbstractContextManager[Report]]


def silent_reporter(epochs: int, member: str) -> AbstractContextManager[Report]:
    return nullcontext(lambda row: None)


@contextmanager
def epoch_reporter(epochs: int, member: str = "") -> Iterator[Report]:
    """Yield a function that shows an epoch. An ensemble's `member` gets only its last line."""
    every, unprinted = math.ceil(epochs / _LINES), ""
    with tqdm(total=epochs, desc=member or "train", unit="epoch", disable=None) as bar:

        def report(row: dict[str, float]) -> None:
            nonlocal unprinted
            _tell_audit(member, row)
            scores = "  ".join(f"{k} {v:.4g}" for k, v in row.items() if k not in _UNSHOWN)
            if not bar.disable:
                bar.set_postfix_str(scores, refresh=False)
                bar.update(row["epoch"] - bar.n)
                return
            unprinted = f"{member}  epoch {row['epoch']}/{epochs}  {scores}".lstrip()
            if not member and (row["epoch"] == 1 or row["epoch"] % every == 0):
                print(unprinted, flush=True)
                unprinted = ""

        yield report
        if unprinted:  # the last epoch, wherever training stopped
            print(f"{unprinted}\n", end="", flush=True)  # in one piece, beside other threads


def _tell_audit(member: str, row: dict[str, float]) -> None:
    if path := os.environ.get(LIVE_DIGESTS):
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{digest_column(member)} {row['epoch']} {row[DIGEST]}\n")
