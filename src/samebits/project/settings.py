"""params.yaml over a dataset's defaults.yaml. Each stage's package has its section's schema."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import setting
from samebits.base.validation import Schema, validate
from samebits.base.yaml12 import read_yaml

_SECTIONS = ("decode", "split", "filter", "train")

COUNT = "a whole number of 1 or more"
COLUMN = "the name of a column or factor"
LISTED = BeforeValidator(lambda value: value if isinstance(value, list) else [value])

Seed = Annotated[int, Field(ge=0, lt=2**32, description="a whole number from 0 to 2**32 - 1")]
Positive = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class _Target(Schema):
    target: Name | None = Field(None, description=COLUMN)


@dataclass(frozen=True)
class Settings:
    """A dataset's defaults under a user's params. Each stage checks only the part it asks for."""

    defaults: dict[str, Any]
    params: dict[str, Any]
    model_task: str | None = None  # the default of the model that `params` name

    @classmethod
    def read(cls, dataset: Path, params: dict[str, Any]) -> "Settings":
        """Return the settings of the catalog folder `dataset`."""
        path = dataset / "defaults.yaml"
        defaults = read_yaml(path)
        _check_top_level(defaults, str(path), ("target", "task"))
        _check_top_level(params, "params.yaml", ("dataset", "target"))
        return cls(defaults, params)

    def given(self, section: str) -> dict[str, Any]:
        """Return what the user set in a section."""
        values = self.params.get(section) or {}
        return {key: value for key, value in values.items() if value is not None}

    def target(self) -> str | None:
        given = self.params.get("target")
        value = self.defaults.get("target") if given is None else given
        return validate(_Target, {"target": value}).target

    def task(self) -> object:
        """Return the task, or None to infer it. The default task is for the default target."""
        task = self.given("train").get("task", self.model_task)
        if task is None and self.params.get("target") in (None, self.defaults.get("target")):
            task = self.defaults.get("task")
        return task


class Section(Schema):
    """The schema of the section `name`."""

    name: ClassVar[str]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        blanks = dict.fromkeys(settings.params.get(cls.name) or {})  # a blank typo is an error too
        values = blanks | (settings.defaults.get(cls.name) or {}) | settings.given(cls.name)
        return validate(cls, values, lambda key: setting(f"{cls.name}.{key}"))


def _check_top_level(values: dict[str, Any], file: str, keys: tuple[str, ...]) -> None:
    known = (*keys, *_SECTIONS)
    for key, value in values.items():
        if key not in known:
            raise SamebitsError(f"unknown key {key} in {file}. {choices(known, key)}")
        if key in _SECTIONS and not isinstance(value, dict | None):
            raise SamebitsError(f"{key} in {file} is a section. Set a key in it: {key}.seed=1.")
