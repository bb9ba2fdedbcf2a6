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
DIGITS = {"dataset": "digits", "decode.stride": 9, "train.epochs": 5, "train.batch_size": 14}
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
    "23fa9ac": {
        "mlp": {"dataset": "digits", "decode.stride": 9, "train.hidden": [30, 20]},
        "native": SMALL | {"dataset": "pets", "train.arithmetic": "native"},
        "ensemble": SMALL | {"dataset": "prices"},
        "edited": SMALL | {"dataset": "sales", "train.members": 2},
        "drawn": {"dataset": "sales", "train.model": "drawn", "train.edition": 1},
        # Model files in edition 2, whose weights must stay.
        "cnn": DIGITS
        | {"train.model": "cnn", "train.options": {"width": 2, "hidden": 4}, "train.shift": 1},
        "transformer": DIGITS
        | {"train.model": "transformer", "train.class_weight": "balanced", "train.patience": 1}
        | {"train.options": {"width": 4, "depth": 1, "heads": 2, "patches": 2}},
        "resmlp": {"dataset": "prices", "train.model": "resmlp", "train.batch_size": 8}
        | {"train.optimizer": "sgd", "train.options": {"width": 8}, "train.epochs": 20},
        "resnet": DIGITS
        | {"train.model": "resnet", "train.options": {"blocks": 1, "stages": 1}, "train.shards": 2},
        "vae": DIGITS | {"train.model": "vae", "train.options": {"width": 2, "hidden": 8}},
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
# As its owner rewrites it, once `upgrade` has named the import that is gone.
PLAIN_MODEL = OWN_MODEL.replace("from samebits.nn.layers import Linear\n", "").replace(
    'Linear(inputs[0], 6, "exact", 0, 0)', "nn.Linear(inputs[0], 6)"
)
DRAWN_MODEL = """\
import torch
from torch import nn


class Features(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.waves, self.order = torch.randn(inputs, 9), torch.randint(9, (7,))
        self.register_buffer("kept", torch.empty(7).bernoulli_(0.7), persistent=False)
        self.sign = torch.bernoulli(torch.full((7,), 0.5)) - torch.rand(7)

    def forward(self, x):
        return (x @ self.waves).sin()[:, self.order] * self.kept * self.sign


def build(inputs, outputs):
    return nn.Sequential(Features(inputs[0]), nn.Linear(7, outputs))
"""
MLP_EDITS = {
    "import Dropout, Linear\n": "import Draws, Dropout, Linear\n"
    "from samebits.mlp import elementary, on_grid\nfrom samebits.arithmetic import grid\n",
    "super().__init__()\n": "super().__init__()\n        self.noise = Draws(seed)\n",
    "        return x\n": """\
        x = x * elementary.exp(-x.double().abs() * 0.25).float() + on_grid.softmax(x).float()
        if self.training:
            x = x + self.noise(x.numel()).view(x.shape).float() * 1e-6
        return x + grid.round_to_grid(x, 30).float().detach() * 0.125
""",
}
KEPT = ("dvc.yaml", "dvc.lock", "params.yaml", "data/decoded", "data/split", "data/filtered")


def write_raw_files(raw):
    random, rows = np.random.default_rng(0), 60
    homes = pd.DataFrame(
        {
            "street": random.choice([f"Weg {letter}" for letter in "ABCDEFGH"], rows),
            "area": random.uniform(30, 200, rows).round(2),
            "town": random.choice(["Zürich", "Oslo", "Bern"], rows),
            "built": pd.Timestamp("1990-01-01") + pd.to_timedelta(np.arange(rows) * 97, "D"),
            "rooms": random.integers(1, 6, rows),
            "part": random.choice(["train", "train", "val", "test"], rows),
        }
    )
    homes["price"] = (homes["area"] * 3 + 40 * homes["rooms"]).round(1)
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


def edit_mlp(path):
    for before, after in MLP_EDITS.items():
        path.write_text(path.read_text().replace(before, after))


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
    if "drawn" in RUNS[revision]:
        (project / "src/models/drawn.py").write_text(DRAWN_MODEL)
    project.commit()
    for name, settings in RUNS[revision].items():
        project.set(settings)
        if name == "edited":
            edit_mlp(project / "src/samebits/mlp/network.py")
            run(project.root, sys.executable, HERE / f"program_{revision}.py", files, name)
        project.dvc("repro")
        for part in (*KEPT, "results", f"data/catalog/{settings['dataset']}"):
            (files / "runs" / name / part).parent.mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if (project / part).is_dir() else shutil.copy
            copy(project / part, files / "runs" / name / part)
        project.git("checkout", "params.yaml", "src")

    project.set({"dataset": "ionosphere", "train.epochs": 2})  # as the tests' project is
    project.dvc("repro")
    project.commit()
    run(project.root, sys.executable, HERE / f"program_{revision}.py", files, files / "seen.json")
    shutil.make_archive(HERE / revision, "zip", files)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], Path(folder))
