"""What `add` says it inferred."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tabulate import tabulate

from samebits.data.decoded import Decoded
from samebits.pipeline.evaluate.measures import IMBALANCED_SHARE
from samebits.pipeline.filter.stage import Selection

_MOST_LISTED = 60


def summarise(decoded: Decoded, found: Selection, defaults: dict[str, Any]) -> Iterator[str]:
    fitted, kept = found.preprocessing, sum(map(len, found.rows.values()))
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in found.rows.items())
    yield f"rows: {len(decoded):,} ({sizes})"
    if kept < len(decoded):
        yield f"left out: {len(decoded) - kept:,} rows without a target"
    classes = [repr(name) for name in fitted.classes]
    listed = f" into {len(classes)} classes: {', '.join(classes[:12])}" if classes else ""
    if len(classes) > 12:
        listed += ", ..."
    target = repr(fitted.target) if fitted.kind.has_target else "the inputs"
    yield f"task: {fitted.task} {target}{listed}"
    if classes:
        counts = np.bincount(np.asarray(fitted.targets(decoded, found.rows["train"])))
        share = counts.max() / counts.sum()
        yield f"to beat: always saying {classes[counts.argmax()]} has an accuracy of {share:.3f}"
        if share > IMBALANCED_SHARE:
            yield "  so judge by ROC-AUC or balanced accuracy, and try train.class_weight=balanced"
    if not decoded.is_table:
        if decoded.is_tokens:
            yield f"token ids: {fitted.shape[0]} a row, from 0 to {fitted.vocabulary - 1:,}"
        elif decoded.is_signals:
            yield "signals: {} channels of length {}".format(*fitted.shape)
        else:
            yield f"images: {'x'.join(map(str, fitted.shape))}"
        if labels := [name for name in decoded.factors if name != fitted.target]:
            yield f"factors, which are not inputs: {', '.join(labels[:_MOST_LISTED])}"
        return
    inputs, lines = {column.name for column in fitted.columns}, []
    for name, kind in defaults["decode"]["table"]["columns"].items():
        use = "target" if name == fitted.target else "input" if name in inputs else "not an input"
        if kind == "ignore":
            lines.append([name, kind, "left out", "", ""])
        elif factor := decoded.factors.get(name):
            missing = int((decoded.stored(name) < 0).sum())
            lines.append([name, kind, use, missing, len(factor.values)])
        else:
            lines.append([name, kind, use, int(np.isnan(decoded.stored(name)).sum()), ""])
    shown = [line for place, line in enumerate(lines) if place < _MOST_LISTED or line[2] != "input"]
    yield ""
    yield tabulate(shown, ["column", "type", "use", "missing", "levels"], disable_numparse=True)
    if len(shown) < len(lines):
        yield f"and {len(lines) - len(shown)} more inputs"
