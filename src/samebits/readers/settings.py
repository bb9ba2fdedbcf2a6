"""The `decode` section of params.yaml."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat

from samebits.base.spelling import flag
from samebits.base.validation import Schema, validate
from samebits.project.settings import COUNT, LISTED, Name, Section, Seed

ColumnType = Literal["number", "date", "category", "cased_category", "label", "ignore"]
Spelling = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]
CATEGORICAL = ("category", "cased_category", "label")
# The Python arguments that say how to read a table: for a trained model, and for a new dataset.
PREDICT_OPTIONS = (
    *("decimal", "dates", "encoding", "quotes"),
    *("sheet", "missing", "replacements", "header_rows"),
)
TABLE_OPTIONS = (*PREDICT_OPTIONS, "types", "formats", "totals")
# The keys that hold a dict, each with the flag that adds one entry
_FLAGS = {"columns": "type", "formats": "format", "replacements": "replace"}


def flag_name(key: str) -> str:
    """Return the name of the flag that sets a key of `TableSettings`."""
    return _FLAGS.get(key, key.replace("_", "-"))


def spell_option(place: str) -> str:
    """Spell a key of `TableSettings`, or an entry such as `columns.age`, as the user gave it."""
    key, _, entry = place.partition(".")
    option = flag(flag_name(key))
    return f"{option} for {entry!r}" if entry and key in _FLAGS else option


class TableSettings(Schema):
    """A table's schema, or the part of it that is known. It belongs in defaults.yaml."""

    # In version 1, `decimal` and `dates` settle only what the cells leave open. In 2 they hold.
    format_version: Literal[1, 2] = 1
    encoding: str | None = None
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    quotes: Literal["double", "backslash", "none"] | None = None  # how a cell holds a "
    sheet: Name | None = None
    header_rows: int | None = Field(
        default=None, ge=0, le=10, description="a whole number from 0 to 10"
    )
    subheaders: list[Name] = Field(default_factory=list)  # the cells of all but the first
    totals: Literal["keep", "drop"] | None = None
    decimal: Literal[".", ","] | None = None
    dates: str | None = None
    missing: Annotated[list[Spelling], LISTED] = Field(default_factory=list)
    replacements: dict[Spelling, FiniteFloat] = Field(default_factory=dict)  # in columns of numbers
    columns: dict[Name, ColumnType] = Field(default_factory=dict)
    # A column's own decimal mark or date format, or what its levels are: boolean or text.
    formats: dict[Name, str] = Field(default_factory=dict)
    zoned: list[Name] = Field(default_factory=list)  # dates that come with an offset from UTC
    ticks: dict[Name, int] = Field(default_factory=dict)  # in a second, for each duration
    order: list[Name] = Field(default_factory=list)  # of the file's columns; JSON sorts `columns`

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "TableSettings":
        """Return the settings for a user's `TABLE_OPTIONS`, in which `columns` is `types`."""
        values = {"columns" if key == "types" else key: value for key, value in options.items()}
        return validate(cls, values, spell_option)

    def merge(self, changes: Mapping[str, Any]) -> "TableSettings":
        """Return a copy with `changes` added to its lists and dicts, and replacing other values."""
        found = self.model_dump()
        for key, value in changes.items():
            if isinstance(value, list):
                found[key] += value
            elif isinstance(value, dict):
                found[key] |= value
            else:
                found[key] = value
        return TableSettings(**found)

    def format_of(self, name: str) -> str | None:
        """Return the decimal mark of a column of numbers, or the format of a column of dates."""
        shared = self.dates if self.columns.get(name) == "date" else self.decimal
        return self.formats.get(name) or shared


class DecodeSettings(Section):
    name = "decode"

    seed: Seed = 0
    size: int | None = Field(None, ge=1, le=4096, description="a side in pixels, from 1 to 4096")
    stride: int = Field(1, ge=1, description=COUNT)
    mode: str | None = Field(None, description="the name of one of the dataset's modes")
    n: int | None = Field(None, ge=10, le=10**8, description="a count from 10 to 100,000,000")
    std: float | None = Field(None, ge=0, le=1e6, description="a number from 0 to 1,000,000")
    table: TableSettings | None = None
