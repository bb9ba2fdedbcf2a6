"""Have a release write the files that later code must honour, as tests/compat/REVISION.zip.

python -m tests.compat.record REVISION. A release is recorded once, and its archive never changes.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.support.projects import CHECKOUT, Project, run

HERE = Path(__file__).parent
SMALL = {"train.hidden": [6], "train.epochs": 3}
RUNS = {
    "583f6a2": {
        "classify": SMALL | {"dataset": "sales", "train.label_smoothing": 0.1},
        "regress": SMALL
        | {"dataset": "prices", "train.optimizer": "sgd", "train.schedule": "linear"},
        "denoise": SMALL | {"dataset": "circle", "decode.n": 100},
        "reconstruct": SMALL
        | {"dataset": "digits", "decode.stride": 20, "train.task": "reconstruct"},
        "images": SMALL | {"dataset": "pets", "train.shift": 1},
        "ionosphere": {"dataset": "ionosphere"},
    },
    "b688904": {
        "mlp": SMALL | {"dataset": "pets", "train.shift": 1},
        "ensemble": SMALL | {"dataset": "sales", "train.class_weight": "balanced"},
        "fold": SMALL | {"dataset": "prices", "split.fold": 1, "train.members": 2},
        **{
            name: {"dataset": "pets", "train.epochs": 2, "train.model": name, "train.options": size}
            for name, size in {
                "cnn": {"width": 2, "hidden": 4},
                "transformer": {"width": 4, "depth": 1, "heads": 2, "patches": 2},
                "resmlp": {"width": 4, "depth": 1},
                "resnet": {"blocks": 1, "stages": 1},
            }.items()
        },
        "own": {"dataset": "sales", "train.epochs": 3, "train.model": "own"},
    },
}
OWN_MODEL = """\
from torch import nn

from samebits.nn.layers import Linear


def build(inputs, outputs):
    first = Linear(inputs[0], 6, "exact", 0, 0)
    return nn.Sequential(first, nn.BatchNorm1d(6), nn.GELU(), nn.Dropout(), nn.Linear(6, outputs))


def loss(outputs, targets, model):
    return nn.functional.cross_entropy(outputs, targets) + 0.01 * model[0].weight.abs().sum()
"""
KEPT = ("dvc.yaml", "dvc.lock", "params.yaml", "data/decoded", "data/split", "data/filtered")


def write_raw_files(raw):
    random, rows = np.random.default_rng(0), 60
    homes = pd.DataFrame(
        {
            "street": random.choice([f"Weg {letter}" for letter in "ABCDEFGH"], rows),
            "area": random.uniform(30, 200, rows).round(2),
            "town": random.choice(["Zürich", "Oslo", "Bern"], rows),
            "built": pd.Timestamp("1990-01-01") + pd.to_timedelta(np.arange(rows) * 97, "D"),
            "workspaces": random.integers(1, 6, rows),
            "part": random.choice(["train", "train", "val", "test"], rows),
        }
    )
    homes["price"] = (homes["area"] * 3 + 40 * homes["workspaces"]).round(1)
    homes["sold"] = np.where(homes["price"] > 450, "no", "yes")
    homes.loc[::11, "area"] = np.nan
    raw.mkdir(parents=True)
    homes.to_csv(raw / "homes.csv", index=False)
    homes.to_excel(raw / "homes.xlsx", sheet_name="homes", index=False)
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
    homes.to_csv(raw / "homes_de.csv", index=False, **german)
    for number in range(20):
        folder = raw / "pets" / ["cat", "dog"][number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(5, 5, 3), dtype=np.uint8)).save(
            folder / f"{number}.png"
        )


def check_out(revision, folder):
    archive = subprocess.check_output(["git", "archive", revision], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
        packed.extractall(folder, filter="data")
    return folder


def record(revision, scratch):
    files, project = scratch / "files", Project(check_out(revision, scratch / "project"))
    os.environ |= {"PYTHONPATH": str(project / "src"), "SAMEBITS_CACHE": str(scratch / "cache")}
    project.git("init", "-q")
    project.commit()
    write_raw_files(files / "raw")
    project.samebits("add", "sales", files / "raw/homes.csv", "--target", "sold")
    german = [files / "raw/homes_de.csv", "--target", "price", "--type", "sold=ignore"]
    project.samebits("add", "prices", *german)
    project.samebits("add", "pets", files / "raw/pets")
    if "own" in RUNS[revision]:
        (project / "src/models/own.py").write_text(OWN_MODEL)
    project.commit()
    for name, settings in RUNS[revision].items():
        project.set(settings)
        project.dvc("repro")
        for part in (*KEPT, "results", f"data/catalog/{settings['dataset']}"):
            (files / "runs" / name / part).parent.mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if (project / part).is_dir() else shutil.copy
            copy(project / part, files / "runs" / name / part)
        project.git("checkout", "params.yaml")

    project.set({"dataset": "ionosphere", "train.epochs": 2})  # as the tests' project is
    project.dvc("repro")
    project.commit()
    run(project.root, sys.executable, HERE / f"program_{revision}.py", files, files / "seen.json")
    shutil.make_archive(HERE / revision, "zip", files)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], Path(folder))
