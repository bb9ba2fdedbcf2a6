"""The property that both engines give the same bits. As a script, it checks it on this machine.

Usage: python -m tests.compiled.agreement EXAMPLES. Needs only torch, numpy, numba and Hypothesis.
"""

import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from samebits.data.model_inputs import Examples, PixelScale
from samebits.mlp.compiled import network, target
from samebits.mlp.compiled.trainer import CompiledTrainer
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import MLPTrainer
from samebits.nn.seeding import CPU

# On both sides of each vector's width, each block's depth, and each step in a grid's bits.
SIZES = st.sampled_from(
    [1, 2, 3, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96, 97, 128, 129, 200, 257]
)


@dataclass(frozen=True)
class Case:
    recipe: Recipe
    task: str = "classify"
    shape: tuple[int, ...] = (9,)
    has_pixels: bool = False
    outputs: int = 3
    rows: int = 70
    val_rows: int = 20
    zeros: float = 0.5
    scale: float = 1.0

    def examples(self, rows, seed):
        random = np.random.default_rng([seed, self.recipe.seed])
        shape, pixels = (rows, *self.shape), None
        if self.has_pixels:
            x, channels = random.integers(256, size=shape, dtype=np.uint8), shape[1]
            mean = tuple(np.linspace(0.2, 0.6, channels) * (self.recipe.seed % 2))
            pixels = PixelScale(255, mean, tuple(np.linspace(0.3, 1, channels)))
        else:  # over many binades, so that the grids drop some values and round most
            x = (random.standard_normal(shape) ** 5 * self.scale / 30).astype(np.float32)
        x *= random.random(shape) >= self.zeros
        y = {
            "classify": random.integers(self.outputs, size=rows),
            "regress": random.standard_normal((rows, self.outputs), np.float32),
            "reconstruct": None,
        }[self.task]
        return Examples(x, y, pixels)

    def arguments(self):
        outputs = int(np.prod(self.shape)) if self.task == "reconstruct" else self.outputs
        return self.examples(self.rows, 0), self.examples(self.val_rows, 1), outputs, self.recipe

    def on_torch(self):
        return MLPTrainer(*self.arguments(), CPU)

    def compiled(self):
        return CompiledTrainer(*self.arguments())


@st.composite
def cases(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    hidden, batch = tuple(draw(st.lists(SIZES, max_size=3))), draw(SIZES)
    is_image = draw(st.booleans())
    sides = st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9))
    recipe = Recipe(
        hidden,
        tuple(one_of(0.0, 1e-6, 0.2, 0.5, 0.9) for _ in range(len(hidden) + 1)),
        one_of("sgd", "adamw"),
        lr=one_of(0.001, 0.03),
        batch_size=batch,
        epochs=2,
        momentum=one_of(0.9, 0.0, 0.3),
        weight_decay=one_of(0.0, 0.07),
        label_smoothing=one_of(0.0, 0.1),
        shift=one_of(0, 1, 11) if is_image else 0,
        schedule=one_of("constant", "cosine", "linear"),
        seed=draw(st.integers(0, 2**32)),
    )
    outputs = draw(SIZES)
    weights = one_of((), tuple(np.geomspace(0.03, 11, outputs).tolist()))
    task = one_of("classify", "regress", "reconstruct")
    return Case(
        replace(recipe, loss_weights=weights if task == "classify" else ()),
        task=task,
        shape=draw(sides) if is_image else (draw(SIZES),),
        has_pixels=is_image and one_of(True, True, False),
        outputs=outputs,
        rows=max(1, one_of(2, 1, 0) * batch + draw(st.integers(0, batch - 1))),
        val_rows=one_of(7, 0, 1, 150),
        zeros=one_of(0.0, 0.3, 0.85, 0.99, 1.0),
        scale=one_of(1.0, 1.0, 300.0, 1e-20, 1e-41),
    )


@contextmanager
def threads(count):
    """That many, however small the step."""
    with (
        patch.object(torch, "get_num_threads", lambda: count),
        patch.object(network, "_PRODUCTS_A_THREAD", 1),
    ):
        yield


def outcome(trainer):
    """Every number of every epoch, up to the one in which the training loop would give up."""
    found = []
    for epoch in range(trainer.recipe.epochs):
        numbers = {"loss": trainer.epoch(epoch), **trainer.validate(), **trainer.state()}
        arrays = {name: np.asarray(values) + 0 for name, values in numbers.items()}
        watched = [arrays.get(name, 0) for name in ("loss", "val_loss", "weights")]
        if not all(np.isfinite(values).all() for values in watched):
            return [*found, "diverged"]
        found.append({name: values.tobytes() for name, values in arrays.items()})
    return found


def check(case, thread_counts=(1, 2, 5)):
    expected = outcome(case.on_torch())
    for count in thread_counts:
        with threads(count):
            assert outcome(case.compiled()) == expected, f"with {count} threads"


if __name__ == "__main__":
    examples = int(sys.argv[1])
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    settings(max_examples=examples, derandomize=True, **quiet)(given(cases())(lambda c: check(c)))()
    print(f"ok: {examples} cases agree on {target.TRIPLE}, {target.CPU}, {target.LANES} lanes")
