"""The checks of scripts/check-gpu. Each raises if it fails, and may return a remark."""

import os
import subprocess
import warnings
from dataclasses import replace
from functools import partial

import torch
from torch.nn import functional as f

from benchmarks import contenders, models
from benchmarks.measuring import alternate
from benchmarks.training import warmed
from benchmarks.workloads import Workload
from samebits import digest, exact
from samebits.pipeline.train.trainer import Trainer
from samebits.verify.check import verify
from tests.card.cases import GROUPS
from tests.support.torchrun import LOOPBACK, torchrun
from tests.support.training import file_trainer

CARD, CPU = torch.device("cuda"), torch.device("cpu")
LEAST_GAIN, MOST_COST = 10, 2  # the MLP against the usual loop; other models against torch


def mnist(rows, is_small):
    work = contenders.mnist(150 if is_small else rows)
    small = replace(work, hidden=(8,), recipe=replace(work.recipe, batch_size=32))
    return small if is_small else work


def replayed_mlp(is_small):
    work, found = mnist(3000, is_small), []
    for device in (CPU, CARD):
        trainer = Trainer(work.architecture("exact"), work.recipe, work.data, work.val, device)
        scores = [(trainer.epoch(number), trainer.validate()) for number in range(5)]
        found.append(digest({"scores": scores, **trainer.state()})[:16])
    assert found[0] == found[1], f"{found[1]} on the card, and {found[0]} on the CPU"
    assert trainer.replay.replayed, "it gives the CPU's bits, but no step was replayed"
    waits = count_waits(partial(trainer.epoch, 5))
    assert waits == 1, f"it gives the CPU's bits, but an epoch waits {waits} times"
    return f"{found[0]} on both, with {trainer.replay.replayed} steps replayed"


def count_waits(work):
    with warnings.catch_warnings(record=True, action="always") as said:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing CUDA operation" in str(x.message) for x in said)


def mlp_speed(is_small):
    work = mnist(50_000, is_small)
    loops = {"usual": contenders.usual, "tuned": contenders.tuned, "exact": contenders.samebits}
    epochs = {name: warmed(make(work, CARD), CARD) for name, make in loops.items()}
    usual, tuned, ours = alternate(epochs, 1 if is_small else 3).values()
    remark = (
        f"{ours:.3f} s an epoch: {usual / ours:.1f} times as fast as the usual loop "
        f"(aim: {LEAST_GAIN}), and {tuned / ours:.1f} times the tuned one"
    )
    assert is_small or usual >= LEAST_GAIN * ours, remark
    return remark


def tiny():
    model, x = torch.nn.Conv2d(1, 2, 3), torch.randn(2, 1, 6, 6)
    return Workload(model, lambda: model(x).square().mean())


def model_speed(name):
    torch.backends.cudnn.allow_tf32 = False
    build = tiny if name == "tiny" else models.WORKLOADS[name]
    steps = {str(on): models.training(build, on, "cuda") for on in (False, True)}
    plain, ours = alternate({key: run for key, (run, _) in steps.items()}, 3).values()
    remark = f"{ours / plain:.2f} times torch's {plain / steps['False'][1] * 1000:.1f} ms a step"
    assert build is tiny or ours <= MOST_COST * plain, f"{remark} (aim: {MOST_COST})"
    return remark


def same_bits(compute):
    assert compute("cuda") == compute("cpu"), "other bits than on the CPU"


def step_without_waiting():
    def step():
        f.cross_entropy(model(x), y).backward()
        optimizer.step()

    with exact():
        model = file_trainer("transformer", "cpu").architecture.build().to(CARD)
        optimizer = torch.optim.AdamW(model.parameters())
        x, y = torch.randn(16, 2, 5, 6, device=CARD), torch.randint(3, (16,), device=CARD)
        waits = [count_waits(step) for _ in range(3)][-1]  # the first compile and check kernels
    assert not waits, f"it waits {waits} times"


def several_processes():
    """With one card, two processes share it through gloo. With more, each has its own, and NCCL."""
    count = str(min(5, max(2, torch.cuda.device_count())))
    command = [*torchrun(count), "-m", "tests.train.on_processes", "cuda"]
    subprocess.run(command, env=os.environ | LOOPBACK, check=True)
    return f"{count} give the bits of one on the CPU"


def of_groups(names):
    return [
        (group, name, partial(same_bits, compute))
        for group in names
        for name, compute in GROUPS[group].items()
    ]


def checks(part, is_small):
    """Each with its group and its name."""
    if part == "the MLP":
        return [("the MLP as a CUDA graph", "", partial(replayed_mlp, is_small))]
    if part == "its speed":
        return [("the MLP's speed", "", partial(mlp_speed, is_small))]
    if part == "operations":
        groups = [name for name in GROUPS if name != "model files"]
        return [("samebits verify", "", verify), *of_groups(groups)]
    if part == "models":
        return [
            *of_groups(["model files"]),
            ("a step does not wait for the card", "", step_without_waiting),
            ("several processes", "", several_processes),
        ]
    names = ["tiny"] if is_small else [*models.MID_SIZED, *models.EXAMPLES]
    return [(f"speed of {name}", "", partial(model_speed, name)) for name in names]
