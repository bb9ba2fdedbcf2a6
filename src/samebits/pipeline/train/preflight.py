"""Before training, check that the model is deterministic and can be saved, and choose the device.

The CPU is the reference. It takes a few steps, and a card must then repeat their bits.
"""

import logging
import math
from dataclasses import dataclass

import torch

from samebits.base.errors import SamebitsError
from samebits.data.model_inputs import Examples
from samebits.mode import digest
from samebits.mode.replay import Recordings, can_replay
from samebits.nn.seeding import CPU
from samebits.nn.weights import check_round_trip
from samebits.pipeline.train.devices import (
    choose_device,
    describe_device,
    fall_back_to_cpu,
    first_sentence,
    require_room_for_mlp,
    threads_for,
)
from samebits.pipeline.train.group import Group
from samebits.pipeline.train.model_warnings import FEW_ROWS, warn_of_mistakes
from samebits.pipeline.train.resolve_settings import Config
from samebits.pipeline.train.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    device: torch.device
    step_size: int  # about how many products a step has
    can_share_process: bool  # whether such networks may train side by side, in threads
    recordings: Recordings


def preflight(
    config: Config, train: Examples, val: Examples, group: Group, networks: int = 1
) -> Plan:
    """Return how to train one network, or each of an ensemble's `networks` given its first."""
    architecture, recipe = config.architecture, config.recipe
    device, is_exact = choose_device(config.device, recipe.arithmetic), recipe.arithmetic == "exact"
    if device == CPU or not is_exact:
        sample, epochs = [train.take(slice(FEW_ROWS))] * 2, 1
    else:  # a full batch and the short last one
        rows = recipe.batch_size + len(train) % recipe.batch_size
        sample, epochs = [train.take(slice(rows)), val.take(slice(recipe.batch_size))], 2

    def new_trainer(device: torch.device) -> Trainer:
        return Trainer(architecture, recipe, sample[0], sample[1], device, rows=len(train))

    def try_card() -> str | None:
        name = f"the {describe_device(device)}"
        try:
            found = _digest_first_steps(new_trainer(device), epochs)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, SamebitsError) as error:
            return f"the first steps failed on {name}: {first_sentence(error)}"
        if found != expected:
            return f"the first steps gave other bits on {name} than on the CPU"
        log.info("checked %s: its first steps give the CPU's bits", name)
        return None

    require_room_for_mlp(architecture.widths, min(recipe.batch_size, len(train)), networks)
    with architecture.code.report_errors():
        trainer = new_trainer(CPU)
        weights = sum(parameter.numel() for parameter in trainer.model.parameters())
        # A convolution uses each weight at every pixel.
        uses = 1 if architecture.widths else math.prod(architecture.inputs[1:])
        with threads_for(step_size := weights * uses * recipe.batch_size):
            expected = _digest_first_steps(trainer, epochs)
            problem = try_card() if is_exact and device != CPU else None
            if is_exact and (device == CPU or problem):
                if _digest_first_steps(new_trainer(CPU), epochs) != expected:
                    raise SamebitsError(
                        f"two runs of {architecture.code.shown} gave different weights. Look for a "
                        "generator with no seed, such as np.random.default_rng(), or for the time."
                    )
                if device != CPU:
                    fall_back_to_cpu(config.device, f"{problem}. Please report it.")
                    device = CPU
            check_round_trip(architecture, trainer.model)
            warn_of_mistakes(trainer, sample[0])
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


def _digest_first_steps(trainer: Trainer, epochs: int) -> list[str]:
    """Train for a few epochs, and return digests of all that training carries forward."""
    found, diverged = [], ["diverged"]  # NaNs spread in no one way, and the loop will stop the run
    for epoch in range(epochs):
        loss = trainer.epoch(min(epoch, trainer.recipe.epochs - 1))["train_loss"]
        if not (math.isfinite(loss) and trainer.weights.isfinite().all()):
            return diverged
        found.append(digest({"loss": loss, **trainer.state()}))
    scores = trainer.validate()
    return [*found, repr(scores)] if math.isfinite(scores.get("val_loss", 0)) else diverged
