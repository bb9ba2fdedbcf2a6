"""A progress bar on a terminal, and a line an epoch anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def epoch_reporter(epochs: int) -> Iterator[Callable[[dict[str, float]], None]]:
    with tqdm(total=epochs, desc="train", unit="epoch", disable=None) as bar:

        def report(row: dict[str, float]) -> None:
            scores = "  ".join(f"{k} {v:.4g}" for k, v in row.items() if k not in ("epoch", "lr"))
            if bar.disable:
                print(f"epoch {row['epoch']}/{epochs}  {scores}", flush=True)
            else:
                bar.set_postfix_str(scores, refresh=False)
                bar.update(row["epoch"] - bar.n)

        yield report
