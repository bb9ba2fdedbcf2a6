"""From rows and settings to a trained model. The stage and the estimators both come here."""

import logging
import statistics
from typing import Any

import numpy as np

from samebits.arithmetic.portable import streams
from samebits.data.decoded import Decoded
from samebits.data.folds import deal
from samebits.data.history import History
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.nn.architecture import Architecture, BuiltIn, Ensembled, built_in_code
from samebits.nn.model_file import ModelFile
from samebits.nn.saved import SavedModel
from samebits.nn.seeding import seeded
from samebits.project.catalog import MODELS
from samebits.project.settings import Settings
from samebits.train.members import Pool, mean_history, train_members
from samebits.train.ramps import fit_ramps
from samebits.train.recipe import Recipe
from samebits.train.runner import Runner, Surroundings
from samebits.train.settings import chosen_model
from samebits.train.suiting import make_recipe

log = logging.getLogger(__name__)


def fit_model(
    decoded: Decoded,
    fitted: Preprocessing,
    rows: dict[str, np.ndarray],
    use: RowUse,
    settings: Settings,
    surroundings: Surroundings,
) -> tuple[SavedModel, History]:
    """`rows` has those of train and val."""
    code = _code(settings)
    has_own_loss = chosen_model(settings) is not None and _defines_loss(code)
    recipe = make_recipe(settings, decoded, fitted, rows, use, has_own_loss=has_own_loss)
    used = recipe.used() | {"task": fitted.task}
    design = Architecture.of(code, tuple(fitted.shape), fitted.outputs, used)
    about: dict[str, Any] = {"settings": used}
    if isinstance(design, BuiltIn):
        about["widths"] = design.widths
    if not isinstance(design, Ensembled):
        data, val = (fitted.examples(decoded, rows[name]) for name in ("train", "val"))
        runner = Runner(design, recipe, data, val, surroundings)
        network, outcome = runner.train(data, val, recipe.seed)
        log.info("kept the weights of epoch %d of %d", outcome.kept_epoch, len(outcome.history))
        about["kept_epoch"] = outcome.kept_epoch
        return SavedModel(network, fitted, about, design), outcome.history

    pooled, folds = _deal_rows(decoded, fitted, rows, use, recipe)
    pool = Pool(fitted.examples(decoded, pooled), folds)
    trained_on = pool.examples.x if recipe.members > 1 else pool.examples.x[folds < 0]
    ramps = fit_ramps(trained_on, fitted.number_inputs, recipe.bins)
    design = Ensembled(code, design.inputs, design.outputs, used, len(ramps.place))
    ensemble, outcomes = train_members(design, recipe, pool, ramps, surroundings)
    about["kept_epochs"] = [outcome.kept_epoch for outcome in outcomes.values()]
    about["kept_epoch"] = statistics.median_low(about["kept_epochs"])
    log.info("kept the weights of epochs %s", ", ".join(map(str, about["kept_epochs"])))
    held_out = None
    if use.pool and recipe.members > 1:
        held_out = folds[np.searchsorted(pooled, rows["val"])]
    return SavedModel(ensemble, fitted, about, design, held_out), mean_history(outcomes)


def _deal_rows(
    decoded: Decoded,
    fitted: Preprocessing,
    rows: dict[str, np.ndarray],
    use: RowUse,
    recipe: Recipe,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a `Pool`, and their folds. A lone member holds out the val rows."""
    if recipe.members == 1:
        parts = rows["train"], rows["val"]
        return np.concatenate(parts), np.repeat([-1, 0], [*map(len, parts)])
    pooled, seed = use.fitted_on(rows), streams.key(recipe.seed, "folds") % 2**32
    labels = fitted.targets(decoded, pooled) if fitted.kind.has_classes else None
    return pooled, deal(len(pooled), recipe.members, seed, labels, use.groups(decoded, pooled))


def _code(settings: Settings) -> ModelFile:
    path = chosen_model(settings)
    if path is None:
        return built_in_code()
    code = ModelFile.read(path)
    code.require_self_contained(path.parents[len(MODELS.parts)])
    code.require_no_set_order()
    return code


def _defines_loss(code: ModelFile) -> bool:
    with seeded(0):
        return getattr(code.run(), "loss", None) is not None
