"""The `filter` section of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from samebits.project.settings import COUNT, LISTED, Positive, Section, Seed

Statistic = float | list[float]


class FilterSettings(Section):
    name = "filter"

    seed: Seed = 0
    classes: Annotated[list[int | float | str | bool], LISTED] = Field(
        default_factory=list, description="a list of classes, such as [3, 5]"
    )
    factors: Annotated[list[str], LISTED] = Field(
        default_factory=list, description="a list of terms, such as [shape:cube, scale:4..7]"
    )
    n_train: Positive | None = Field(None, description=COUNT)
    n_val: int | None = Field(None, ge=0, description="a whole number of 0 or more")
    n_test: Positive | None = Field(None, description=COUNT)
    replace: bool = Field(False, description="true or false")
    normalize: (
        Literal["none", "standard", "robust"]
        | Annotated[list[Statistic], Field(min_length=2, max_length=2)]
    ) = Field("standard", description="none, standard, robust, or [mean, std]")
    pool: bool = Field(False, description="true or false")
