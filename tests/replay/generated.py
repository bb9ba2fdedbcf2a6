"""Generated models, pure and impure, each trained with replay and without.

python -m tests.replay.generated EXAMPLES. It needs only torch, numpy, llvmlite and Hypothesis.
"""

import logging
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from unittest.mock import patch

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

from samebits import digest
from samebits.nn.model_file import ModelFile
from samebits.pipeline.train import loop
from tests.support.training import RECIPE, trainer_of

SOURCE = """\
import functools, itertools, math, os, random, time
import numpy as np
import torch
from torch import nn
from torch.nn import functional as f

COUNT, SEEN, TICKS, AT = 0, [], itertools.count(), {at}
{above}

class Net(nn.Module):
    calls = 0

    def __init__(self, inputs, outputs, width={width}):
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.other, self.batch = nn.Linear(width, width), nn.BatchNorm1d(width)
        self.embed, self.cell = nn.Embedding(4, width), nn.GRU(1, 3, batch_first=True)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(width))
        self.n, self.mean.n, self.log, self.scale = 0, 0, {{}}, 1.0
        self.generator = {generator}

    def forward(self, x):
        x = self.first(x.flatten(1))
        self.steps.add_(self.training)
{body}
        return self.last(x)
{methods}

def build(inputs, outputs):
    return Net(math.prod(inputs), outputs)
"""
PURE = [
    "x = x.relu()",
    "x = f.gelu(x) + x.tanh()",
    "x = f.dropout(x, 0.7, self.training)",
    "x = self.other(f.leaky_relu(x))",
    "x = self.batch(x)",
    "x = f.layer_norm(x, x.shape[1:])",
    "x = x + torch.randn_like(x) * 0.1 * self.training",
    "x = x * x.softmax(1) + x.amax(1, keepdim=True)",
    "x = torch.cat([x[:, 1:], x[:, :1] * 2], 1).flip(1)",
    "x = torch.stack([x, x.sigmoid()], -1).mean(2)",
    "x = x + self.embed((x[:, 0] > 0).long() + self.steps % 3)",
    "x = x + self.cell(x[:, :3, None])[0][:, -1, :1]",
    "x = f.conv1d(x[:, None], self.other.weight[None, :1, :3], padding=1)[:, 0]",
    "x = f.scaled_dot_product_attention(*[x[..., None]] * 3, None, 0.2 * self.training)[..., 0]",
    "x = x * torch.arange(x.shape[1]).cos() + torch.ones(len(x), 1).cumsum(0) * 0",
    "x = torch.where(self.steps > AT, x * 2, x)",
    "x = x.clone(); x[:, 0] = 0.5; x[:, 1:] += x[:, :-1]",
    "x = x + x.sort(1).values * 0.5",
    "x = x - self.mean.lerp_(x.detach().mean(0), 0.1 * self.training).clone()",
    "x = x.double().square().add(1).log().float()",
    "x = x.to(torch.bfloat16).float()",
    "x = x * torch.randint(1, 3, x.shape) * torch.rand(()) if self.training else x",
]
# Each does something else from about step AT on, or on one step alone, or on a rare one.
IMPURE = {
    "an attribute": "self.n += 1; x = x * (1 + (self.n > AT))",
    "a class's attribute": "type(self).calls += 1; x = x * (1 + (Net.calls == AT))",
    "a global": "global COUNT; COUNT += 1; x = x * (1 + (COUNT > AT))",
    "a list": "SEEN.append(0); x = x * (1 + (len(SEEN) > AT))",
    "a dict": "self.log[len(self.log)] = 0; x = x * (1 + (AT in self.log))",
    "an iterator": "x = x * (1 + (next(TICKS) > AT))",
    "a closure": "x = x * (1 + (tick() > AT))",
    "a default": "x = x * (1 + (noted() > AT))",
    "a function's attribute": "noted.n += 1; x = x * (1 + (noted.n > AT))",
    "a tensor's attribute": "self.mean.n += 1; x = x * (1 + (self.mean.n > AT))",
    "an attribute of torch's": "nn.GRU.n += 1; x = x * (1 + (nn.GRU.n > AT))",
    "a module's attribute": "math.n += 1; x = x * (1 + (math.n > AT))",
    "the environment": "os.environ['N'] += 'n'; x = x * (1 + (len(os.environ['N']) > AT))",
    "a replaced buffer": "self.mean = self.mean + 1; x = x * (1 + (self.mean > AT))",
    "bool": "x = x * 2 if self.steps > AT else x",
    "item": "x = x * (1 + (self.steps.item() > AT))",
    "tolist": "x = x * (1 + (self.steps.tolist() > AT))",
    "numpy": "x = x * (1 + int(self.steps.numpy() > AT))",
    "text": "x = x * (1 + (str(self.steps) == f'tensor({AT})'))",
    "a list of tensors": "x = x * torch.tensor([(self.steps > AT) + 1.0])",
    "a list of integers": "x = x * torch.tensor([(self.steps > AT) + 1])",
    "an index": "x = x.roll(self.steps // AT, 1)",
    "equal": "x = x * (1 + torch.equal(self.steps // AT, self.steps * 0))",
    "a shape from values": "x = x * (1 + len((self.steps[None] > AT).nonzero()))",
    "a mask": "x = x * (1 + len(self.mean[self.mean + self.steps > AT]))",
    "a split": "x = x * (1 + len(self.mean.tensor_split(self.steps[None] // AT)[0]))",
    "a version": "x = x * (1 + (self.steps._version > AT))",
    "getattr": "x = x * (1 + (getattr(self.steps, '_ver' + 'sion') > AT))",
    "Python's generator": "x = x * (1 + (random.random() < 0.1))",
    "an import": "import random as r; x = x * (1 + (r.random() < 0.1))",
    "numpy's generator": "x = x * (1 + (np.random.rand() < 0.1))",
    "torch's generator": "x = x * 2 if torch.rand(()) < 0.1 else x",
    "the seed": "x = x * (1 + (torch.initial_seed() % 10 == 0))",
    "a generator of its own": "x = x * torch.rand(1, generator=self.generator)",
    "a patch of torch": "x = Patched()(x)",
    "a hook in the backward pass": "x.requires_grad and x.register_hook(scaled)",
}
# These change between steps, where a replay does not run, and so may be replayed for a while.
BETWEEN_STEPS = {
    "validation": "self.n += not self.training; x = x * (1 + (self.n > AT // 5))",
    "train()": "x = x * self.scale",
    "the schedule": "x = x * SCALE[0]",
    "a metaclass": "x = x * Held.factor",
    "a function of torch's": "x = Hardened()(x)",
    "the short batch": "self.n += len(x) == 6; x = x * (1 + (self.n > AT // 5))",
}
ABOVE = """
SCALE = [1.0]
nn.GRU.n, math.n, os.environ["N"] = 0, 0, ""

def counter(n=0):
    def tick():
        nonlocal n
        n += 1
        return n
    return tick

def noted(calls=[]):
    calls.append(0)
    return len(calls)

def scaled(gradient):
    return gradient * (1 + (noted() > AT))

class Holding(type):
    factor = 1.0

class Held(metaclass=Holding):
    pass

Hardened = nn.Hardswish
tick, noted.n, Patched = counter(), 0, nn.Softshrink
"""
SCHEDULE = """
def schedule(step, steps):
    SCALE[0] = Holding.factor = 1.0 + (step > AT)
    f.hardswish = f.silu if step > AT else f.mish
    return 1.0
"""
PATCH = "Patched.forward = lambda self, x: x * (1 + (next(TICKS) > AT))"
TRAIN = "def train(self, mode=True):\n    self.scale += mode\n    return super().train(mode)"


