"""Resolve the train settings against the data."""

import logging
import math
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import setting
from samebits.data.decoded import Decoded
from samebits.data.model_inputs import Examples
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.nn.architecture import Architecture
from samebits.nn.hooks import Hooks, find_hooks, option_names
from samebits.nn.model_file import ModelFile
from samebits.nn.pretrained import pinned_for
from samebits.nn.seeding import seeded
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.settings import MLP_OPTIONS, TrainSettings
from samebits.pipeline.train.user_optimizer import OPTIMIZER_KEYS
from samebits.project.catalog import MLP, MODELS
from samebits.project.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    decoded: Decoded
    preprocessing: Preprocessing
    rows: dict[str, np.ndarray]  # of train and val
    use: RowUse
    weights: np.ndarray | None = None  # for each decoded row, from an estimator

    def examples(self, rows: np.ndarray) -> Examples:
        examples = self.preprocessing.examples(self.decoded, rows)
        return examples if self.weights is None else replace(examples, weights=self.weights[rows])


@dataclass(frozen=True)
class Config:
    architecture: Architecture  # what to build
    recipe: Recipe  # how to train each network of it
    device: str  # as asked for: auto, cpu, cuda or mps


def resolve(settings: Settings, data: TrainingData) -> Config:
    """Return what to train. A default that cannot apply is dropped; a user's setting raises."""
    chosen, given = TrainSettings.of(settings), settings.given("train")
    values: dict[str, Any] = chosen.model_dump(exclude={"device"})
    fitted, task, path = data.preprocessing, data.preprocessing.kind, chosen.model_file(given)
    code, hooks = _read_model_file(path)
    is_mlp = chosen.model == MLP
    if fitted.vocabulary and is_mlp:
        raise SamebitsError(
            "the inputs are token ids, which the MLP would take for amounts. "
            f"Set {setting('train.model')} to one with an embedding, such as textcnn."
        )
    replaced = _settings_replaced_by(hooks, given, chosen)
    values |= {key: TrainSettings.model_fields[key].default for key in replaced}

    def require(key: str, applies: object, needs: str) -> None:
        default = TrainSettings.model_fields[key].default
        if not applies and values[key] != default:
            if key in given:
                raise SamebitsError(
                    f"{setting(f'train.{key}')} cannot apply: it needs {needs}. Unset it."
                )
            values[key] = default

    for key in ("label_smoothing", "class_weight"):
        require(key, task.has_classes, "classification")
        require(key, "loss" not in hooks, f"the usual loss, and {chosen.model} has its own loss")
    require("shift", fitted.pixels and task.has_target, "images, and a label as the target")
    require("members", task.has_target, "a target to classify or regress")
    require("bins", task.has_target and fitted.columns, "a table and a target")
    require("blend", values["bins"], f"{setting('train.bins')} above 0")
    require("shards", chosen.arithmetic == "exact", "exact arithmetic")
    require("shards", chosen.shards <= chosen.batch_size, "a train.batch_size of at least as many")
    require("snapshots", chosen.snapshots <= chosen.epochs, "at least as many train.epochs")
    members = _count_members(values["members"], data, is_given="members" in given)
    if chosen.patience and not len(data.rows["val"]) and members == 1:
        if "patience" in given:
            raise SamebitsError(
                f"{setting('train.patience')} needs validation rows, and there are none. "
                f"Set {setting('split.val', 0.2)}, or {setting('train.patience', 0)}."
            )
        log.warning("no validation rows, so no early stopping: the last epoch's weights are kept")
        values["patience"] = 0
    values.update(task=fitted.task, members=members)
    values["dropout"] = chosen.dropout_rates(given) if is_mlp else None

    recipe = Recipe(
        **{field.name: values[field.name] for field in fields(Recipe) if field.name in values},
        loss_weights=_class_weights(values["class_weight"], data, is_pooled=members > 1),
    )
    unused = replaced if is_mlp else [*replaced, *MLP_OPTIONS]
    used = {key: value for key, value in values.items() if key not in unused}
    architecture = Architecture(code, tuple(fitted.shape), fitted.outputs, used, fitted.vocabulary)
    return Config(architecture, recipe, chosen.device)


def _read_model_file(path: Path) -> tuple[ModelFile, Hooks]:
    code = replace(ModelFile.read(path), pinned=pinned_for(path))
    code.require_self_contained(path.parents[len(MODELS.parts)])
    code.require_no_set_order()
    with nullcontext() if code.uses_only_torch else seeded(0):
        hooks, notices = find_hooks(code, code.run()[0])
    for notice in notices:
        log.warning("%s", notice)
    return code, hooks


def _settings_replaced_by(hooks: Hooks, given: dict[str, Any], chosen: TrainSettings) -> list[str]:
    """Return the settings whose place the file's own functions take."""
    owners = {"schedule": "schedule"} if "schedule" in hooks else {}
    if "optimizer" in hooks:
        taken = set(option_names("optimizer", hooks["optimizer"])) - set(chosen.options)
        keys = ("optimizer", *(key for key in OPTIMIZER_KEYS if key not in taken & set(given)))
        owners |= dict.fromkeys(keys, "optimizer")
    for key in sorted(owners.keys() & given.keys()):
        raise SamebitsError(
            f"{setting(f'train.{key}')} cannot apply: {chosen.model} has its own `{owners[key]}`, "
            f"which does not take it. Set {setting(f'train.{key}', None)}."
        )
    return list(owners)


def _count_members(wanted: int, data: TrainingData, *, is_given: bool) -> int:
    """Return the ensemble's size. Each member must have a row, or a group, to hold out."""
    if wanted == 1:
        return 1
    rows = data.use.fitted_on(data.rows)
    groups = data.use.groups(data.decoded, rows)
    count, unit = (len(rows), "rows") if groups is None else (len(set(groups)), "groups")
    if wanted > count and is_given:
        raise SamebitsError(
            f"{setting('train.members')} is {wanted}, and there are only {count} {unit} for them "
            "to hold out. Lower it."
        )
    return min(wanted, count)


def _class_weights(
    wanted: str | dict[str, float], data: TrainingData, *, is_pooled: bool
) -> tuple[float, ...]:
    """Return each class's weight, scaled so that the training rows' have a mean of 1."""
    if wanted == "none":
        return ()
    fitted = data.preprocessing
    rows = data.use.fitted_on(data.rows) if is_pooled else data.rows["train"]
    labels = np.asarray(fitted.targets(data.decoded, rows))
    counted = None if data.weights is None else data.weights[rows]
    counts = np.bincount(labels, counted, fitted.outputs).tolist()
    names = [str(name) for name in fitted.classes]
    if isinstance(wanted, str):
        weights = [1 / (count or max(counts)) for count in counts]
    else:
        for name in wanted.keys() - set(names):
            raise SamebitsError(
                f"{setting('train.class_weight')} names {name!r}. {choices(names, name)}"
            )
        weights = [wanted.get(name, 1.0) for name in names]
    mean = math.fsum(w * count for w, count in zip(weights, counts, strict=True)) / sum(counts)
    return tuple(weight / mean for weight in weights)
