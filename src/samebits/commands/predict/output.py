"""`samebits predict`: raw rows or images in, a CSV of predictions out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from samebits.api.model import TrainedModel, load_model
from samebits.api.raw_inputs import Inputs, prepare
from samebits.base.errors import SamebitsError, choices
from samebits.base.storage import atomic
from samebits.commands.spreadsheet import write_csv
from samebits.nn.losses import probabilities
from samebits.readers.tables.typed import as_text


def predict(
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
    inputs = prepare(model.preprocessing, origin, reading)
    columns: list[tuple[str, Any]] = [("file", inputs.files)] if inputs.files else []
    columns += (_kept(inputs, name) for name in keep)
    if codes:
        columns += ((f"code_{k}", c) for k, c in enumerate(model.saved.codes(inputs.x).numpy().T))
    else:
        columns += _predictions(model, inputs)
    if twice := [name for name, n in Counter(name for name, _ in columns).items() if n > 1]:
        raise SamebitsError(f"--keep: the output would have {twice[0]!r} twice. Leave it out.")
    with atomic(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, [[name for name, _ in columns]])
        write_csv(file, zip(*(values for _, values in columns), strict=True))
    return len(inputs.x)


def _predictions(model: TrainedModel, inputs: Inputs) -> Iterator[tuple[str, Any]]:
    outputs = model.saved.outputs(inputs.x)
    predicted = model.predictions(outputs).reshape(len(outputs), -1)
    if predicted.dtype == bool:  # as the training file spelled them
        predicted = np.array(model.classes)[outputs.argmax(1, keepdim=True).numpy()]
    for place, values in enumerate(predicted.T):
        yield "prediction" if predicted.shape[1] == 1 else f"prediction_{place}", values
    if model.classes:
        names = (f"probability_{name}" for name in model.classes)
        yield from zip(names, probabilities(outputs).T, strict=True)


def _kept(inputs: Inputs, name: str) -> tuple[str, list[str]]:
    """A column as the input spells it."""
    if (cells := inputs.cells) is None:
        raise SamebitsError(
            "--keep takes a table's column. Leave it out: the rows keep their order."
        )
    if (place := cells.find(name)) is None:
        raise SamebitsError(
            f"--keep: {cells.origin} has no column {name!r}. {choices(cells.names, name)}"
        )
    return cells.names[place], [as_text(v) for v in cells.column(place).values.to_pylist()]
