"""`samebits report`: gather the facts, and fill the page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest, read_json, read_versioned, write_text
from samebits.data.decoded import Decoded, read_splits
from samebits.data.history import read_history
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.dvc_tools.overrides import flatten, format_override
from samebits.pipeline.evaluate import scoring
from samebits.pipeline.evaluate.learning_curves import draw_learning_curves
from samebits.pipeline.evaluate.measures import MEASURES
from samebits.pipeline.evaluate.pitfalls import find_pitfalls
from samebits.pipeline.evaluate.predictions import read_predictions
from samebits.pipeline.evaluate.verdict import CONSTANT, judge_model
from samebits.project.catalog import MLP
from samebits.reports import provenance
from samebits.reports.baselines import score_baselines

_MOST_CLASSES_SHOWN = 30
_DIGESTED = (
    *("data/decoded/x.npy", "data/decoded/factors.npy", "data/filtered/preprocessing.json"),
    *("results/model/weights.npz", "results/metrics.json"),
)


def write_report(project: Path, output: Path) -> None:
    if output.is_dir():
        raise SamebitsError(f"-o {output} is a folder. Name an HTML file.")
    provenance.require_up_to_date(project)
    filtered, results = project / "data/filtered", project / "results"
    decoded, fitted = Decoded(project / "data/decoded"), Preprocessing.read(filtered)
    rows, use = read_splits(filtered), RowUse.read(filtered)
    model = read_versioned(results / "model/model.json")
    metrics = read_json(results / "metrics.json")
    label = "this MLP" if model["settings"].get("model", MLP) == MLP else "this model"
    splits = [name for name in ("val", "test") if name in metrics]
    others, baseline_rows = score_baselines(decoded, filtered, model["settings"], splits)
    seen = scoring.baseline_train_rows(model["settings"], rows, use, "test")
    rivals = {name: scored["test"] for name, scored in others.items()}
    rivals[CONSTANT] = scoring.score_constant(fitted, decoded, rows["test"], seen)
    ours = read_predictions(
        results / "predictions.csv", fitted, decoded, rows["test"], metrics["test"]
    )
    commands, uncommitted = provenance.list_audit_commands(project)
    curves = draw_learning_curves(read_history(results / "history.csv"), model)
    peers = {name: {k: x.scores for k, x in found.items()} for name, found in others.items()}
    plots = sorted(results.glob("plots/*"))
    used = flatten(read_json(results / "settings.json")["used"])

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = pages.get_template("html_report.html").render(
        meta=decoded.meta,
        fitted=fitted,
        model=model,
        sizes={name: len(found) for name, found in rows.items()},
        balance=_count_classes(fitted, decoded, rows),
        splits=splits,
        measures={s: [m for m in MEASURES if m in metrics["constant"][s]] for s in splits},
        titles=MEASURES,
        more=[m for m in metrics["test"] if m not in metrics["constant"]["test"] and m != "loss"],
        metrics=metrics,
        verdict=judge_model(ours, rivals, use.groups(decoded, rows["test"])),
        pitfalls=find_pitfalls(decoded, fitted, rows, use),
        is_pooled=use.pool and model["settings"].get("members", 1) > 1,
        scores={label: metrics, **peers, CONSTANT: metrics["constant"]},
        baseline_rows=baseline_rows,
        duplicates=metrics["test_duplicates"],
        curves=_to_data_url(curves.encode(), ".svg"),
        plots={path.stem: _to_data_url(path.read_bytes(), path.suffix) for path in plots},
        settings={k: format_override(v) for k, v in used.items() if v not in (None, [])},
        digests={name: file_digest(project / name) for name in _DIGESTED},
        commands=commands,
        uncommitted=uncommitted,
    )
    write_text(output, page)


def _count_classes(
    fitted: Preprocessing, decoded: Decoded, rows: dict[str, np.ndarray]
) -> list[Any]:
    """Return the largest classes: the name, the count in each split, and the length of a bar."""
    if not fitted.kind.has_classes:
        return []
    labels = (scoring.true_values(fitted, decoded, split) for split in rows.values())
    counts = np.array([np.bincount(found, minlength=fitted.outputs) for found in labels])
    shown = np.sort(np.argsort(-counts[0], kind="stable")[:_MOST_CLASSES_SHOWN])
    return [(fitted.classes[k], counts[:, k], counts[0, k] / counts[0].max()) for k in shown]


def _to_data_url(content: bytes, suffix: str) -> str:
    if suffix == ".png":  # the pipeline's are stored uncompressed
        packed = io.BytesIO()
        Image.open(io.BytesIO(content)).save(packed, "PNG")
        content = packed.getvalue()
    kind = "png" if suffix == ".png" else "svg+xml"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
