"""Warn of what is allowed in a model, and seldom meant."""

import logging
import warnings

import torch

from samebits.base.errors import SamebitsError
from samebits.data.model_inputs import Examples
from samebits.nn.architecture import Architecture
from samebits.nn.batches import example_loader
from samebits.nn.hooks import ignored_methods
from samebits.nn.signature import Signature
from samebits.pipeline.train.trainer import Trainer

log = logging.getLogger(__name__)

FEW_ROWS = 8


@torch.no_grad()
def warn_of_mistakes(trainer: Trainer, few: Examples) -> None:
    architecture, hooks = trainer.architecture, trainer.built.hooks
    _warn_if_rows_interact(architecture, trainer.model)
    for notice in ignored_methods(architecture.code, trainer.model):
        log.warning("%s", notice)
    if trainer.optimizer.left_out:
        names = ", ".join(trainer.optimizer.left_out[:6])
        log.warning("the optimizer does not hold %s, which will not be trained", names)
    x, y, *_ = next(iter(example_loader(few, FEW_ROWS)))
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
