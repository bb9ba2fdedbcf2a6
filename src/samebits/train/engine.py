"""What can run a network's steps: torch on a GPU, the compiled step, or torch on the CPU."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.data.model_inputs import Examples
from samebits.mlp import compiled
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import VALIDATION_BATCH, MLPTrainer, TorchTrainer, mlp_parameters
from samebits.nn.architecture import Architecture, BuiltIn, FromFile
from samebits.nn.seeding import CPU
from samebits.train.devices import choose_device, give_up_card
from samebits.train.file_trainer import FileTrainer
from samebits.train.group import Group
from samebits.train.sharded import ShardedTrainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Engine:
    architecture: Architecture
    device: torch.device = CPU
    is_compiled: bool = False
    step_size: int = 0  # about how many products a step has
    rows: int = 0  # of the whole training split, where a trainer is given only a few

    def trainer(
        self, recipe: Recipe, train: Examples, val: Examples, *, group: Group | None = None
    ) -> TorchTrainer:
        architecture = self.architecture
        if isinstance(architecture, FromFile):
            arguments = architecture, train, val, recipe, self.device, self.rows
            if "shards" in architecture.settings:
                return ShardedTrainer(*arguments, group=group or Group())
            return FileTrainer(*arguments)
        assert isinstance(architecture, BuiltIn)
        batch = max(min(recipe.batch_size, len(train)), min(VALIDATION_BATCH, len(val)))
        _check_memory(architecture.widths, recipe, batch, self.device)
        if self.is_compiled:
            return compiled.trainer_class()(train, val, architecture.outputs, recipe)
        return MLPTrainer(train, val, architecture.outputs, recipe, self.device)


def engines(architecture: Architecture, recipe: Recipe, device: str, rows: int) -> Iterator[Engine]:
    """Those that can train on `rows` rows here, the fastest first. The last is torch on the CPU."""
    forced = forced_engine()
    if (chosen := choose_device(device, recipe.arithmetic)) != CPU:
        yield Engine(architecture, chosen)
    if isinstance(architecture, BuiltIn) and recipe.arithmetic == "exact" and forced != "torch":
        try:
            trainer = compiled.trainer_class()
        except compiled.EditedError as error:
            log.warning("training with torch, which is slower than the compiled step: %s", error)
        except compiled.UnavailableError as error:
            _give_up_compiled(str(error))
        else:
            batch = min(rows, recipe.batch_size)
            if forced or not trainer.loses_to_torch(architecture.widths, batch):
                yield Engine(architecture, is_compiled=True)
    yield Engine(architecture)


def give_up(engine: Engine, problem: str, device: str) -> None:
    """Say that `engine` will not be used. If the user asked for it by name, that is an error."""
    if engine.is_compiled:
        _give_up_compiled(problem)
    else:
        give_up_card(device, f"{problem}.")


def forced_engine() -> str | None:
    name = os.environ.get("SAMEBITS_ENGINE") or None
    if name not in (None, "torch", "compiled"):
        raise SamebitsError(
            f"SAMEBITS_ENGINE is {name!r}. Set it to torch or compiled, or unset it."
        )
    return name


def _give_up_compiled(problem: str) -> None:
    if forced_engine():
        raise SamebitsError(f"SAMEBITS_ENGINE is compiled, but {problem}. Or unset it.") from None
    log.warning("training with torch, which is slower than the compiled step: %s", problem)


def _check_memory(
    widths: tuple[int, ...], recipe: Recipe, batch: int, device: torch.device
) -> None:
    count, fix = mlp_parameters(widths), "Lower train.hidden or train.batch_size."
    # Bytes a weight: itself, its gradient and optimizer state, and float64 copies in `exact`.
    each = 24 + 16 * (recipe.arithmetic == "exact") + 12 * (recipe.optimizer == "adamw")
    what = f"a model of {count:,} weights"
    on_gpu = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else None
    require_memory(each * count + 24 * batch * sum(widths), what, fix, on_gpu)
    require_memory(24 * count, what, fix)  # it is initialised on the host
