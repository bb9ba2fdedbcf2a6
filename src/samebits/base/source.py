"""source.yaml: where a dataset's files come from, and what they hold."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from samebits.base.storage import FORMAT_VERSION, check_version
from samebits.base.validation import Schema, validate
from samebits.base.yaml12 import read_yaml


class SourceFile(Schema):
    name: Annotated[str, Field(pattern=r"^[^/\\:.][^/\\:]*$")]
    urls: list[str] = Field(default_factory=list)
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    md5: Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None = None
    package: str | None = None  # PACKAGE/PATH, for a file that an installed package ships


class Source(Schema):
    format: str = "arff"
    options: dict[str, Any] = Field(default_factory=dict)  # for the format's reader
    files: list[SourceFile] = Field(default_factory=list)
    openml: int | None = None
    licence: str = "not stated"
    citation: str = ""
    # What the default settings decode to, known before any download.
    rows: int | None = None
    shape: list[int] = Field(default_factory=list)
    factors: list[str] = Field(default_factory=list)


def read_source(folder: Path) -> Source:
    """Return the checked source.yaml of a dataset's `source` folder."""
    path = folder / "source.yaml"
    values = read_yaml(path)
    check_version(path, values.pop("format_version", FORMAT_VERSION))
    if values.get("openml") is not None and not values.get("files"):
        values["files"] = [{"name": f"{values['openml']}.arff"}]
    return validate(Source, values, lambda key: f"{path}: {key}")
