"""Before training, check that the model is deterministic and can be saved, and choose an engine.

Torch on the CPU is the reference. It takes a few steps, and the engine must then repeat their bits.
"""

import logging
import math
import warnings
from dataclasses import replace

import torch

from samebits.base.errors import SamebitsError
from samebits.data.model_inputs import Examples
from samebits.mlp.graph import WARM_UP_STEPS
from samebits.mlp.guard import strict
from samebits.mlp.trainer import MLPTrainer
from samebits.mode import digest
from samebits.nn.architecture import Architecture, BuiltIn
from samebits.nn.batches import example_loader
from samebits.nn.hooks import ignored_methods
from samebits.nn.signature import Signature
from samebits.nn.weights import rebuilt
from samebits.train.config import Config
from samebits.train.devices import describe_device, first_sentence, threads_for
from samebits.train.engine import Engine, engines, give_up
from samebits.train.file_trainer import FileTrainer
from samebits.train.loop import Trainer
from samebits.train.own_optimizer import OwnOptimizer

log = logging.getLogger(__name__)

_FEW_ROWS = 8


def preflight(config: Config, train: Examples, val: Examples) -> Engine:
    """The fastest engine that gives the reference's bits."""
    architecture, recipe = config.architecture, config.recipe
    reference, is_exact = Engine(architecture), recipe.arithmetic == "exact"
    candidates = engines(architecture, recipe, config.device, len(train))
    engine = next(candidates)
    if engine == reference or not is_exact:
        sample, epochs = [train.take(slice(_FEW_ROWS))] * 2, 1
    else:  # a full batch and the short last one, until a GPU has replayed the graph of each
        rows = recipe.batch_size + len(train) % recipe.batch_size
        sample = [train.take(slice(rows)), val.take(slice(recipe.batch_size))]
        epochs = 2 if engine.is_compiled else WARM_UP_STEPS + 2

    def problem_of(tried: Engine) -> str | None:
        name = "the compiled step" if tried.is_compiled else f"the {describe_device(tried.device)}"
        try:
            found = _first_steps(replace(tried, rows=len(train)).trainer(recipe, *sample), epochs)
        except (RuntimeError, SamebitsError) as error:
            if tried == reference or isinstance(error, torch.OutOfMemoryError):
                raise
            return f"the first steps failed on {name}: {first_sentence(error)}"
        if found != expected:
            return f"the first steps gave other bits on {name} than in torch on the CPU"
        if tried.device.type == "cuda":
            log.info("checked %s: its first steps give the CPU's bits", name)
        return None

    with architecture.code.explained():
        trainer = replace(reference, rows=len(train)).trainer(recipe, *sample)
        weights = sum(parameter.numel() for parameter in trainer.model.parameters())
        # A convolution uses each weight at every pixel.
        uses = 1 if isinstance(architecture, BuiltIn) else math.prod(architecture.inputs[1:])
        with threads_for(step_size := weights * uses * recipe.batch_size):
            expected = _first_steps(trainer, epochs)
            if is_exact and isinstance(trainer, MLPTrainer):
                _refuse_unsafe_operations(architecture, trainer)
            while is_exact and (problem := problem_of(engine)):
                if engine == reference or problem_of(reference):
                    raise SamebitsError(
                        f"two runs of {architecture.code.shown} gave different weights. Look for a "
                        "generator with no seed, such as np.random.default_rng(), or for the time."
                    )
                give_up(engine, f"{problem}. Please report it", config.device)
                engine = next(candidates)
            rebuilt(architecture, trainer.model)
            _warn_if_rows_interact(architecture, trainer.model)
            if isinstance(trainer, FileTrainer):
                _warn_of_mistakes(trainer, sample[0])
            log.info(
                "training %s (%s weights), %s, on %s, torch %s, engine: %s",
                *(architecture.name, f"{weights:,}", recipe.arithmetic),
                *(describe_device(engine.device), torch.__version__),
                "compiled" if engine.is_compiled else "torch",
            )
    return replace(engine, step_size=step_size)


def _first_steps(trainer: Trainer, epochs: int) -> list[str]:
    """Digests of all that training carries forward."""
    found, diverged = [], ["diverged"]  # NaNs spread in no one way, and the loop will stop the run
    for epoch in range(epochs):
        loss = trainer.epoch(min(epoch, trainer.recipe.epochs - 1))
        if not (loss.isfinite() and trainer.weights.isfinite().all()):
            return diverged
        found.append(digest({"loss": loss, **trainer.state()}))
    scores = trainer.validate()
    return [*found, repr(scores)] if all(map(math.isfinite, scores.values())) else diverged


def _refuse_unsafe_operations(architecture: Architecture, trainer: MLPTrainer) -> None:
    """The built-in MLP runs outside the exact mode, so an edit to it is checked here."""
    x, *others = next(trainer.steps(0))
    with strict():
        architecture.build()
        trainer.model.train()
        trainer.gradients(x, *others)
        trainer.model.eval()(x)


@torch.no_grad()
def _warn_of_mistakes(trainer: FileTrainer, few: Examples) -> None:
    architecture, hooks = trainer.architecture, trainer.built.hooks
    for notice in ignored_methods(architecture.code, trainer.model):
        log.warning("%s", notice)
    if isinstance(trainer.optimizer, OwnOptimizer) and trainer.optimizer.left_out:
        names = ", ".join(trainer.optimizer.left_out[:6])
        log.warning("the optimizer does not hold %s, which will not be trained", names)
    x, y = next(iter(example_loader(few, _FEW_ROWS)))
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
