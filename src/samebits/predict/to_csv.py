"""`samebits predict`: raw rows or images in, a CSV of predictions out."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from samebits.api.model import TrainedModel, load_model
from samebits.api.raw_inputs import prepare_inputs
from samebits.base.errors import SamebitsError, choices
from samebits.base.spreadsheet import write_csv
from samebits.base.storage import atomic
from samebits.data.streaming import row_slices
from samebits.nn.losses import probabilities
from samebits.readers.array_files import holds_arrays, read_arrays
from samebits.readers.formats import npz
from samebits.readers.schema.cells import Cells
from samebits.readers.schema.typed import as_text


def predict_to_csv(
    model_folder: Path,
    origin: Path,
    output: Path,
    reading: dict[str, Any],
    trust_code: bool = False,
    keep: Sequence[str] = (),
    codes: bool = False,
) -> int:
    """Write a line for each input row, in order, and return their number."""
    if output.is_dir() or (output.exists() and origin.exists() and output.samefile(origin)):
        raise SamebitsError(f"-o {output} is the input, or a folder. Name a new CSV file.")
    model = load_model(model_folder, trust_code=trust_code)
    inputs = prepare_inputs(model.preprocessing, origin, reading)
    copied = [("file", inputs.files)] if inputs.files else []
    if keep:
        cells = inputs.cells or _read_label_arrays(origin)
        copied += (_copy_column(cells, name) for name in keep)
    shape = len(inputs.x), max(math.prod(inputs.x.shape[1:]), model.preprocessing.outputs)
    result_columns = _code_columns if codes else _prediction_columns
    with atomic(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for block in row_slices(shape, model.saved.architecture.prediction_batch):
            columns: list[tuple[str, Any]] = [(name, values[block]) for name, values in copied]
            columns += result_columns(model, inputs.x[block])
            if not block.start:
                write_csv(file, [_make_header(columns)])
            write_csv(file, zip(*(values for _, values in columns), strict=True))
    return len(inputs.x)


def _make_header(columns: list[tuple[str, Any]]) -> list[str]:
    names = [name for name, _ in columns]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise SamebitsError(f"--keep: the output would have {twice[0]!r} twice. Leave it out.")
    return names


def _code_columns(model: TrainedModel, x: np.ndarray) -> Iterator[tuple[str, Any]]:
    return ((f"code_{k}", code) for k, code in enumerate(model.saved.codes(x).numpy().T))


def _prediction_columns(model: TrainedModel, x: np.ndarray) -> Iterator[tuple[str, Any]]:
    outputs = model.saved.outputs(x)
    predicted = model.predictions(outputs).reshape(len(outputs), -1)
    if predicted.dtype == bool:  # as the training file spelled them
        predicted = np.array(model.classes)[outputs.argmax(1, keepdim=True).numpy()]
    for place, values in enumerate(predicted.T):
        yield "prediction" if predicted.shape[1] == 1 else f"prediction_{place}", values
    if model.classes:
        names = (f"probability_{name}" for name in model.classes)
        yield from zip(names, probabilities(outputs).T, strict=True)


def _read_label_arrays(origin: Path) -> Cells:
    """Return the columns that lie beside a file's images, signals or token ids."""
    arrays = read_arrays(origin) if holds_arrays(origin) else {}
    if not (labels := {name: array for name, array in arrays.items() if array.ndim < 3}):
        raise SamebitsError(
            "--keep takes a column, or an array beside the inputs. Leave it out: the rows keep "
            "their order."
        )
    return npz.array_cells(origin.name, labels)


def _copy_column(cells: Cells, name: str) -> tuple[str, list[str]]:
    """Return a column's name and cells as the input spells them."""
    if (place := cells.find(name)) is None:
        raise SamebitsError(
            f"--keep: {cells.origin} has no column {name!r}. {choices(cells.names, name)}"
        )
    return cells.names[place], [as_text(v) for v in cells.column(place).values.to_pylist()]
