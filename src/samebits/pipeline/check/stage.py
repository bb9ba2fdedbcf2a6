"""Check every setting that can be checked without the data."""

import ast
import logging
from pathlib import Path
from typing import Any

from samebits.base.errors import choices
from samebits.data.tasks import TASKS, task_named
from samebits.dvc_tools.overrides import flatten, format_override
from samebits.pipeline.filter.settings import FilterSettings
from samebits.pipeline.split.settings import SplitSettings
from samebits.pipeline.train.settings import TrainSettings
from samebits.project.catalog import MLP, model_path
from samebits.project.settings import Settings
from samebits.readers.settings import DecodeSettings

log = logging.getLogger(__name__)

SECTIONS = (DecodeSettings, SplitSettings, FilterSettings, TrainSettings)


def read_model_task(params: dict[str, Any]) -> str | None:
    """Return the `TASK` of the model that `params` name, without the cost of running its file."""
    name = Settings({}, params).given("train").get("model")
    if name is None:
        return None
    path = model_path(str(name))
    try:
        statements = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError):  # train will say where
        return None
    found = None
    for line in statements:
        if isinstance(line, ast.Assign | ast.AnnAssign):
            key = ast.unparse(line.targets[0] if isinstance(line, ast.Assign) else line.target)
            task = line.value.value if isinstance(line.value, ast.Constant) else None
            if key == "TASK" and task in TASKS:
                found = str(task)
            elif key == "TASK" or (key.lower() in ("task", "default_task") and task in TASKS):
                log.warning(
                    '`%s` in %s sets no default task. For that, write TASK = "NAME". %s',
                    *(key, path.name, choices(TASKS)),
                )
    return found


def check_settings(dataset: Path, params: dict[str, Any]) -> list[str]:
    """Return the settings that differ from the dataset's defaults, as `KEY=VALUE`."""
    settings, usual = Settings.read(dataset, params), Settings.read(dataset, {})
    overrides = {"target": settings.target()} if settings.target() != usual.target() else {}
    for section in SECTIONS:
        chosen, default = section.of(settings), section.of(usual)
        overrides |= {
            f"{section.name}.{key}": value
            for key, value in settings.given(section.name).items()
            if getattr(chosen, key) != getattr(default, key)
        }
    if settings.task() is not None:
        task_named(settings.task())  # raises for an unknown name
    train, given = TrainSettings.of(settings), settings.given("train")
    if train.model_file(given).stem == MLP:
        train.dropout_rates(given)  # raises unless they fit the layers
    return [f"{key}={format_override(value)}" for key, value in flatten(overrides).items()]
