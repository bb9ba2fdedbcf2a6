"""Open a dataset by name, or a pipeline's outputs, as a `Split`."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from samebits.api.arguments import to_plain
from samebits.api.dataset import Split, Transform
from samebits.base.cache import cache_folder
from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import in_python_terms
from samebits.base.storage import read_versioned, remove, tree_digest
from samebits.data.decoded import SPLITS, Decoded, read_splits
from samebits.data.preprocessing import Preprocessing
from samebits.data.same_run import different_runs, require_origin
from samebits.ingest.cache import is_source, load_or_draft_entry
from samebits.pipeline.decode.stage import decode
from samebits.pipeline.fetch.stage import fetch
from samebits.pipeline.fetch.store import lock_path
from samebits.pipeline.filter.settings import FilterSettings
from samebits.pipeline.filter.stage import filter_splits
from samebits.pipeline.split.settings import SplitSettings
from samebits.pipeline.split.stage import split_rows
from samebits.project.catalog import dataset_folder, library_digest, require_project
from samebits.project.settings import Settings
from samebits.readers.settings import TABLE_OPTIONS, DecodeSettings

_SCHEMAS = (DecodeSettings, SplitSettings, FilterSettings)
_KEYWORDS = {
    **{key: (schema.name, key) for schema in _SCHEMAS for key in schema.model_fields},
    **{f"{schema.name}_seed": (schema.name, "seed") for schema in _SCHEMAS},
    "seed": ("filter", "seed"),
    "task": ("train", "task"),
}


@in_python_terms()
def load(
    name: str | Path,
    split: str = "train",
    transform: Transform | None = None,
    target_transform: Transform | None = None,
    **settings: Any,
) -> Split:
    """Return one split of a dataset, with the rows that the pipeline gives for these settings.

    Args:
        name: A dataset's name, a catalog folder, or what `samebits add` takes: a file, a folder, a
            URL or `openml:ID`.
        split: "train", "val", "test", or "all" for every row in the data's order.
        transform: Changes each input as it is read. It gets an image as a tensor in [0, 1], or as a
            PIL image if it refuses a tensor.
        target_transform: Changes each target as it is read. It gets a class as an int.
        **settings: `target`, `task`, and the keys of params.yaml's decode, split and filter
            sections. `seed` seeds subsets and transforms; `split_seed` and `decode_seed` are the
            others. For a table that is not in a catalog, also the flags of `add`, such as
            `decimal`.
    """
    if not isinstance(name, str | os.PathLike):
        raise SamebitsError(
            f"`name` is a {type(name).__name__}. Give a dataset's name or a file's path."
        )
    _check_split(split)
    reading = {key: to_plain(settings.pop(key)) for key in TABLE_OPTIONS if key in settings}
    params = _as_params(settings)
    if is_source(name):
        reading |= params.get("decode", {}).pop("table", {})
        dataset = load_or_draft_entry(str(name), params, reading)
        # The entry holds these now, as the file spells them.
        params["target"] = None
        params["split"] = params.get("split", {}) | {"group": None, "column": None}
    else:
        dataset = dataset_folder(name)
        if reading:
            key = next(iter(reading))
            raise SamebitsError(
                f"`{key}` cannot apply: {dataset.name} is in a catalog, where its defaults.yaml "
                "says how to read it. Edit that, or load the data's own file."
            )
    chosen = Settings.read(dataset, params)
    seed = FilterSettings.of(chosen).seed  # and so checks the section before any decoding
    decoded = _load_or_decode(dataset, chosen)
    splits, used = split_rows(decoded, chosen)
    found = filter_splits(decoded, splits, chosen, used, require_two_classes=False)
    rows = _select_rows(split, found.rows)
    return Split(decoded, found.preprocessing, rows, transform, target_transform, seed)


def load_outputs(
    split: str = "train",
    transform: Transform | None = None,
    target_transform: Transform | None = None,
    *,
    project: str | Path | None = None,
) -> Split:
    """Return one split as the pipeline last wrote it.

    Args:
        split: "train", "val", "test", or "all" for every row in the data's order.
        transform: Changes each input as it is read. It gets an image as a tensor in [0, 1], or as a
            PIL image if it refuses a tensor.
        target_transform: Changes each target as it is read. It gets a class as an int.
        project: A project's folder; by default, the one you are in.
    """
    _check_split(split)
    data = require_project(Path(project) if project else None) / "data"
    filtered = data / "filtered"
    used, decoded = read_versioned(filtered / "settings.json"), Decoded(data / "decoded")
    require_origin(filtered, decoded)
    parted = data / "split/split.json"
    if parted.exists() and read_versioned(parted)["settings"] != used["split"]:
        raise different_runs(filtered, parted.parent)
    fitted, rows = Preprocessing.read(filtered), _select_rows(split, read_splits(filtered))
    return Split(decoded, fitted, rows, transform, target_transform, used["filter"]["seed"])


def _select_rows(split: str, splits: dict[str, np.ndarray]) -> np.ndarray:
    """Return a split's row numbers. `all` is every split's, in the data's own order."""
    return np.sort(np.concatenate([*splits.values()])) if split == "all" else splits[split]


def _check_split(split: str) -> None:
    if split not in (known := (*SPLITS, "all")):
        raise SamebitsError(f"there is no split {split!r}. {choices(known, split)}")


def _as_params(keywords: dict[str, Any]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for keyword, value in keywords.items():
        if keyword == "target":
            params["target"] = value
        elif keyword in _KEYWORDS:
            section, key = _KEYWORDS[keyword]
            params.setdefault(section, {})[key] = to_plain(value)
        else:
            known = choices(["target", *_KEYWORDS, *sorted(TABLE_OPTIONS)], keyword)
            raise SamebitsError(f"there is no setting {keyword!r}. {known}")
    return params


def _load_or_decode(dataset: Path, settings: Settings) -> Decoded:
    """Return the decoded data, cached for each source, decode settings and decoders' code."""
    inputs = (
        tree_digest(dataset / "source"),
        *library_digest("pipeline/decode", "readers"),
        DecodeSettings.of(settings).model_dump_json(),
    )
    key = hashlib.sha256("".join(inputs).encode()).hexdigest()
    folder = cache_folder() / "decoded" / f"{dataset.name}-{key[:16]}"
    with lock_path(folder):
        if not folder.is_dir():
            raw = folder.with_name(f"{folder.name}-raw")
            try:
                fetch(dataset, raw)
                decode(dataset, raw, settings, folder)
            finally:
                remove(raw)
    return Decoded(folder)
