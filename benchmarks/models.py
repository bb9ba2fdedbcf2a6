"""A training step with AdamW, in the exact mode and in plain torch: time, and peak memory.

python -m benchmarks.models [NAME ...] [--threads 1 2] [--device cpu]

distilgpt2 runs only by name. It needs `pip install transformers`, and downloads its weights.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import torch

import samebits
from benchmarks.measuring import alternate, hardware
from benchmarks.workloads import EXAMPLES, MID_SIZED, PRETRAINED, Workload

WORKLOADS = MID_SIZED | EXAMPLES | PRETRAINED


def training(
    build: Callable[[], Workload], is_exact: bool, device: str
) -> tuple[Callable[[], None], int]:
    """A function that trains on, and its steps."""
    torch.manual_seed(0)
    with samebits.exact(0) if is_exact else nullcontext(), torch.device(device):
        model, loss, steps = build()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def train() -> None:
        with samebits.exact(0) if is_exact else nullcontext():
            for _ in range(steps):
                optimizer.zero_grad()
                loss().backward()
                optimizer.step()
        if device != "cpu":
            torch.cuda.synchronize()

    for _ in range(2):
        train()
    return train, steps


def peak_megabytes(name: str, is_exact: bool, device: str) -> float:
    """What building the model and its first steps add to the peak of a process."""

    def so_far() -> float:
        if device != "cpu":
            return torch.cuda.max_memory_allocated() / 1e6
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

    before = so_far()
    training(WORKLOADS[name], is_exact, device)
    return so_far() - before


def in_new_process(name: str, is_exact: bool, device: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(peak_megabytes, name, is_exact, device).result()


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*MID_SIZED, *EXAMPLES])
    parser.add_argument("--threads", type=int, nargs="+")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    counts = given.threads or ([1, 2] if given.device == "cpu" else [torch.get_num_threads()])
    # torch's convolutions on a card would otherwise not be in float32.
    torch.backends.cudnn.allow_tf32 = False
    kinds = {"plain": False, "exact": True}
    print(f"{hardware()}, {given.device}, torch {torch.__version__}\n")
    print_row("model", *(f"threads: {n}: plain ms | ratio" for n in counts), "plain MB | ratio")
    ratios: dict[int, list[float]] = {count: [] for count in counts}
    for name in given.names:
        modes = {
            mode: training(WORKLOADS[name], is_exact, given.device)
            for mode, is_exact in kinds.items()
        }
        cells = []
        for count in counts:
            torch.set_num_threads(count)
            plain, exact = alternate({mode: run for mode, (run, _) in modes.items()}, 7).values()
            cells.append(f"{plain / modes['plain'][1] * 1000:,.0f} | {exact / plain:.2f}")
            ratios[count] += [exact / plain] * (name in MID_SIZED)
        del modes
        plain, exact = (in_new_process(name, is_exact, given.device) for is_exact in kinds.values())
        print_row(name, *cells, f"{plain:,.0f} | {exact / plain:.2f}")
    if all(ratios.values()):
        means = (f" | {statistics.geometric_mean(found):.2f}" for found in ratios.values())
        print_row("geometric mean of the mid-sized", *means, " | ")


if __name__ == "__main__":
    main()
