"""The `train` section of params.yaml: what each key may be."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue

from samebits.base.edition import EDITION, require_edition
from samebits.base.errors import SamebitsError
from samebits.base.spelling import either, setting
from samebits.base.validation import Schema, validate
from samebits.pipeline.train.recipe import ArithmeticName, Recipe
from samebits.project.catalog import MLP, model_path
from samebits.project.settings import (
    COUNT,
    LISTED,
    Fraction,
    Name,
    Positive,
    Section,
    Seed,
    Settings,
)

MLP_OPTIONS = ("hidden", "dropout")
_ENSEMBLE = ("members", "bins", "blend")

ClassName = Annotated[str, BeforeValidator(str)]
Weight = Annotated[float, Field(ge=1e-9, le=1e9)]


class TrainSettings(Section):
    name = "train"

    task: object = None  # checked where it is used, by `task_named`
    seed: Seed = Recipe.seed
    device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        "auto", description="auto, cpu, cuda or mps"
    )
    arithmetic: ArithmeticName = Field(Recipe.arithmetic, description="exact or native")
    edition: int = Field(EDITION, description="2")
    model: Name = Field(MLP, description="the name of a file in src/models")
    options: dict[str, JsonValue] = Field(
        {}, description="names with values, as in -S ++train.options.width=32"
    )
    hidden: Annotated[list[Positive], LISTED] = Field(
        [128, 128],
        description="a list of widths, such as [800, 800]; [] is a linear model",
    )
    dropout: Fraction | list[Fraction] = Field(
        0.0,
        description="a rate from 0 to below 1, or a list with a rate for each layer",
    )
    members: int = Field(1, ge=1, le=100, description="a whole number from 1 to 100")
    bins: int = Field(0, ge=0, le=256, description="a whole number from 0 to 256")
    blend: bool = Field(False, description="true or false")
    optimizer: Literal["sgd", "adamw"] = Field(Recipe.optimizer, description="sgd or adamw")
    lr: float = Field(
        Recipe.lr, gt=0, le=1e30, description="a number above 0, such as 0.05 or 1e-4"
    )
    momentum: float = Field(
        Recipe.momentum, ge=0, le=0.99999, description="a number from 0 to 0.99999"
    )
    weight_decay: float = Field(
        Recipe.weight_decay, ge=0, le=1e30, description="a number of 0 or more"
    )
    label_smoothing: Fraction = Field(
        Recipe.label_smoothing, description="a number from 0 to below 1"
    )
    class_weight: Literal["none", "balanced"] | dict[ClassName, Weight] = Field(
        "none", description="none, balanced, or classes with weights above 0: {rare: 5}"
    )
    shift: int = Field(Recipe.shift, ge=0, le=4096, description="a number of pixels, or 0")
    schedule: Literal["constant", "cosine", "linear"] = Field(
        Recipe.schedule, description="constant, cosine or linear"
    )
    batch_size: Positive = Field(Recipe.batch_size, description=COUNT)
    epochs: Positive = Field(Recipe.epochs, description=COUNT)
    patience: int = Field(
        Recipe.patience, ge=0, description="a number of epochs, or 0 for no early stopping"
    )
    shards: int = Field(1, ge=1, le=4096, description="a whole number from 1 to 4096")
    snapshots: int = Field(0, ge=0, le=1000, description="a whole number from 0 to 1000")

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """A dataset's `train.models.NAME` goes over its other defaults when NAME is trained."""
        defaults, given = dict(settings.defaults.get("train") or {}), settings.given("train")
        models = defaults.pop("models", None) or {}
        recipes = validate(_Recipes, {"models": models}, lambda key: f"train.{key}")
        usual = defaults.get("model", MLP)
        name = given.get("model", usual)
        if name != usual:
            defaults.pop("options", None)
        if name != MLP:  # a dataset's ensemble was chosen for it
            defaults = {key: value for key, value in defaults.items() if key not in _ENSEMBLE}
        defaults |= recipes.models.get(str(name), {})
        chosen = super().of(replace(settings, defaults={"train": defaults}))
        require_edition(chosen.edition)
        own = {key: value for key, value in chosen.options.items() if value is not None}
        inherited = defaults.get("options")
        options = inherited | own if isinstance(inherited, dict) else own
        return chosen.model_copy(update={"options": dict(sorted(options.items()))})

    def model_file(self, given: Collection[str]) -> Path:
        """A `given` key that the model would ignore is an error."""
        path = model_path(self.model)
        for key in MLP_OPTIONS:
            name = setting(f"train.{key}")
            if self.model != MLP and key in given:
                raise SamebitsError(
                    f"{name} is for the MLP, and {setting('train.model')} is {self.model}. Set "
                    f"{setting(f'train.{key}', None)}. A model's own settings go in "
                    f"{setting('train.options')}."
                )
            if self.model == MLP and key in self.options:
                raise SamebitsError(
                    f"{setting('train.options')}.{key} is not for the MLP, which takes {name}. "
                    + either(f"Remove it with -S '~train.options.{key}'.", "Remove it.")
                )
        return path

    def dropout_rates(self, given: Collection[str]) -> tuple[float, ...]:
        """Return a rate for each layer. A dataset's list is stretched to fit another `hidden`."""
        layers = len(self.hidden) + 1
        rates = self.dropout if isinstance(self.dropout, list) else [self.dropout] * layers
        if len(rates) == layers:
            return tuple(rates)
        if "dropout" in given or not rates:
            raise SamebitsError(
                f"{setting('train.dropout')} has {len(rates)} rates, and "
                f"{setting('train.hidden')}={self.hidden} makes {layers} layers. Give one rate for "
                "all, or one to go before each layer."
            )
        return (rates[0], *rates[-1:] * (layers - 1))


class _Recipes(Schema):
    models: dict[str, dict[str, Any]] = Field(description="train settings under each model's name")
