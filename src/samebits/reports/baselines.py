"""scikit-learn's models, with their default settings, on the pipeline's own rows and inputs."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn import decomposition, ensemble, linear_model

from samebits.data.decoded import Decoded, read_splits
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.data.tasks import Task
from samebits.nn.batches import PixelScaler
from samebits.pipeline.evaluate import scoring

MOST_VALUES = 50_000_000  # rows times inputs to fit on; MNIST has 39 million
_COMPONENTS = 16


def score_baselines(
    decoded: Decoded, filtered: Path, settings: dict[str, Any], splits: Sequence[str]
) -> tuple[dict[str, dict[str, scoring.Scored]], int | None]:
    """Return each model's scores on `splits`, and the number of rows fitted on if not all.

    `settings` are the train settings of the model that they are compared with.
    """
    fitted, use = Preprocessing.read(filtered), RowUse.read(filtered)
    rows = read_splits(filtered)
    if fitted.vocabulary:  # they would take the ids for amounts
        return {}, None

    def inputs(some: np.ndarray) -> np.ndarray:
        x = fitted.inputs(decoded, some)
        if fitted.pixels:
            x = PixelScaler(fitted.pixels)(torch.from_numpy(x)).numpy()
        return x.reshape(len(x), -1)

    def predict(model: Any, some: np.ndarray) -> np.ndarray:
        if fitted.kind.rebuilds_input:
            return fitted.own_units(model.inverse_transform(model.transform(inputs(some))))
        return np.asarray(model.predict(inputs(some))).reshape(len(some), -1)

    def score(model: Any, split: np.ndarray) -> scoring.Scored:
        if not fitted.kind.has_classes:
            return scoring.score_values(
                fitted, decoded, split, lambda at: predict(model, split[at])
            )
        blocks = scoring.split_into_blocks(fitted, split)
        said = np.zeros((len(split), fitted.outputs))
        said[:, model.classes_] = np.vstack([model.predict_proba(inputs(b)) for b in blocks])
        labels = scoring.true_values(fitted, decoded, split)
        return scoring.score_classes(said, said.argmax(1), labels)

    scores: dict[str, dict[str, scoring.Scored]] = defaultdict(dict)
    models, train, cut_to = {}, np.empty(0, int), None
    for split in splits:
        seen = scoring.baseline_train_rows(settings, rows, use, split)
        step = math.ceil(len(seen) * math.prod(fitted.shape) / MOST_VALUES)
        if not np.array_equal(train, seen[::step]):
            train = seen[::step]
            x, y = inputs(train), scoring.true_values(fitted, decoded, train)
            components = min(*(settings.get("hidden") or [_COMPONENTS]), *x.shape)
            models = _make_models(fitted.kind, components, is_one_class=len(np.unique(y)) == 1)
            with warnings.catch_warnings(action="ignore"):  # about convergence and target shapes
                for model in models.values():
                    model.fit(x, y)
        if step > 1:
            cut_to = len(train)
        for name, model in models.items():
            scores[name][split] = score(model, rows[split])
    return scores, cut_to


def _make_models(task: Task, components: int, *, is_one_class: bool) -> dict[str, Any]:
    if task.rebuilds_input:
        return {f"PCA, {components} components": decomposition.PCA(components, random_state=0)}
    if task.has_classes and is_one_class:
        return {}  # logistic regression refuses it
    if task.has_classes:
        return {
            "logistic regression": linear_model.LogisticRegression(),
            "random forest": ensemble.RandomForestClassifier(n_jobs=-1, random_state=0),
        }
    return {
        "linear regression": linear_model.LinearRegression(),
        "random forest": ensemble.RandomForestRegressor(n_jobs=-1, random_state=0),
    }
