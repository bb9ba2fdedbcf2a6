"""The `split` section of params.yaml."""

from typing import Annotated, Self

from pydantic import Field

from samebits.base.errors import SamebitsError
from samebits.base.spelling import setting
from samebits.project.settings import COLUMN, Fraction, Name, Section, Seed, Settings

_HELD_OUT = "a share below 1, such as 0.2, or a number of rows"
_USUAL_FOLDS = 5

HeldOut = Annotated[int, Field(ge=0)] | Fraction


class SplitSettings(Section):
    name = "split"

    seed: Seed = 42
    test: HeldOut | None = Field(None, description=_HELD_OUT)
    val: HeldOut | None = Field(None, description=_HELD_OUT)
    stratify: bool = Field(False, description="true or false")
    group: Name | None = Field(None, description=COLUMN)
    column: Name | None = Field(None, description=COLUMN)
    folds: int | None = Field(None, ge=2, description="a whole number of 2 or more")
    fold: int | None = Field(None, ge=0, description="a whole number below the count of folds")

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Either of `folds` and `fold` asks for cross-validation, and the other is filled in."""
        chosen, given = super().of(settings), settings.given("split")
        if chosen.folds is not None or chosen.fold is not None:
            folds, fold = chosen.folds or _USUAL_FOLDS, chosen.fold or 0
            if fold >= folds:
                raise SamebitsError(
                    f"{setting('split.fold')} is {fold}, and {folds} folds are numbered 0 to "
                    f"{folds - 1}. Lower it, or raise {setting('split.folds')}."
                )
            if "test" in given:
                raise SamebitsError(
                    f"{setting('split.test')} cannot apply: with {setting('split.folds')} or "
                    f"{setting('split.fold')}, the test rows are one fold. Unset one or the other."
                )
            return chosen.model_copy(update={"folds": folds, "fold": fold})
        if chosen.stratify and chosen.group:
            if "stratify" in given or "group" not in given:
                raise SamebitsError(
                    f"{setting('split.stratify')} cannot apply: whole groups of {chosen.group} are "
                    f"held out. Unset it, or set {setting('split.folds')}, which can do both."
                )
            return chosen.model_copy(update={"stratify": False})
        return chosen
