"""Choose and draw the plots that suit a task and its data."""

import numpy as np

from samebits.base import streams
from samebits.data.decoded import Decoded, Level
from samebits.data.preprocessing import Preprocessing
from samebits.pipeline.evaluate import charts
from samebits.pipeline.evaluate.formatting import format_exact, shorten
from samebits.pipeline.evaluate.image_grid import Caption, draw_image_grid
from samebits.pipeline.evaluate.scoring import true_values

_MOST_POINTS = 2000
_SAMPLE_IMAGES, _SAMPLE_ROWS, _SAMPLE_COLUMNS = 32, 12, 7


def draw_plots(
    fitted: Preprocessing,
    decoded: Decoded,
    rows: np.ndarray,
    outputs: np.ndarray,
    probabilities: np.ndarray | None,
) -> dict[str, bytes]:
    """Return each file's name and content. The outputs and probabilities are those of `rows`."""
    drawn = {}
    if probabilities is not None:
        labels, classes = true_values(fitted, decoded, rows), fitted.classes
        likeliest = probabilities.argmax(1)
        drawn["confusion.svg"] = charts.draw_confusion_matrix(labels, likeliest, classes)
        drawn["calibration.svg"] = charts.draw_calibration(probabilities, labels, classes)
        if labels.min() < labels.max():
            drawn["roc.svg"] = charts.draw_roc_curves(probabilities, labels, classes)

    most = _MOST_POINTS if fitted.kind.has_classes else max(1, 2 * _MOST_POINTS // fitted.outputs)
    places = streams.permutation(streams.key(0, "plots"), len(rows))
    places = places[: min(_MOST_POINTS, max(most, _SAMPLE_IMAGES))]
    shown, predicted = rows[places], fitted.interpret(outputs[places])
    true = true_values(fitted, decoded, shown)
    if not fitted.kind.has_classes:
        name = str(fitted.target) if fitted.kind.has_target else "value"
        some = streams.permutation(streams.key(0, "plots"), true.size)[:_MOST_POINTS]
        pair = true.ravel()[some], predicted.ravel()[some]
        drawn["predicted.svg"] = charts.draw_predicted_against_true(*pair, name)
    files = {}
    if decoded.is_images:
        files["samples.png"] = _draw_image_samples(fitted, decoded, shown, true, predicted)
    elif decoded.is_signals:
        drawn["samples.svg"] = _draw_signal_samples(fitted, decoded, shown, true, predicted)
    else:
        drawn["samples.svg"] = _draw_table_samples(fitted, decoded, shown, true, predicted)
        if fitted.shape == [2] and [column.levels for column in fitted.columns] == [None, None]:
            drawn |= _draw_points(fitted, decoded, shown, predicted)
    return files | {name: text.encode() for name, text in drawn.items()}


def _name_targets(fitted: Preprocessing, true: np.ndarray, pred: np.ndarray) -> list[list[Level]]:
    """Return each row's true and predicted class, or its first true and predicted value."""
    if fitted.kind.has_classes:
        return [[fitted.classes[a], fitted.classes[b]] for a, b in zip(true, pred, strict=True)]
    return [[float(a[0]), float(b[0])] for a, b in zip(true, pred, strict=True)]


def _draw_image_samples(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, true: np.ndarray, pred: np.ndarray
) -> bytes:
    images, maximum = decoded.x[rows[:_SAMPLE_IMAGES]], decoded.meta["pixel_max"]
    captions: list[Caption]
    if fitted.kind.rebuilds_input:
        images = images[: _SAMPLE_IMAGES // 2]
        rebuilt = np.rint(pred[: len(images)].clip(0, 1) * maximum).reshape(images.shape)
        captions = [[("input", False)], [("reconstruction", False)]] * len(images)
        pairs = np.stack([images, rebuilt], 1).reshape(-1, *fitted.shape)
        return draw_image_grid(pairs, captions, maximum)
    captions = [
        [(f"true {shorten(a)}", False), (f"pred {shorten(b)}", fitted.kind.has_classes and a != b)]
        for a, b in _name_targets(fitted, true, pred)[: len(images)]
    ]
    return draw_image_grid(images, captions, maximum)


def _draw_signal_samples(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, true: np.ndarray, pred: np.ndarray
) -> str:
    signals = decoded.x[rows[:_SAMPLE_ROWS]]
    if fitted.kind.rebuilds_input:
        rebuilt = pred[: len(signals)].reshape(signals.shape)
        pairs = np.stack([signals, rebuilt], 1).reshape(-1, *fitted.shape)[:_SAMPLE_ROWS]
        return charts.draw_signals(pairs, ["input", "reconstruction"] * _SAMPLE_ROWS)
    named = _name_targets(fitted, true, pred)[: len(signals)]
    captions = [f"true {shorten(a, 12)}, pred {shorten(b, 12)}" for a, b in named]
    return charts.draw_signals(signals, captions)


def _draw_table_samples(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, true: np.ndarray, pred: np.ndarray
) -> str:
    rows = rows[:_SAMPLE_ROWS]
    header, columns = ["row"], [rows.tolist()]
    if decoded.is_tokens:
        for place in range(min(_SAMPLE_COLUMNS, fitted.shape[0])):
            header.append(f"token {place}")
            columns.append(decoded.x[rows, place].tolist())
    for column in fitted.columns[:_SAMPLE_COLUMNS]:
        stored = decoded.stored(column.name)[rows]
        header.append(column.name)
        if column.levels is not None:
            columns.append([(*decoded.factors[column.name].values, "")[i] for i in stored])
        elif fitted.reading.get("columns", {}).get(column.name) == "date":
            columns.append(["" if np.isnan(v) else _format_date(v) for v in stored])
        else:
            columns.append(["" if np.isnan(v) else format_exact(v) for v in stored])
    if fitted.kind.has_target:
        header += [str(fitted.target), "predicted"]
        known, said = zip(*_name_targets(fitted, true, pred)[: len(rows)], strict=True)
        columns += [[format_exact(v) if isinstance(v, float) else v for v in known], list(said)]
    return charts.draw_sample_table(header, list(zip(*columns, strict=True)))


def _format_date(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00").replace("T", " ")


def _draw_points(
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
    return {"points.svg": charts.draw_scatter(title, series, names, one_scale)}
