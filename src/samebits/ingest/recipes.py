"""The split, filter and train defaults of a user's data. docs/tables.md describes a table's."""

from typing import Any

from samebits.base.errors import SamebitsError
from samebits.data.decoded import Decoded
from samebits.data.tasks import task_named
from samebits.pipeline.split.stage import split_rows
from samebits.project.settings import Settings

_MOST_BINS = 2048
_MOST_EMBEDDED_VALUES = 2**28  # a gigabyte
_FEW_ROWS, _MANY_ROWS, _VERY_MANY_ROWS = 1500, 20_000, 200_000


def complete_defaults(
    defaults: dict[str, Any], decoded: Decoded, *, to_test: bool = True
) -> dict[str, Any]:
    """Return `defaults`, which has the target, task, decode and split, with the recipe added."""
    task, split = task_named(defaults["task"]), defaults["split"]
    if task.has_classes and defaults["target"] in decoded.factors and not split:
        split = {"stratify": True}
    defaults = defaults | {"split": split}
    if not (decoded.is_table and task.has_target):
        normalize = "none" if decoded.is_images or decoded.is_tokens else "standard"
        train = _single_network_recipe(decoded)
        if decoded.is_tokens:
            train = {k: v for k, v in train.items() if k not in ("hidden", "dropout")}
            train["model"] = "textcnn"
        return defaults | {"filter": {"normalize": normalize}, "train": train}
    rows = len(decoded) - (_count_test_rows(decoded, defaults) if to_test else 0)
    not_inputs = (defaults["target"], *split.values())
    numbers = sum(name not in not_inputs for name in decoded.columns)
    recipe = table_recipe(rows, numbers, classifies=task.has_classes)
    if recipe["members"] == 1:  # it cannot train on its val rows
        defaults["split"] = split | {"val": 0.05}
    return defaults | {"filter": {"normalize": "robust", "pool": True}, "train": recipe}


def _count_test_rows(decoded: Decoded, defaults: dict[str, Any]) -> int:
    try:
        splits, _ = split_rows(decoded, Settings(defaults, {}))
    except SamebitsError:  # the split stage will say so, unless other settings fix it
        return 0
    return len(splits["test"])


def table_recipe(rows: int, numbers: int, *, classifies: bool) -> dict[str, Any]:
    """Return the train settings for `rows` to train and validate on, of `numbers` numbers each."""
    bins = min(16, _MOST_BINS // max(numbers, 1), _MOST_EMBEDDED_VALUES // max(rows * numbers, 1))
    return {
        "hidden": [128, 128, 128],
        "dropout": [0.0, *[0.15 if classifies else 0.02] * 3],
        "members": 5 if rows < _VERY_MANY_ROWS else 1,
        "bins": bins if bins > 1 and numbers else 0,
        "blend": bins > 1 and numbers > 0,
        "optimizer": "adamw",
        "lr": 0.005,
        "weight_decay": 0.2,
        "label_smoothing": 0.05 if classifies else 0.0,
        "schedule": "cosine",
        "batch_size": 32 if rows < _FEW_ROWS else 128 if rows < _MANY_ROWS else 512,
        "epochs": min(100, max(12, 3_000_000 // rows)),
        "patience": 20 if rows < _FEW_ROWS else 40,
    }


def _single_network_recipe(decoded: Decoded) -> dict[str, Any]:
    """Return train settings that take seconds on a few rows, and minutes on a million."""
    rows = len(decoded)
    batch_size = 32 if rows < 5_000 else 128 if rows < 100_000 else 512
    return {
        "hidden": [256, 256] if decoded.is_images else [128, 128],
        "dropout": 0.1,
        "optimizer": "adamw",
        "lr": 0.001 if decoded.is_images else 0.003,
        "weight_decay": 0.01,
        "schedule": "cosine",
        "batch_size": batch_size,
        "epochs": min(100, max(10, 5000 * batch_size // rows)),
        "patience": 20,
    }
