"""Before training, check that the model is deterministic and can be saved, and choose the device.

The CPU is the reference. It takes a few steps, and a card must then repeat their bits.
"""

import logging
import math
import warnings
from dataclasses import dataclass
from itertools import pairwise

import torch

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.base.spelling import setting
from samebits.data.model_inputs import Examples
from samebits.mode import digest
from samebits.mode.replay import Recordings, can_replay
from samebits.nn.architecture import Architecture
from samebits.nn.batches import example_loader
from samebits.nn.hooks import ignored_methods
from samebits.nn.seeding import CPU
from samebits.nn.signature import Signature
from samebits.nn.weights import check_round_trip
from samebits.pipeline.train.config import Config
from samebits.pipeline.train.devices import (
    choose_device,
    describe_device,
    fall_back_to_cpu,
    first_sentence,
    threads_for,
)
from samebits.pipeline.train.group import Group
from samebits.pipeline.train.trainer import Trainer

log = logging.getLogger(__name__)

_FEW_ROWS = 8


@dataclass(frozen=True)
class Plan:
    device: torch.device
    step_size: int  # about how many products a step has
    can_share_process: bool  # whether such networks may train side by side, in threads
    recordings: Recordings


def preflight(
    config: Config, train: Examples, val: Examples, group: Group, networks: int = 1
) -> Plan:
    """For one network, or for the first of so many `networks`."""
    architecture, recipe = config.architecture, config.recipe
    device, is_exact = choose_device(config.device, recipe.arithmetic), recipe.arithmetic == "exact"
    if device == CPU or not is_exact:
        sample, epochs = [train.take(slice(_FEW_ROWS))] * 2, 1
    else:  # a full batch and the short last one
        rows = recipe.batch_size + len(train) % recipe.batch_size
        sample, epochs = [train.take(slice(rows)), val.take(slice(recipe.batch_size))], 2

    def new_trainer(device: torch.device) -> Trainer:
        return Trainer(architecture, recipe, sample[0], sample[1], device, rows=len(train))

    def problem_of_card() -> str | None:
        name = f"the {describe_device(device)}"
        try:
            found = _first_steps(new_trainer(device), epochs)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, SamebitsError) as error:
            return f"the first steps failed on {name}: {first_sentence(error)}"
        if found != expected:
            return f"the first steps gave other bits on {name} than on the CPU"
        log.info("checked %s: its first steps give the CPU's bits", name)
        return None

    _check_memory(architecture.widths, min(recipe.batch_size, len(train)), networks)
    with architecture.code.report_errors():
        trainer = new_trainer(CPU)
        weights = sum(parameter.numel() for parameter in trainer.model.parameters())
        # A convolution uses each weight at every pixel.
        uses = 1 if architecture.widths else math.prod(architecture.inputs[1:])
        with threads_for(step_size := weights * uses * recipe.batch_size):
            expected = _first_steps(trainer, epochs)
            if is_exact and (device == CPU or (problem := problem_of_card())):
                if _first_steps(new_trainer(CPU), epochs) != expected:
                    raise SamebitsError(
                        f"two runs of {architecture.code.shown} gave different weights. Look for a "
                        "generator with no seed, such as np.random.default_rng(), or for the time."
                    )
                if device != CPU:
                    fall_back_to_cpu(config.device, f"{problem}. Please report it.")
                    device = CPU
            check_round_trip(architecture, trainer.model)
            _warn_if_rows_interact(architecture, trainer.model)
            _warn_of_mistakes(trainer, sample[0])
            log.info(
                "training %s (%s weights), %s, on %s, torch %s",
                *("-".join(map(str, architecture.widths)) or architecture.name, f"{weights:,}"),
                *(recipe.arithmetic, describe_device(device), torch.__version__),
            )
    group.use_cards(device)
    is_alone = is_exact and device == CPU and group.size == 1
    return Plan(
        device,
        step_size,
        is_alone and can_replay((trainer.model, trainer.built.hooks)),
        Recordings(),
    )


def _check_memory(widths: tuple[int, ...], batch: int, networks: int) -> None:
    """The MLP's size is known before it is built."""
    count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
    # A weight has a gradient, the optimizer's state, and copies to check, keep and save.
    size = 40 * count + 24 * batch * sum(widths)
    require_memory(
        size,
        f"a model of {count:,} weights",
        f"Lower {setting('train.hidden')} or {setting('train.batch_size')}.",
    )
    fix = f"Lower {setting('train.hidden')} or {setting('train.members')}."
    require_memory(12 * networks * count, f"an ensemble of {networks}", fix)


def _first_steps(trainer: Trainer, epochs: int) -> list[str]:
    """Digests of all that training carries forward."""
    found, diverged = [], ["diverged"]  # NaNs spread in no one way, and the loop will stop the run
    for epoch in range(epochs):
        loss = trainer.epoch(min(epoch, trainer.recipe.epochs - 1))["train_loss"]
        if not (math.isfinite(loss) and trainer.weights.isfinite().all()):
            return diverged
        found.append(digest({"loss": loss, **trainer.state()}))
    scores = trainer.validate()
    return [*found, repr(scores)] if math.isfinite(scores.get("val_loss", 0)) else diverged


@torch.no_grad()
def _warn_of_mistakes(trainer: Trainer, few: Examples) -> None:
    architecture, hooks = trainer.architecture, trainer.built.hooks
    for notice in ignored_methods(architecture.code, trainer.model):
        log.warning("%s", notice)
    if trainer.optimizer.left_out:
        names = ", ".join(trainer.optimizer.left_out[:6])
        log.warning("the optimizer does not hold %s, which will not be trained", names)
    x, y, *_ = next(iter(example_loader(few, _FEW_ROWS)))
    outputs = architecture.predict(trainer.model, x)
    trials = {
        "encode": (trainer.model, x),
        "metrics": (outputs if few.classifies else outputs.view_as(y), y),
    }
    for name in sorted(trials.keys() & hooks.keys()):
        try:
            with architecture.running(name), warnings.catch_warnings(action="ignore"):
                hooks[name](*trials[name])
        except SamebitsError as error:  # it may only need more rows
            log.warning("`%s` failed on a few rows, and may stop evaluate: %s", name, error)


@torch.no_grad()
def _warn_if_rows_interact(architecture: Architecture, network: torch.nn.Module) -> None:
    x, arithmetic = architecture.sample(), architecture.settings["arithmetic"]
    together = architecture.predict(network, x)[len(x) // 2 :]
    apart = architecture.predict(network, x[len(x) // 2 :])
    if not Signature.of(together).matches(Signature.of(apart), arithmetic):
        log.warning(
            "in %s, a row's prediction depends on the other rows of its batch, or on its place "
            "there. If that is not meant, look for a missing batch_first=True, a sum over "
            "dimension 0, or random draws in evaluation mode.",
            architecture.code.shown,
        )
