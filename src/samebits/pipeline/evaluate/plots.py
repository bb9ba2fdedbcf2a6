"""Choose and draw the plots that suit a task and its data."""

import numpy as np

from samebits.base import streams
from samebits.data.decoded import Decoded
from samebits.data.preprocessing import Preprocessing
from samebits.pipeline.evaluate import charts, class_curves
from samebits.pipeline.evaluate.image_sheets import Caption, sheet
from samebits.pipeline.evaluate.scoring import true_values
from samebits.pipeline.evaluate.svg import as_typed, shorten

_MOST_POINTS = 2000
_SAMPLE_IMAGES, _SAMPLE_ROWS, _SAMPLE_COLUMNS = 32, 12, 7


def draw(
    fitted: Preprocessing,
    decoded: Decoded,
    rows: np.ndarray,
    outputs: np.ndarray,
    probabilities: np.ndarray | None,
) -> dict[str, bytes]:
    """File names and contents. The outputs and probabilities are those of the test `rows`."""
    drawn = {}
    if probabilities is not None:
        labels, classes = true_values(fitted, decoded, rows), fitted.classes
        drawn["confusion.svg"] = charts.confusion_matrix(labels, probabilities.argmax(1), classes)
        drawn["calibration.svg"] = class_curves.calibration(probabilities, labels, classes)
        if labels.min() < labels.max():
            drawn["roc.svg"] = class_curves.roc_curves(probabilities, labels, classes)

    most = _MOST_POINTS if fitted.kind.has_classes else max(1, 2 * _MOST_POINTS // fitted.outputs)
    places = streams.permutation(streams.key(0, "plots"), len(rows))
    places = places[: min(_MOST_POINTS, max(most, _SAMPLE_IMAGES))]
    shown, predicted = rows[places], fitted.interpret(outputs[places])
    true = true_values(fitted, decoded, shown)
    if not fitted.kind.has_classes:
        name = str(fitted.target) if fitted.kind.has_target else "value"
        some = streams.permutation(streams.key(0, "plots"), true.size)[:_MOST_POINTS]
        pair = true.ravel()[some], predicted.ravel()[some]
        drawn["predicted.svg"] = charts.predicted_against_true(*pair, name)
    if decoded.is_images:
        picture = _image_samples(fitted, decoded, shown, true, predicted)
        return {name: text.encode() for name, text in drawn.items()} | {"samples.png": picture}
    if decoded.is_signals:
        drawn["samples.svg"] = _signal_samples(fitted, decoded, shown, true, predicted)
        return {name: text.encode() for name, text in drawn.items()}
    drawn["samples.svg"] = _table_samples(fitted, decoded, shown, true, predicted)
    if fitted.shape == [2] and [column.levels for column in fitted.columns] == [None, None]:
        drawn |= _points(fitted, decoded, shown, predicted)
    return {name: text.encode() for name, text in drawn.items()}


def _named(fitted: Preprocessing, values: np.ndarray) -> list[object]:
    return [fitted.classes[v] if fitted.kind.has_classes else float(v[0]) for v in values]


def _image_samples(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, true: np.ndarray, pred: np.ndarray
) -> bytes:
    images, maximum = decoded.x[rows[:_SAMPLE_IMAGES]], decoded.meta["pixel_max"]
    captions: list[Caption]
    if fitted.kind.rebuilds_input:
        images = images[: _SAMPLE_IMAGES // 2]
        rebuilt = np.rint(pred[: len(images)].clip(0, 1) * maximum).reshape(images.shape)
        captions = [[("input", False)], [("reconstruction", False)]] * len(images)
        return sheet(np.stack([images, rebuilt], 1).reshape(-1, *fitted.shape), captions, maximum)
    pairs = zip(_named(fitted, true), _named(fitted, pred[: len(images)]), strict=False)
    classifies = fitted.kind.has_classes
    captions = [
        [(f"true {shorten(a)}", False), (f"pred {shorten(b)}", classifies and a != b)]
        for a, b in pairs
    ]
    return sheet(images, captions, maximum)


def _signal_samples(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, true: np.ndarray, pred: np.ndarray
) -> str:
    signals = decoded.x[rows[:_SAMPLE_ROWS]]
    if fitted.kind.rebuilds_input:
        rebuilt = pred[: len(signals)].reshape(signals.shape)
        pairs = np.stack([signals, rebuilt], 1).reshape(-1, *fitted.shape)[:_SAMPLE_ROWS]
        return charts.signals(pairs, ["input", "reconstruction"] * _SAMPLE_ROWS)
    named = zip(_named(fitted, true), _named(fitted, pred[: len(signals)]), strict=False)
    return charts.signals(
        signals, [f"true {shorten(a, 12)}, pred {shorten(b, 12)}" for a, b in named]
    )


def _table_samples(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, true: np.ndarray, pred: np.ndarray
) -> str:
    rows = rows[:_SAMPLE_ROWS]
    header, columns = ["row"], [rows.tolist()]
    for place in range(min(_SAMPLE_COLUMNS, fitted.shape[0]) if decoded.is_tokens else 0):
        header.append(f"token {place}")
        columns.append(decoded.x[rows, place].tolist())
    for column in fitted.columns[:_SAMPLE_COLUMNS]:
        stored = decoded.stored(column.name)[rows]
        header.append(column.name)
        if column.levels is not None:
            columns.append([(*decoded.factors[column.name].values, "")[i] for i in stored])
        elif fitted.reading.get("columns", {}).get(column.name) == "date":
            columns.append(["" if v != v else _moment(v) for v in stored])
        else:
            columns.append(["" if v != v else as_typed(v) for v in stored])
    if fitted.kind.has_target:
        header += [str(fitted.target), "predicted"]
        known, said = (_named(fitted, values[: len(rows)]) for values in (true, pred))
        columns += [[as_typed(v) if isinstance(v, float) else v for v in known], said]
    return charts.sample_table(header, list(zip(*columns, strict=True)))


def _moment(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00").replace("T", " ")


def _points(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, predicted: np.ndarray
) -> dict[str, str]:
    names = [column.name for column in fitted.columns]
    inputs = np.column_stack([decoded.numbers(name)[rows] for name in names])
    whole = ~np.isnan(inputs).any(1)
    if (fitted.kind.has_target and not fitted.kind.has_classes) or not whole.any():
        return {}
    inputs, predicted = inputs[whole], predicted[whole]
    if fitted.kind.has_classes:
        title = "Test points, by predicted class"
        series = {str(fitted.classes[k]): inputs[predicted == k] for k in np.unique(predicted)}
    else:
        title = "Test points, and the model's output"
        series = {"input": inputs, "output": predicted}
    one_scale = decoded.optional("clean") is not None
    return {"points.svg": charts.points(title, series, names, one_scale)}
