"""Check every setting that can be checked without the data."""

from pathlib import Path
from typing import Any

from samebits.data.tasks import task_named
from samebits.dvc_tools.overrides import flatten, override_text
from samebits.filter.settings import FilterSettings
from samebits.project.settings import Settings
from samebits.readers.settings import DecodeSettings
from samebits.split.settings import SplitSettings
from samebits.train.settings import TrainSettings

SECTIONS = (DecodeSettings, SplitSettings, FilterSettings, TrainSettings)


def check_settings(dataset: Path, params: dict[str, Any]) -> list[str]:
    """Returns the settings that differ from the dataset's defaults, as `KEY=VALUE`."""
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
        task_named(settings.task())
    train, given = TrainSettings.of(settings), settings.given("train")
    if train.model_file(given) is None:
        train.dropout_rates(given)
    return [f"{key}={override_text(value)}" for key, value in flatten(overrides).items()]