def model(lines, at=17, width=5, more=""):
    body = "\n".join(lines)
    is_scheduled = any(name in body for name in ("SCALE", "Held", "Hardened"))
    above = [ABOVE, more, SCHEDULE * is_scheduled, PATCH * ("Patched" in body)]
    source = SOURCE.format(
        at=at,
        width=width,
        above="\n".join(above),
        body=indent(body, " " * 8),
        methods=indent(TRAIN * ("self.scale" in body), " " * 4),
        generator="torch.Generator()" if "generator" in body else None,
    )
    return ModelFile(Path("generated.py"), source)


def replayed_steps(code, task="classify", shards=1, **changes):
    """How many there were, once it is shown that they change nothing."""
    recipe, found = replace(RECIPE, **{"epochs": 6, "lr": 0.003} | changes), []
    for engine in ("torch", ""):
        with (
            patch.dict(os.environ, SAMEBITS_ENGINE=engine),
            patch.object(nn.Softshrink, "forward", nn.Softshrink.forward),
            patch.object(nn.functional, "hardswish", nn.functional.hardswish),
            patch.object(nn.GRU, "n", 0, create=True),
            patch.object(math, "n", 0, create=True),
        ):
            trainer = trainer_of(code, recipe, task, shards=shards)
            found.append((loop.train(trainer).history, digest(trainer.state())))
    assert found[0] == found[1]
    return trainer.replay.replayed


CASES = {
    "pure": st.lists(st.sampled_from(PURE), min_size=1, max_size=3),
    "impure": st.none() | st.sampled_from([*IMPURE.values(), *BETWEEN_STEPS.values()]),
    "at": st.integers(4, 28),
    "width": st.sampled_from([3, 16, 70, 260]),
    "task": st.sampled_from(["classify", "regress", "images"]),
    "optimizer": st.sampled_from(["sgd", "adamw"]),
    "shards": st.sampled_from([1, 1, 1, 2]),
}


def check(pure, impure, at, width, task, optimizer, shards):
    code = model([impure, *pure] if impure else pure, at, width)
    shift = int(task == "images")
    count = replayed_steps(code, task, shards, optimizer=optimizer, shift=shift, lr=1e-4)
    assert impure or count >= 20


if __name__ == "__main__":
    logging.disable()  # each model leaves some of its layers unused
    limits = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    settings(max_examples=int(sys.argv[1]), derandomize=True, **limits)(given(**CASES)(check))()
    print(f"ok: {sys.argv[1]} generated models give the same bits with replay and without")
