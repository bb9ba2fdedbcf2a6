"""Time an epoch of each way to train, with validation.

Needs only torch, torchvision, numpy, llvmlite and tqdm. `--release` adds 0.3, and needs numba.
Usage: python -m benchmarks.training [--device cpu] [--only PART] [--release]
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from importlib.util import find_spec

import torch

import samebits
from benchmarks import contenders
from benchmarks.contenders import Epoch, Workload
from benchmarks.measuring import alternate, hardware, in_child, seconds
from samebits.base.errors import report_errors
from samebits.nn.batches import example_loader
from samebits.pipeline.train.devices import describe_device

CONTENDERS: dict[str, Callable[[Workload, torch.device], Epoch]] = {
    "usual loop": contenders.usual,
    "tuned plain loop": contenders.tuned,
    **({"scikit-learn": contenders.scikit_learn} if find_spec("sklearn") else {}),
    "native": partial(contenders.samebits, arithmetic="native"),
    "exact, not replayed": contenders.not_replayed,
    "exact": contenders.samebits,
}
WORKLOADS = {name: getattr(contenders, name) for name in ("mnist", "table", "dense", "resmlp")}


def warmed(epoch: Epoch, device: torch.device) -> Epoch:
    """`epoch` after three untimed runs, in which replay records. It waits for the GPU."""

    def finished() -> None:
        epoch()
        if device.type == "cuda":
            torch.cuda.synchronize()

    for _ in range(3):
        finished()
    return finished


def peak_heap(name: str, workload: str, rows: int, device: torch.device) -> float:
    options = ["--device", device.type, "--rows", str(rows), "--child", name, workload]
    return in_child("benchmarks.training", *options)[1]


def compare(workload: str, rows: int, rounds: int, device: torch.device, release: bool) -> None:
    work, epochs, on_card = WORKLOADS[workload](rows), {}, {}
    for name, make in CONTENDERS.items():
        if name == "scikit-learn" and work.model != "mlp":
            continue
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        epochs[name] = warmed(make(work, device), device)
        on_card[name] = (torch.cuda.max_memory_allocated() - before) / 1e6
    if release:
        epochs["release 0.3"] = warmed(contenders.release(workload, rows), device)
    times = alternate(epochs, rounds)
    if released := times.pop("release 0.3", None):
        ratio = times["exact"] / released
        print(f"\n{workload}: release 0.3 takes {released:.4f} s, and exact {ratio:.2f} times that")
    print(f"\n{work.title}; median of {rounds} epochs")
    print(f"{'':<20}{'seconds':>9}{'to tuned':>10}{'heap MB':>9}{'GPU MB':>8}")
    for name, taken in times.items():
        heap, ratio = peak_heap(name, workload, rows, device), times["tuned plain loop"] / taken
        print(f"{name:<20}{taken:>9.4f}{ratio:>10.2f}{heap:>9.0f}{on_card[name]:>8.0f}", flush=True)


def one_row(rows: int, rounds: int, device: torch.device) -> None:
    """A row times a linear layer's weights, and times a plain matrix."""

    def products(x: torch.Tensor, matrix: torch.Tensor, is_exact: bool) -> None:
        with samebits.exact() if is_exact else nullcontext():
            for _ in range(max(5, 10**9 // (8 * matrix.numel()))):
                torch.mm(x, matrix)

    print("\none row: exact's time over torch's, for a layer's weights and for a plain matrix")
    for terms, width in ((768, 768), (768, 3072), (2048, 2048), (4096, 4096), (768, 50_257)):
        x, ratios = torch.randn(1, terms, device=device), []
        for matrix in (
            torch.randn(width, terms).to(device).T,
            torch.randn(terms, width).to(device),
        ):
            both = {
                str(on): warmed(partial(products, x, matrix, on), device) for on in (False, True)
            }
            plain, exact = alternate(both, rounds).values()
            ratios.append(f"{exact / plain:.2f}")
        print(f"{terms} by {width}:", *ratios)


_TRAINING = """
import samebits, sys, torch  # in a stage's order
from benchmarks import training
epoch = training.CONTENDERS[sys.argv[1]](training.contenders.mnist(5000), torch.device("cpu"))
print(training.alternate({"": training.warmed(epoch, torch.device("cpu"))}, 5)[""])
"""


def busy(rows: int, rounds: int, device: torch.device) -> None:
    """With a process spinning on each core."""

    def timed(name: str, spinners: int) -> float:
        with ExitStack() as stack:
            for _ in range(spinners):
                spinner = stack.enter_context(
                    subprocess.Popen([sys.executable, "-c", "while 1: 0"])
                )
                stack.callback(spinner.kill)
            return float(subprocess.check_output([sys.executable, "-c", _TRAINING, name]))

    for name in ("exact", "exact, not replayed"):
        ratios = [timed(name, os.cpu_count() or 1) / timed(name, 0) for _ in range(3)]
        print(f"\n{name}: on a busy machine, {statistics.median(ratios):.1f} times as long")


def loaders(rows: int, rounds: int, device: torch.device) -> None:
    work = contenders.mnist(rows)
    theirs = contenders.usual_loader(work.data, work.recipe.batch_size)
    ours = example_loader(work.data, work.recipe.batch_size, shuffle=True, device=device)
    passes = {
        "DataLoader": lambda: deque((x.to(device) for x, _ in theirs), 0),
        "samebits": lambda: deque(ours, 0),
    }
    slow, fast = alternate({k: warmed(v, device) for k, v in passes.items()}, rounds).values()
    print(f"\nbatches: DataLoader {slow:.3f} s, ours {fast:.4f} s, {slow / fast:.0f} times")


def scaling(rows: int, rounds: int, device: torch.device) -> None:
    sizes = (rows // 10, rows // 10 * 10)
    epochs = {
        str(n): warmed(CONTENDERS["exact"](contenders.mnist(n), device), device) for n in sizes
    }
    small, large = alternate(epochs, rounds).values()
    before, after = (peak_heap("exact", "mnist", n, device) for n in sizes)
    added = (sizes[1] - sizes[0]) * 1.2 * (784 + 8) / 1e6  # validation rows included
    print(
        f"\nexact on {sizes[1]:,} rows against {sizes[0]:,}: {large / small:.1f} times the time, "
        f"{after - before:.0f} MB more heap for {added:.0f} MB more data"
    )


def fiftieth(rows: int, rounds: int, device: torch.device) -> None:
    """Late epochs slow down when values decay to denormals. Each is timed beside a new run's."""
    work = contenders.mnist(rows)
    for name in ("native", "exact"):
        old = CONTENDERS[name](work, device)
        for _ in range(49):
            old()
        ratios = [seconds(old) / seconds(CONTENDERS[name](work, device)) for _ in range(rounds)]
        print(f"\n{name}: from epoch 50 on, one takes {statistics.median(ratios):.2f} of a first")


def main() -> None:
    parts: dict[str, Callable[[int, int, torch.device], None]] = {
        "mnist": lambda rows, rounds, on: compare("mnist", rows, rounds, on, options.release),
        "table": lambda _, rounds, on: compare("table", 2000, 3 * rounds, on, options.release),
        "dense": lambda _, rounds, on: compare("dense", 1280, rounds, on, options.release),
        "resmlp": lambda _, rounds, on: compare("resmlp", 2000, rounds, on, options.release),
        "row": one_row,
        "busy": busy,
        "loaders": loaders,
        "scaling": scaling,
        "fiftieth": fiftieth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--rows", type=int, default=50_000, help="MNIST rows an epoch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--release", action="store_true", help="time release 0.3 as well")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    has_card = options.device == "auto" and torch.cuda.is_available()
    device = torch.device("cuda" if has_card else options.device.replace("auto", "cpu"))
    if options.child:
        name, workload = options.child
        epoch = CONTENDERS[name](WORKLOADS[workload](options.rows), device)
        for _ in range(3):
            epoch()
        return
    print(f"{hardware()}; {describe_device(device)}; torch {torch.__version__}")
    for part in options.only or parts:
        parts[part](options.rows, options.rounds, device)


if __name__ == "__main__":
    with report_errors():
        main()
