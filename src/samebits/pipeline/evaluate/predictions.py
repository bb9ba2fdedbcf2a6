"""`results/predictions.csv`: a line for each test row."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from samebits.base.spreadsheet import write_csv
from samebits.base.storage import atomic
from samebits.data.decoded import Decoded
from samebits.data.preprocessing import Preprocessing
from samebits.pipeline.evaluate.scoring import Scored, Scores, true_values


def write_predictions(
    path: Path,
    fitted: Preprocessing,
    decoded: Decoded,
    rows: np.ndarray,
    outputs: np.ndarray,
    scored: Scored,
) -> None:
    """Write the rows in the source's order. Of a reconstruction, write only the error."""
    columns = {"row": decoded.source_rows(rows)}
    if fitted.kind.rebuilds_input:
        columns["rmse"] = np.sqrt(scored.by_row)
    else:
        columns |= _to_columns(fitted, "target", true_values(fitted, decoded, rows))
        columns |= _to_columns(fitted, "prediction", fitted.interpret(outputs))
    if scored.probabilities is not None:
        names = (f"probability_{name}" for name in fitted.classes)
        columns |= zip(names, scored.probabilities.T, strict=True)
    order = np.argsort(rows, kind="stable")
    lines = ([column[place] for column in columns.values()] for place in order)
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, [columns])
        write_csv(file, ([cell.item() for cell in line] for line in lines))


def read_predictions(
    path: Path, fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, scores: Scores
) -> Scored:
    """Return what was written for those test rows, in the order of `rows`."""
    with path.open(encoding="utf-8", newline="") as file:
        cells = np.array(list(csv.reader(file))[1:], object)[:, 1:]
    cells[np.argsort(rows, kind="stable")] = cells.copy()
    if fitted.kind.rebuilds_input:
        return Scored(scores, np.square(cells[:, 0].astype(float)))
    if not fitted.kind.has_classes:
        true, predicted = np.split(cells.astype(float), 2, axis=1)
        return Scored(scores, np.square(predicted - true).mean(1))
    labels = true_values(fitted, decoded, rows)
    return Scored(scores, cells[:, 0] == cells[:, 1], labels, cells[:, 2:].astype(float))


def _to_columns(fitted: Preprocessing, name: str, values: np.ndarray) -> Iterator[tuple[str, Any]]:
    if fitted.kind.has_classes:
        yield name, np.array(fitted.classes)[values]
    elif values.shape[1] == 1:
        yield name, values[:, 0] + 0.0
    else:
        yield from ((f"{name}_{place}", column + 0.0) for place, column in enumerate(values.T))
